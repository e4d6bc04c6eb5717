package native

import (
	"bytes"
	"errors"
	"iter"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/proxy"
	"github.com/pico/pico/http/internal/topics"
	"github.com/pico/pico/http/internal/web"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/lines"
)

const (
	binaryBatchType = "application/vnd.picomq.batch"
	jsonBatchType   = binaryBatchType + "+json"
)

// bodyDecoder turns a body into records. The sequence can be iterated more than once.
type bodyDecoder func(*web.Body) (iter.Seq[batch.Record], error)

func (h handler) post(w http.ResponseWriter, r request) error {
	nodeMayAsk := web.Proxied(r.Request) && r.has("partition") && r.Header[names.ProducerID] != nil
	if r.Header[proxy.HeaderFindOriginal] != nil && !nodeMayAsk {
		return web.BadRequest("the header %s is not supported; only nodes send it", proxy.HeaderFindOriginal)
	}
	if r.Header[headerTrimSeq] != nil {
		return h.trim(w, r)
	}
	return h.append(w, r)
}

// append checks everything that it can before it reads the body, so that a client that sent Expect: 100-continue does
// not upload in vain.
func (h handler) append(w http.ResponseWriter, r request) error {
	decode, err := decoderOf(r)
	if err != nil {
		return err
	}
	conditions, err := conditionsOf(r)
	if err != nil {
		return err
	}
	t, err := h.open(r, auth.Write)
	if err != nil {
		return err
	}
	var partition topics.Partition
	byKeys := !r.knowsPartition(t) && !conditions.Close && conditions.Match == nil
	if !byKeys {
		partition, err = r.partition(t)
		if err != nil {
			return err
		}
	}

	body, err := h.service.Bodies.ReadFromWriter(w, r.Request, conditions.Writer)
	if err != nil {
		return err
	}
	defer body.Release()
	records := slices.Values([]batch.Record(nil)) // for a request that only closes
	if len(body.Data) > 0 || !conditions.Close {
		records, err = decode(body)
	}
	if err != nil {
		return err
	}
	respond := func(p topics.Partition, receipt topics.Receipt, err error) error {
		names.DescribeAppend(w, conditions.Writer, receipt)
		if err == nil {
			describeReceipt(w, p, conditions, receipt)
		}
		return err
	}
	if conditions.Writer.Name != "" {
		return h.appendOnce(w, r, t, body, t.Once(body, records, conditions), respond)
	}
	if byKeys {
		partition, err = t.PartitionFor(records, "")
		if err != nil {
			return err
		}
	}
	return partition.Serve(w, r.routed(body), func() error {
		receipt, err := partition.Append(r.Context(), body, records, conditions)
		return respond(partition, receipt, err)
	})
}

func (h handler) appendOnce(
	w http.ResponseWriter, r request, t topics.Topic, body *web.Body, once topics.Once, respond topics.Responder,
) error {
	if !r.has("partition") {
		return h.service.Dedup.Route(w, r.routed(body), t, once, respond)
	}
	partition, err := r.partition(t)
	if err != nil {
		return err
	}
	askersCount, err := r.headerNumber(proxy.HeaderFindOriginal, 1, math.MaxInt32)
	if err != nil {
		return err
	}
	return partition.Serve(w, r.routed(body), func() error {
		if askersCount == nil {
			receipt, err := h.service.Dedup.Append(r.Context(), partition, once)
			return respond(partition, receipt, err)
		}
		err := h.service.Dedup.FindOriginal(r.Context(), partition, once, int(*askersCount), respond)
		if errors.Is(err, proxy.ErrNoOriginal) {
			w.WriteHeader(http.StatusNoContent)
			return nil
		}
		return err
	})
}

func describeReceipt(w http.ResponseWriter, partition topics.Partition, conditions core.Append, receipt topics.Receipt) {
	web.SetFlag(w, headerDuplicate, receipt.Duplicate && conditions.Writer.Name != "")
	web.SetNumber(w, headerPartition, int64(partition.Index))
	web.SetNumber(w, headerNextSeq, receipt.Next)
	// The offset of a duplicate is known only if it repeats the producer's last append.
	if receipt.Writer == conditions.Writer {
		web.SetNumber(w, headerStartSeq, receipt.Offset)
	}
	if !receipt.Duplicate {
		web.SetNumber(w, headerTimestamp, receipt.Timestamp)
	}
}

func conditionsOf(r request) (a core.Append, err error) {
	a.Writer, err = names.Writer(r.Header)
	if err != nil {
		return a, err
	}
	a.Match, err = r.headerNumber(headerMatchSeq, 0, math.MaxInt64)
	if err != nil {
		return a, err
	}
	a.Close, err = r.closes()
	return a, err
}

func decoderOf(r request) (bodyDecoder, error) {
	lines, err := r.flag("lines")
	if err != nil {
		return nil, err
	}
	var key []byte
	if given := r.Header[headerKey]; given != nil {
		key = []byte(given[0])
	}
	mediaType := web.MediaType(r.Header.Get("Content-Type"))
	isBatch := strings.HasPrefix(mediaType, "application/vnd.picomq.")
	switch {
	case isBatch && (lines || key != nil):
		return nil, web.BadRequest("a batch has its own records and keys, so it takes neither ?lines nor %s", headerKey)
	case mediaType == binaryBatchType:
		return func(body *web.Body) (iter.Seq[batch.Record], error) { return binaryRecords(body.Data) }, nil
	case mediaType == jsonBatchType:
		return func(body *web.Body) (iter.Seq[batch.Record], error) { return jsonRecords(r.Context(), body) }, nil
	case isBatch:
		return nil, web.BadRequest("the media type %.100q is not supported; a batch is %s or %s", mediaType, jsonBatchType, binaryBatchType)
	case lines:
		return func(body *web.Body) (iter.Seq[batch.Record], error) { return recordPerLine(body.Data, key) }, nil
	}
	return func(body *web.Body) (iter.Seq[batch.Record], error) {
		return slices.Values([]batch.Record{{Key: key, Value: body.Data}}), nil
	}, nil
}

func (h handler) trim(w http.ResponseWriter, r request) error {
	others := slices.ContainsFunc([]string{headerKey, headerMatchSeq, names.Closed, names.ProducerID, names.ProducerEpoch, names.ProducerSeq},
		func(name string) bool { return r.Header[name] != nil })
	if others || r.has("lines") || hasBody(r.Request) {
		return web.BadRequest("%s must be sent alone, with no body and no other Pico- header", headerTrimSeq)
	}
	start, err := r.headerNumber(headerTrimSeq, 0, math.MaxInt64)
	if err != nil {
		return err
	}
	partition, err := h.openPartition(r, auth.Delete)
	if err != nil {
		return err
	}
	return partition.Serve(w, r.routed(nil), func() error {
		info, err := partition.Trim(r.Context(), *start)
		if err == nil {
			describePartition(w, info)
		}
		return err
	})
}

func (h handler) openPartition(r request, operation auth.Operation) (topics.Partition, error) {
	t, err := h.open(r, operation)
	if err != nil {
		return topics.Partition{}, err
	}
	return r.partition(t)
}

func recordPerLine(body, key []byte) (iter.Seq[batch.Record], error) {
	body, err := lines.Begin(body)
	if err != nil {
		return nil, web.BadRequest("?lines cannot split the body: %w", err)
	}
	return func(yield func(batch.Record) bool) {
		for line := range bytes.Lines(body) {
			line = lines.Record(line)
			if len(line) > 0 && !yield(batch.Record{Key: key, Value: line}) {
				return
			}
		}
	}, nil
}
