package durable

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/topics"
	"github.com/pico/pico/http/internal/web"
	"github.com/pico/pico/internal/batch"
)

func (h handler) create(w http.ResponseWriter, r *http.Request) (err error) {
	settings := topics.Settings{ContentType: r.Header.Get("Content-Type"), Partitions: 1, Closed: closes(r)}
	settings.Expiry, err = names.Expiry(r.Header)
	if err != nil {
		return err
	}
	body, err := h.service.Bodies.Read(w, r)
	if err != nil {
		return err
	}
	defer body.Release()
	records, err := messages(body.Data, settings.ContentType)
	if err != nil {
		return err
	}
	settings.Filled = !isEmpty(records)
	t, created, err := h.service.Create(r.Context(), h.service.Caller(r), r.URL.Path, settings)
	// If this node could not ask the owner whether the settings match, the owner gets the whole request.
	compared := !errors.Is(err, core.ErrNotOwner)
	if err != nil && compared {
		return err
	}
	partition, err := t.Partition(0)
	if err != nil {
		return err
	}
	if created {
		w.Header().Set("Location", location(r))
	}
	request := routed(r, body)
	request.Created = created
	return partition.Serve(w, request, func() error {
		if !compared {
			return core.ErrUnavailable // the partition has since moved to this node
		}
		err := fill(w, r, partition, body, records)
		names.DescribeTopic(w, t)
		if err == nil && created {
			w.WriteHeader(http.StatusCreated)
		}
		return err
	})
}

// fill appends a PUT request's records to the topic that it created, and closes the topic if the request says so.
func fill(w http.ResponseWriter, r *http.Request, partition topics.Partition, body *web.Body, records iter.Seq[batch.Record]) error {
	info, err := partition.Stat(r.Context())
	// An existing topic is filled too if it is empty, because a crash may have cut off an earlier attempt at this
	// request.
	if err == nil && !info.Closed && info.End == 0 && (closes(r) || !isEmpty(records)) {
		var receipt topics.Receipt
		receipt, err = partition.Append(r.Context(), body, records, core.Append{Match: new(int64(0)), Close: closes(r)})
		info.End, info.Closed = receipt.Next, receipt.Closed
		if errors.Is(err, core.ErrMismatch) {
			err = nil // a retry of the request got there first
		}
	}
	// A topic that expired at once still counts as created.
	if err != nil && !errors.Is(err, core.ErrNotFound) {
		return err
	}
	w.Header().Set(headerNextOffset, formatOffset(info.End))
	web.SetFlag(w, names.Closed, info.Closed)
	return nil
}

func location(r *http.Request) string {
	scheme := "http://"
	if r.TLS != nil {
		scheme = "https://"
	}
	return scheme + r.Host + r.URL.EscapedPath()
}

func (h handler) append(w http.ResponseWriter, r *http.Request, t topics.Topic) error {
	writer, err := names.Writer(r.Header)
	if err != nil {
		return err
	}
	partition, err := partitionOf(r, t)
	if err != nil {
		return err
	}
	body, err := h.service.Bodies.ReadFromWriter(w, r, writer)
	if err != nil {
		return err
	}
	defer body.Release()
	return partition.Serve(w, routed(r, body), func() error { return store(w, r, t, partition, body, writer) })
}

func store(w http.ResponseWriter, r *http.Request, t topics.Topic, partition topics.Partition, body *web.Body, writer core.Writer) error {
	if len(body.Data) > 0 {
		if err := checkContentType(w, r, t, partition); err != nil {
			return err
		}
	}
	records, err := messages(body.Data, t.ContentType)
	if err != nil {
		return err
	}
	if len(body.Data) > 0 && isEmpty(records) {
		return web.BadRequest("the body is an empty array, which has no message to append")
	}
	receipt, err := partition.Append(r.Context(), body, records, core.Append{Writer: writer, Order: r.Header.Get(headerSeq), Close: closes(r)})
	names.DescribeAppend(w, writer, receipt)
	if err == nil || errors.Is(err, core.ErrClosed) {
		w.Header().Set(headerNextOffset, formatOffset(receipt.Next))
	}
	if errors.Is(err, core.ErrSequence) && writer.Epoch > receipt.Writer.Epoch {
		return web.BadRequest("a new epoch must start at %s 0", names.ProducerSeq)
	}
	if err == nil && (writer.Name == "" || receipt.Duplicate || len(body.Data) == 0) {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// checkContentType rejects a Content-Type other than the topic's. If the partition is closed, it reports that instead.
func checkContentType(w http.ResponseWriter, r *http.Request, t topics.Topic, partition topics.Partition) error {
	given := web.MediaType(r.Header.Get("Content-Type"))
	if given == web.MediaType(t.ContentType) {
		return nil
	}
	if info, err := partition.Stat(r.Context()); err == nil && info.Closed {
		web.SetFlag(w, names.Closed, true)
		w.Header().Set(headerNextOffset, formatOffset(info.End))
		return core.ErrClosed
	}
	if given == "" {
		return web.BadRequest("an append needs the stream's Content-Type, %s", t.ContentType)
	}
	return fmt.Errorf("%w: its Content-Type is %s, not %.100q", topics.ErrConflict, t.ContentType, given)
}

const jsonSpace = " \t\r\n"

var (
	byteFormat = topics.Format{Name: "bytes", Record: topics.WriteBody}
	jsonFormat = topics.Format{Name: "messages", ContentType: "application/json", Open: "[", Between: ",", Close: "]", Record: writeMessage}
)

func isJSON(contentType string) bool { return web.MediaType(contentType) == "application/json" }

func formatOf(t topics.Topic) topics.Format {
	if isJSON(t.ContentType) {
		return jsonFormat
	}
	return byteFormat
}

// messages makes one record of a body, or for a JSON array in a JSON topic, one record of each element. The records
// point into the body, and the sequence can be iterated more than once.
func messages(body []byte, contentType string) (iter.Seq[batch.Record], error) {
	if len(body) == 0 {
		return slices.Values([]batch.Record(nil)), nil
	}
	if isJSON(contentType) {
		text, err := web.CheckJSON(body)
		if err != nil {
			return nil, err
		}
		body = bytes.Trim(text, jsonSpace)
		if body[0] == '[' {
			return elements(body), nil
		}
	}
	return slices.Values([]batch.Record{{Value: body}}), nil
}

// skipped decodes any JSON value and discards it.
type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }

// elements splits an array whose syntax has been checked.
func elements(array []byte) iter.Seq[batch.Record] {
	return func(yield func(batch.Record) bool) {
		in := json.NewDecoder(bytes.NewReader(array))
		_, _ = in.Token() // the opening bracket
		for in.More() {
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

// writeMessage writes a record as valid JSON, even if another protocol stored something else.
func writeMessage(w *bufio.Writer, record batch.Record) {
	switch value := record.Value; {
	case value == nil:
		web.Put(w, "null")
	case utf8.Valid(value) && json.Valid(value):
		_, _ = w.Write(value)
	default:
		web.WriteJSONString(w, bytes.ToValidUTF8(value, []byte("\ufffd")))
	}
}
