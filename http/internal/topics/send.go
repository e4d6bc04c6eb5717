package topics

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/web"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/spool"
)

// Format says how to write a page. Its functions return no error, because a [bufio.Writer] keeps its first error.
type Format struct {
	// Name distinguishes this format in an entity tag.
	Name string
	// ContentType is empty to use the topic's.
	ContentType          string
	Head                 func(*bufio.Writer, *Page) // or nil
	Open, Between, Close string
	Record               func(*bufio.Writer, batch.Record)
}

// plain reports whether the format is only concatenated records, with nothing to mark the end of a page.
func (f Format) plain() bool {
	return f.Head == nil && f.Open == "" && f.Between == "" && f.Close == ""
}

// WriteBody is [Format.Record] for the bodies alone.
func WriteBody(w *bufio.Writer, record batch.Record) { _, _ = w.Write(record.Value) }

// Write writes the page's records.
func (p *Page) Write(out *bufio.Writer, format Format) error {
	if format.Head != nil {
		format.Head(out, p)
	}
	web.Put(out, format.Open)
	separator := ""
	for record, err := range p.Records() {
		if err != nil {
			return fmt.Errorf("%w: %w", core.ErrDamaged, err)
		}
		if _, err := out.WriteString(separator); err != nil {
			return err
		}
		format.Record(out, record)
		separator = format.Between
	}
	web.Put(out, format.Close)
	return nil
}

// Sender writes pages as responses.
type Sender struct {
	reader    *Reader
	spools    *spool.Space
	maxFollow time.Duration // how long a response of server-sent events may last
	logger    *slog.Logger
}

// Send responds with a page, or with 304 if the client has it. A page gets an entity tag only if its start is fixed.
func (s *Sender) Send(w http.ResponseWriter, r *http.Request, p Partition, page *Page, format Format, fixed bool) {
	if fixed {
		tag := fmt.Sprintf(`"%s:%d:%d:%d:%d:%t:%t:%s"`,
			p.TopicID(), p.Index, page.From, page.Next, page.Count, page.UpToDate(), page.Final(), format.Name)
		w.Header().Set("Etag", tag)
		w.Header().Set("Cache-Control", "private, no-cache")
		if hasTag(r, tag) {
			w.WriteHeader(http.StatusNotModified)
			return
		}
	}
	w.Header().Set("Content-Type", cmp.Or(format.ContentType, p.topic.ContentType))
	if r.Method == http.MethodHead {
		return
	}
	// HTTP/1.0, which nginx speaks by default, has no chunked encoding, so only a length shows that a response was cut
	// short.
	if format.plain() && web.FromHTTP10(r) {
		length, err := s.length(r.Context(), p, page, format)
		if err != nil {
			s.abort(r, err)
		}
		web.SetNumber(w, "Content-Length", length)
	}
	if err := s.writeAll(r.Context(), web.PacedWriter(w), p, page, format); err != nil {
		s.abort(r, err)
	}
}

func hasTag(r *http.Request, tag string) bool {
	for _, list := range r.Header["If-None-Match"] {
		for had := range strings.SplitSeq(list, ",") {
			had = strings.TrimPrefix(strings.TrimSpace(had), "W/")
			if had == tag || had == "*" {
				return true
			}
		}
	}
	return false
}

// abort breaks the connection of a response that cannot be finished. The status has already been sent, so a response
// that simply ended early would look complete.
func (s *Sender) abort(r *http.Request, err error) {
	if errors.Is(err, core.ErrDamaged) {
		logFailure(s.logger, r, err)
	}
	panic(http.ErrAbortHandler)
}

// writeAll writes a page, including its unread part, and releases it.
func (s *Sender) writeAll(ctx context.Context, w io.Writer, p Partition, page *Page, format Format) error {
	write := func(part *Page) error {
		return web.Deliver(w, s.spools, part, func(out *bufio.Writer, part *Page) error { return part.Write(out, format) })
	}
	if err := write(page); err != nil {
		return err
	}
	return s.reader.eachPart(ctx, p, page.unread, write)
}

// length returns the size of a page in a plain format. If the page has an unread part, length unloads the page first,
// so that it does not hold memory while it waits for more.
func (s *Sender) length(ctx context.Context, p Partition, page *Page, format Format) (length int64, err error) {
	counter := web.WriterFunc(func(data []byte) (int, error) {
		length += int64(len(data))
		return len(data), nil
	})
	count := func(part *Page) error {
		return web.Buffered(counter, func(out *bufio.Writer) error { return part.Write(out, format) })
	}
	err = count(page)
	if rest := page.unread; err == nil && rest.From < rest.Until {
		page.unload()
		err = s.reader.eachPart(ctx, p, rest, count)
	}
	return length, err
}

// Follow responds with server-sent events, starting with page. It encodes each page with write, and releases it. It
// ends at the end of a closed partition, after maxFollow, or at an error, which the client gets when it reconnects.
func (s *Sender) Follow(w http.ResponseWriter, r *http.Request, p Partition, page *Page, want Range, write func(*bufio.Writer, *Page) error) {
	waiting, cancel := web.LiveContext(r.Context(), s.reader.serving, s.maxFollow)
	defer cancel()
	web.SetEventHeaders(w)
	if r.Method == http.MethodHead {
		page.Release()
		return
	}
	for {
		err := web.Deliver(web.PacedWriter(w), s.spools, page, write)
		if err == nil {
			err = web.Flush(w)
		}
		if err != nil {
			s.abort(r, err)
		}
		if page.Final() || waiting.Err() != nil {
			return
		}
		want.From = page.Next
		page, err = s.reader.readNext(r.Context(), waiting, p, want)
		if errors.Is(err, core.ErrDamaged) {
			s.abort(r, err)
		}
		if err != nil || page.Count == 0 && !page.Final() {
			return
		}
	}
}
