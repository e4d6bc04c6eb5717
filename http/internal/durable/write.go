package durable

import (
	"errors"
	"fmt"
	"iter"
	"net/http"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/streams"
	"github.com/pico/pico/internal/batch"
)

func (h handler) create(w http.ResponseWriter, r *http.Request) (err error) {
	settings := streams.Settings{ContentType: r.Header.Get("Content-Type"), Partitions: 1, Closed: closes(r)}
	if settings.Expiry, err = words.Expiry(r.Header); err != nil {
		return err
	}
	body, err := h.service.ReadBody(w, r)
	if err != nil {
		return err
	}
	defer body.Release()
	records, err := messages(body.Data, settings.ContentType)
	if err != nil {
		return err
	}
	settings.Filled = !isEmpty(records)
	stream, created, err := h.service.Create(r.Context(), h.service.Caller(r), r.URL.Path, settings)
	compared := !errors.Is(err, core.ErrNotOwner)
	if err != nil && compared {
		return err
	}
	partition, err := stream.Partition(0)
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
			return core.ErrUnavailable // the partition has come here since
		}
		err := fill(w, r, partition, body, records, settings)
		if words.DescribeTopic(w, stream); err == nil && created {
			w.WriteHeader(http.StatusCreated)
		}
		return err
	})
}

// fill gives a new stream the content that its request has.
func fill(w http.ResponseWriter, r *http.Request, partition streams.Partition, body *streams.Body, records iter.Seq[batch.Record], settings streams.Settings) error {
	info, err := partition.Stat(r.Context())
	// A stream that is there and empty may be from this same request, cut off by a crash.
	if err == nil && !info.Closed && info.End == 0 && (settings.Closed || !isEmpty(records)) {
		var receipt streams.Receipt
		receipt, err = partition.Append(r.Context(), body, records, core.Append{Match: new(int64(0)), Close: settings.Closed})
		if info.End, info.Closed = receipt.Next, receipt.Closed; errors.Is(err, core.ErrMismatch) {
			err = nil // a repeat of the request came first
		}
	}
	// One that has expired at birth was created all the same.
	if err != nil && !errors.Is(err, core.ErrNotFound) {
		return err
	}
	w.Header().Set(headerNextOffset, formatOffset(info.End))
	streams.SetFlag(w, words.Closed, info.Closed)
	return nil
}

func location(r *http.Request) string {
	scheme := "http://"
	if r.TLS != nil {
		scheme = "https://"
	}
	return scheme + r.Host + r.URL.EscapedPath()
}

func (h handler) append(w http.ResponseWriter, r *http.Request, stream streams.Stream) error {
	writer, err := words.Writer(r.Header)
	if err != nil {
		return err
	}
	partition, err := partitionOf(r, stream)
	if err != nil {
		return err
	}
	body, err := h.service.ReadBody(w, r)
	if err != nil {
		return err
	}
	defer body.Release()
	return partition.Serve(w, routed(r, body), func() error { return store(w, r, stream, partition, body, writer) })
}

func store(w http.ResponseWriter, r *http.Request, stream streams.Stream, partition streams.Partition, body *streams.Body, writer core.Writer) error {
	if len(body.Data) > 0 {
		if err := checkContentType(w, r, stream, partition); err != nil {
			return err
		}
	}
	records, err := messages(body.Data, stream.ContentType)
	if err != nil {
		return err
	}
	if len(body.Data) > 0 && isEmpty(records) {
		return streams.BadRequest("the body is an empty array, which has no message to append")
	}
	receipt, err := partition.Append(r.Context(), body, records, core.Append{Writer: writer, Order: r.Header.Get(headerSeq), Close: closes(r)})
	words.DescribeAppend(w, writer, receipt)
	if err == nil || errors.Is(err, core.ErrClosed) {
		w.Header().Set(headerNextOffset, formatOffset(receipt.Next))
	}
	if errors.Is(err, core.ErrSequence) && writer.Epoch > receipt.Writer.Epoch {
		return streams.BadRequest("a new epoch must start at %s 0", words.ProducerSeq)
	}
	if err == nil && (writer.Name == "" || receipt.Duplicate || len(body.Data) == 0) {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// checkContentType says rather that the stream is closed, if it is.
func checkContentType(w http.ResponseWriter, r *http.Request, stream streams.Stream, partition streams.Partition) error {
	given := streams.MediaType(r.Header.Get("Content-Type"))
	if given == streams.MediaType(stream.ContentType) {
		return nil
	}
	if info, err := partition.Stat(r.Context()); err == nil && info.Closed {
		streams.SetFlag(w, words.Closed, true)
		w.Header().Set(headerNextOffset, formatOffset(info.End))
		return core.ErrClosed
	}
	if given == "" {
		return streams.BadRequest("an append needs the stream's Content-Type, %s", stream.ContentType)
	}
	return fmt.Errorf("%w: its Content-Type is %s, not %.100q", streams.ErrConflict, stream.ContentType, given)
}
