package native

import (
	"bufio"
	"cmp"
	"math"
	"net/http"

	"github.com/pico/pico/http/internal/streams"
	"github.com/pico/pico/internal/batch"
)

const (
	defaultPageBytes = 4 << 20
	writeBufferBytes = 32 << 10
)

// format is how a page is written. Its functions leave a failure in the writer.
type format struct {
	contentType          string // empty for the topic's own
	open, between, close string
	record               func(*bufio.Writer, batch.Record)
}

func formatOf(r request) (format, error) {
	switch name := r.query["format"]; name {
	case "", "json":
		return format{contentType: "application/json", open: "[", between: ",\n", close: "]\n", record: writeJSON}, nil
	case "raw":
		return format{record: writeBody}, nil
	case "lines":
		return format{contentType: "text/plain; charset=utf-8", record: writeLine}, nil
	default:
		return format{}, badRequest("the format %.100q is not supported; use json, raw or lines", name)
	}
}

func writeBody(w *bufio.Writer, record batch.Record) { _, _ = w.Write(record.Value) }

func writeLine(w *bufio.Writer, record batch.Record) {
	writeBody(w, record)
	put(w, "\n")
}

func put(w *bufio.Writer, text string) { _, _ = w.WriteString(text) }

func (h *handler) read(w http.ResponseWriter, r request) error {
	format, err := formatOf(r)
	if err != nil {
		return err
	}
	stream, err := h.open(r)
	if err != nil {
		return err
	}
	partition, known, err := r.partition(stream)
	if err != nil {
		return err
	}
	if !known {
		return badRequest("the topic has %d partitions; name one with ?partition=N, counting from 0", stream.Partitions)
	}
	page, err := readPage(r, partition)
	if err != nil {
		return err
	}
	defer page.Release()

	w.Header().Set("Content-Type", cmp.Or(format.contentType, stream.ContentType))
	setNumber(w, headerNextSeq, page.Next)
	if page.UpToDate() {
		w.Header().Set(headerUpToDate, "true")
	}
	h.writePage(w, r, page, format)
	return nil
}

func readPage(r request, partition streams.Partition) (_ *streams.Page, err error) {
	var want streams.Range
	if want.MaxRecords, err = r.number("count", 1, math.MaxInt64); err != nil {
		return nil, err
	}
	if want.MaxBytes, err = r.number("bytes", 1, defaultPageBytes); err != nil {
		return nil, err
	}
	if r.query["seq"] == "now" {
		info, err := partition.Stat(r.Context())
		if err != nil {
			return nil, err
		}
		want.From = info.End
	} else if want.From, err = r.number("seq", 0, 0); err != nil {
		return nil, badRequest("%w; or it may be now", err)
	}
	return partition.Read(r.Context(), want)
}

// writePage breaks the response off if it cannot finish. The status has gone, and
// a page that merely ended early would pass for a whole one.
func (h *handler) writePage(w http.ResponseWriter, r request, page *streams.Page, format format) {
	out := bufio.NewWriterSize(streams.PacedWriter(w), writeBufferBytes)
	put(out, format.open)
	separator := ""
	for record, err := range page.Records() {
		if err != nil {
			h.logFailure(r.Request, err)
			panic(http.ErrAbortHandler)
		}
		if _, err := out.WriteString(separator); err != nil {
			break
		}
		format.record(out, record)
		separator = format.between
	}
	put(out, format.close)
	if out.Flush() != nil {
		panic(http.ErrAbortHandler)
	}
}
