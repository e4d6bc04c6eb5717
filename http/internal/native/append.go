package native

import (
	"iter"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/streams"
	"github.com/pico/pico/internal/batch"
)

const (
	binaryBatchType = "application/vnd.picomq.batch"
	jsonBatchType   = binaryBatchType + "+json"
)

// bodyForm turns a body into records. The sequence can be run again.
type bodyForm func(*streams.Body) (iter.Seq[batch.Record], error)

func (h handler) post(w http.ResponseWriter, r request) error {
	if r.Header[headerTrimSeq] != nil {
		return h.trim(w, r)
	}
	return h.append(w, r)
}

// append checks all that it can before it reads the body, so that a client that
// sent Expect: 100-continue is spared the upload.
func (h handler) append(w http.ResponseWriter, r request) error {
	form, err := formOf(r)
	if err != nil {
		return err
	}
	conditions, err := conditionsOf(r)
	if err != nil {
		return err
	}
	stream, err := h.open(r, auth.Write)
	if err != nil {
		return err
	}
	var partition streams.Partition
	byKeys := !r.knowsPartition(stream) && !conditions.Close && conditions.Match == nil
	if !byKeys {
		if partition, err = r.partition(stream); err != nil {
			return err
		}
	}

	body, err := h.service.ReadBody(w, r.Request)
	if err != nil {
		return err
	}
	defer body.Release()
	records := slices.Values([]batch.Record(nil))
	if len(body.Data) > 0 || !conditions.Close {
		records, err = form(body)
	}
	if err != nil {
		return err
	}
	choose := func() (streams.Partition, error) {
		if byKeys {
			return stream.PartitionFor(records, conditions.Writer.Name)
		}
		return partition, nil
	}
	appendRecords := func() (streams.Receipt, error) { return partition.Append(r.Context(), body, records, conditions) }
	var fingerprint streams.Fingerprint
	once := conditions.Writer.Name != ""
	if once {
		fingerprint = stream.Fingerprint(records, conditions)
		appendRecords = func() (streams.Receipt, error) {
			return partition.AppendOnce(r.Context(), body, records, conditions, fingerprint)
		}
	}
	if once && !r.has("partition") {
		partition, err = stream.SameAsBefore(fingerprint, choose)
	} else {
		partition, err = choose()
	}
	if err != nil {
		return err
	}
	return partition.Serve(w, r.routed(body), func() error {
		receipt, err := appendRecords()
		if words.DescribeAppend(w, conditions.Writer, receipt); err == nil {
			describeReceipt(w, partition, conditions, receipt)
		}
		return err
	})
}

func describeReceipt(w http.ResponseWriter, partition streams.Partition, conditions core.Append, receipt streams.Receipt) {
	streams.SetFlag(w, headerDuplicate, receipt.Duplicate && conditions.Writer.Name != "")
	streams.SetNumber(w, headerPartition, int64(partition.Index))
	streams.SetNumber(w, headerNextSeq, receipt.Next)
	// Of a repeat no more is known than where a producer's last append is.
	if receipt.Writer == conditions.Writer {
		streams.SetNumber(w, headerStartSeq, receipt.Offset)
	}
	if !receipt.Duplicate {
		streams.SetNumber(w, headerTimestamp, receipt.Timestamp)
	}
}

func conditionsOf(r request) (a core.Append, err error) {
	if a.Writer, err = words.Writer(r.Header); err != nil {
		return a, err
	}
	if a.Match, err = r.headerNumber(headerMatchSeq, 0, math.MaxInt64); err != nil {
		return a, err
	}
	a.Close, err = r.closes()
	return a, err
}

func formOf(r request) (bodyForm, error) {
	lines, err := r.flag("lines")
	if err != nil {
		return nil, err
	}
	var key []byte
	if given := r.Header[headerKey]; given != nil {
		key = []byte(given[0])
	}
	mediaType := streams.MediaType(r.Header.Get("Content-Type"))
	isBatch := strings.HasPrefix(mediaType, "application/vnd.picomq.")
	switch {
	case isBatch && (lines || key != nil):
		return nil, streams.BadRequest("a batch has its own records and keys, so it takes neither ?lines nor %s", headerKey)
	case mediaType == binaryBatchType:
		return func(body *streams.Body) (iter.Seq[batch.Record], error) { return binaryRecords(body.Data) }, nil
	case mediaType == jsonBatchType:
		return func(body *streams.Body) (iter.Seq[batch.Record], error) { return jsonRecords(r.Context(), body) }, nil
	case isBatch:
		return nil, streams.BadRequest("the media type %.100q is not supported; a batch is %s or %s", mediaType, jsonBatchType, binaryBatchType)
	case lines:
		return func(body *streams.Body) (iter.Seq[batch.Record], error) { return recordPerLine(body.Data, key) }, nil
	}
	return func(body *streams.Body) (iter.Seq[batch.Record], error) {
		return slices.Values([]batch.Record{{Key: key, Value: body.Data}}), nil
	}, nil
}

func (h handler) trim(w http.ResponseWriter, r request) error {
	others := slices.ContainsFunc([]string{headerKey, headerMatchSeq, words.Closed, words.ProducerID, words.ProducerEpoch, words.ProducerSeq},
		func(name string) bool { return r.Header[name] != nil })
	if others || r.has("lines") || hasBody(r.Request) {
		return streams.BadRequest("%s goes alone, with no body and no other Pico- header", headerTrimSeq)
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

func (h handler) openPartition(r request, operation auth.Operation) (streams.Partition, error) {
	stream, err := h.open(r, operation)
	if err != nil {
		return streams.Partition{}, err
	}
	return r.partition(stream)
}
