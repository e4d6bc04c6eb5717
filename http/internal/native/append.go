package native

import (
	"bytes"
	"iter"
	"net/http"

	"github.com/pico/pico/internal/batch"
)

// bodyForm turns a body into records that have key. They are views of the body,
// and the sequence can be run again.
type bodyForm func(body, key []byte) (iter.Seq[batch.Record], error)

// append checks all that it can before it reads the body, so that a client that
// sent Expect: 100-continue is spared the upload.
func (h *handler) append(w http.ResponseWriter, r request) error {
	form, err := formOf(r)
	if err != nil {
		return err
	}
	stream, err := h.open(r)
	if err != nil {
		return err
	}
	var key []byte
	if given := r.Header[headerKey]; given != nil {
		key = []byte(given[0])
	}
	partition, known, err := r.partition(stream)
	if err == nil && !known {
		partition, err = stream.PartitionFor(key)
	}
	if err != nil {
		return err
	}

	body, err := h.service.ReadBody(w, r.Request)
	if err != nil {
		return err
	}
	defer body.Release()
	records, err := form(body.Data, key)
	if err != nil {
		return err
	}
	receipt, err := partition.Append(r.Context(), body, records)
	if err != nil {
		return err
	}
	setNumber(w, headerPartition, int64(partition.Index))
	setNumber(w, headerStartSeq, receipt.Offset)
	setNumber(w, headerNextSeq, receipt.Next)
	setNumber(w, headerTimestamp, receipt.Timestamp)
	return nil
}

func formOf(r request) (bodyForm, error) {
	lines, err := r.flag("lines")
	if lines {
		return recordPerLine, nil
	}
	return oneRecord, err
}

func oneRecord(body, key []byte) (iter.Seq[batch.Record], error) {
	return func(yield func(batch.Record) bool) { yield(batch.Record{Key: key, Value: body}) }, nil
}

// recordPerLine drops only what frames the lines: their ends, and the byte order
// mark with which some editors begin a file. It refuses text that it would cut in
// the wrong places.
func recordPerLine(body, key []byte) (iter.Seq[batch.Record], error) {
	if bytes.HasPrefix(body, []byte("\xff\xfe")) || bytes.HasPrefix(body, []byte("\xfe\xff")) {
		return nil, badRequest("the body is UTF-16, which ?lines cannot split; save it as UTF-8")
	}
	if bytes.IndexByte(body, '\n') < 0 && bytes.IndexByte(bytes.TrimRight(body, "\r"), '\r') >= 0 {
		return nil, badRequest("the body's lines end in CR alone; ?lines needs LF or CRLF")
	}
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	return func(yield func(batch.Record) bool) {
		for line := range bytes.SplitSeq(body, []byte("\n")) {
			line = bytes.TrimSuffix(line, []byte("\r"))
			if len(line) > 0 && !yield(batch.Record{Key: key, Value: line}) {
				return
			}
		}
	}, nil
}
