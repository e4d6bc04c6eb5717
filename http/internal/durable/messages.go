package durable

import (
	"bufio"
	"bytes"
	"encoding/json"
	"iter"
	"slices"
	"unicode/utf8"

	"github.com/pico/pico/http/internal/streams"
	"github.com/pico/pico/internal/batch"
)

const jsonSpace = " \t\r\n"

var (
	byteFormat = streams.Format{Name: "bytes", Record: streams.WriteBody}
	jsonFormat = streams.Format{Name: "messages", ContentType: "application/json", Open: "[", Between: ",", Close: "]", Record: writeMessage}
)

func isJSON(contentType string) bool { return streams.MediaType(contentType) == "application/json" }

func formatOf(stream streams.Stream) streams.Format {
	if isJSON(stream.ContentType) {
		return jsonFormat
	}
	return byteFormat
}

// messages makes a record of a body, or in a stream of JSON of each element of an
// array. They are views of the body, and the sequence can be run again.
func messages(body []byte, contentType string) (iter.Seq[batch.Record], error) {
	if len(body) == 0 {
		return slices.Values([]batch.Record(nil)), nil
	}
	if isJSON(contentType) {
		text, err := streams.CheckJSON(body)
		if err != nil {
			return nil, err
		}
		if body = bytes.Trim(text, jsonSpace); body[0] == '[' {
			return elements(body), nil
		}
	}
	return slices.Values([]batch.Record{{Value: body}}), nil
}

// skipped takes any JSON value, and keeps none of it.
type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }

// elements cuts up an array whose syntax has been checked.
func elements(array []byte) iter.Seq[batch.Record] {
	return func(yield func(batch.Record) bool) {
		in := json.NewDecoder(bytes.NewReader(array))
		for _, _ = in.Token(); in.More(); {
			from := in.InputOffset()
			if in.Decode(new(skipped)) != nil || !yield(batch.Record{Value: bytes.TrimLeft(array[from:in.InputOffset()], ","+jsonSpace)}) {
				return
			}
		}
	}
}

func isEmpty(records iter.Seq[batch.Record]) bool {
	for range records {
		return false
	}
	return true
}

// writeMessage keeps the array valid, whatever another protocol has stored.
func writeMessage(w *bufio.Writer, record batch.Record) {
	switch value := record.Value; {
	case value == nil:
		streams.Put(w, "null")
	case utf8.Valid(value) && json.Valid(value):
		_, _ = w.Write(value)
	default:
		streams.WriteJSONString(w, bytes.ToValidUTF8(value, []byte("\ufffd")))
	}
}
