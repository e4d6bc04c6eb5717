package web

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"net/http"
	"time"
)

// SetEventHeaders begins a response of server-sent events.
func SetEventHeaders(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-cache, no-store")
	w.Header().Set("X-Accel-Buffering", "no") // otherwise nginx buffers the events
}

// EventData writes text into the data of one event, after the first "data:". Each CR, LF or CRLF starts another data
// field, which a client reads as LF.
type EventData struct {
	Out             *bufio.Writer
	inLine, afterCR bool
}

func (d *EventData) Write(text []byte) (int, error) {
	for rest := text; len(rest) > 0; {
		end := bytes.IndexAny(rest, "\r\n")
		if end < 0 {
			end = len(rest)
		}
		if end > 0 {
			if !d.inLine && rest[0] == ' ' {
				Put(d.Out, " ") // a client drops the first space
			}
			if _, err := d.Out.Write(rest[:end]); err != nil {
				return 0, err
			}
			d.inLine, d.afterCR, rest = true, false, rest[end:]
			continue
		}
		if rest[0] == '\r' || !d.afterCR {
			Put(d.Out, "\ndata:")
		}
		d.inLine, d.afterCR, rest = false, rest[0] == '\r', rest[1:]
	}
	return len(text), nil
}

// Close does nothing. It lets EventData stand in for a base64 encoder.
func (*EventData) Close() error { return nil }

// Flush sends what has been written. It also lifts the write deadline, as waiting for data is not the client's fault.
func Flush(w http.ResponseWriter) error {
	control := http.NewResponseController(w)
	return errors.Join(control.Flush(), control.SetWriteDeadline(time.Time{}))
}

// LiveContext returns a context for the waits of a live read. It ends with ctx, with serving, or after limit.
func LiveContext(ctx, serving context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	waiting, cancel := context.WithTimeout(ctx, limit)
	stop := context.AfterFunc(serving, cancel)
	return waiting, func() {
		stop()
		cancel()
	}
}
