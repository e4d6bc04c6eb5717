package streams

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

const writeBufferBytes = 32 << 10

// Format is how a page is written. Its functions leave a failure in the writer.
type Format struct {
	// Name tells this form of a page from the others in an entity tag.
	Name string
	// ContentType is empty for the topic's own.
	ContentType          string
	Head                 func(*bufio.Writer, *Page) // or nil
	Open, Between, Close string
	Record               func(*bufio.Writer, batch.Record)
}

// plain reports whether a page is only its records end to end, so that nothing in it marks its end.
func (f Format) plain() bool {
	return f.Head == nil && f.Open == "" && f.Between == "" && f.Close == ""
}

// WriteBody is [Format.Record] for the bodies alone.
func WriteBody(w *bufio.Writer, record batch.Record) { _, _ = w.Write(record.Value) }

// Put writes text, and leaves a failure in the writer.
func Put(w *bufio.Writer, text string) { _, _ = w.WriteString(text) }

var writeBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, writeBufferBytes) }}

// Buffered lends write a buffer, so that a reader that waits holds none.
func Buffered(w io.Writer, write func(*bufio.Writer) error) error {
	out := writeBuffers.Get().(*bufio.Writer)
	out.Reset(w)
	err := write(out)
	if err == nil {
		err = out.Flush()
	}
	if err == nil { // an HTTP/2 stream that has failed may still be reading the buffer
		out.Reset(nil)
		writeBuffers.Put(out)
	}
	return err
}

// Write writes the page's records.
func (p *Page) Write(out *bufio.Writer, format Format) error {
	if format.Head != nil {
		format.Head(out, p)
	}
	Put(out, format.Open)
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
	Put(out, format.Close)
	return nil
}

// Send answers with a page, or with 304 if the client has it. One that does not
// start at a fixed offset gets no entity tag.
func (p Partition) Send(w http.ResponseWriter, r *http.Request, page *Page, format Format, fixed bool) {
	if fixed {
		tag := fmt.Sprintf(`"%s:%d:%d:%d:%d:%t:%t:%s"`, p.TopicID(), p.Index, page.From, page.Next, page.Count, page.UpToDate(), page.Final(), format.Name)
		w.Header().Set("Etag", tag)
		w.Header().Set("Cache-Control", "private, no-cache")
		if hasTag(r, tag) {
			w.WriteHeader(http.StatusNotModified)
			return
		}
	}
	if format.ContentType == "" {
		format.ContentType = p.topic.ContentType
	}
	w.Header().Set("Content-Type", format.ContentType)
	if r.Method == http.MethodHead {
		return
	}
	// HTTP/1.0, which nginx speaks by default, has no chunks. There only a length shows that an answer was cut short.
	if format.plain() && fromHTTP10(r) {
		length, err := p.length(r.Context(), page, format)
		if err != nil {
			p.service.breakOff(r, err)
		}
		SetNumber(w, "Content-Length", length)
	}
	if err := p.writeAll(r.Context(), PacedWriter(w), page, format); err != nil {
		p.service.breakOff(r, err)
	}
}

func hasTag(r *http.Request, tag string) bool {
	for _, list := range r.Header["If-None-Match"] {
		for had := range strings.SplitSeq(list, ",") {
			if had = strings.TrimPrefix(strings.TrimSpace(had), "W/"); had == tag || had == "*" {
				return true
			}
		}
	}
	return false
}

// breakOff ends a response that cannot be finished. The status has gone, and one
// that merely ended early would pass for whole.
func (s *Service) breakOff(r *http.Request, err error) {
	if errors.Is(err, core.ErrDamaged) {
		s.logFailure(r, err)
	}
	panic(http.ErrAbortHandler)
}
