package durable

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/pico/pico/http/internal/streams"
)

// events writes pages as server-sent events.
type events struct {
	format streams.Format
	binary bool
	cursor int64
}

type control struct {
	NextOffset string `json:"streamNextOffset"`
	Cursor     int64  `json:"streamCursor,omitempty,string"`
	UpToDate   bool   `json:"upToDate,omitempty"`
	Closed     bool   `json:"streamClosed,omitempty"`
}

func newEvents(w http.ResponseWriter, stream streams.Stream, lastCursor string) events {
	binary := !isJSON(stream.ContentType) && !strings.HasPrefix(streams.MediaType(stream.ContentType), "text/")
	if binary {
		w.Header().Set(headerEncoding, "base64")
	}
	return events{format: formatOf(stream), binary: binary, cursor: streams.Cursor(lastCursor)}
}

func (e events) write(w *bufio.Writer, page *streams.Page) error {
	if page.Count > 0 {
		streams.Put(w, "event: data\ndata:")
		var data io.WriteCloser = &dataLines{out: w}
		if e.binary {
			data = base64.NewEncoder(base64.StdEncoding, w)
		}
		if err := streams.Buffered(data, func(out *bufio.Writer) error { return page.Write(out, e.format) }); err != nil {
			return err
		}
		_ = data.Close() // a failure stays in w
		streams.Put(w, "\n\n")
	}
	c := control{NextOffset: formatOffset(page.Next), UpToDate: page.UpToDate(), Closed: page.Final()}
	if !c.Closed {
		c.Cursor = max(e.cursor, streams.Cursor(""))
	}
	encoded, _ := json.Marshal(c) // it has nothing that could fail
	_, err := fmt.Fprintf(w, "event: control\ndata:%s\n\n", encoded)
	return err
}

// dataLines keeps text inside one event, whose first "data:" has been written. Each
// CR, LF or CRLF starts another field, and a client reads it as LF.
type dataLines struct {
	out             *bufio.Writer
	inLine, afterCR bool
}

func (d *dataLines) Write(text []byte) (int, error) {
	for rest := text; len(rest) > 0; {
		end := bytes.IndexAny(rest, "\r\n")
		if end < 0 {
			end = len(rest)
		}
		if end > 0 {
			if !d.inLine && rest[0] == ' ' {
				streams.Put(d.out, " ") // a client drops the first space
			}
			if _, err := d.out.Write(rest[:end]); err != nil {
				return 0, err
			}
			d.inLine, d.afterCR, rest = true, false, rest[end:]
			continue
		}
		if rest[0] == '\r' || !d.afterCR {
			streams.Put(d.out, "\ndata:")
		}
		d.inLine, d.afterCR, rest = false, rest[0] == '\r', rest[1:]
	}
	return len(text), nil
}

func (*dataLines) Close() error { return nil }
