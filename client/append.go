package client

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"
)

const (
	binaryBatchType = "application/vnd.picomq.batch"
	binaryVersion   = 1
	noKey           = 1<<32 - 1
)

var be = binary.BigEndian

// Batch is a group of records that are stored all together or not at all.
type Batch struct {
	Bodies [][]byte
	// Key is the key of every record, or nil.
	Key []byte
	// ContentType is the topic's, which Durable Streams requires. Unless it is JSON, that protocol does not keep
	// record boundaries, so Terminator is written after each body.
	ContentType, Terminator string
}

// Bytes returns the total size of the bodies.
func (b Batch) Bytes() (size int) {
	for _, body := range b.Bodies {
		size += len(body)
	}
	return size
}

// Producer numbers a batch, so that the batch is stored once however often it is sent. No two batches may have the
// same Producer. The zero value turns deduplication off.
type Producer struct {
	ID  string
	Seq int64
}

// Append returns once the batch is durable.
func (c *Client) Append(ctx context.Context, target Target, b Batch, producer Producer) error {
	request := call{method: http.MethodPost, target: target, header: http.Header{}}
	switch {
	case c.config.Durable && b.Key != nil:
		return c.requireNative("keys")
	case c.config.Durable:
		// Inside the array, a body such as 1,2 would become two records.
		if isJSON(b.ContentType) && slices.ContainsFunc(b.Bodies, func(body []byte) bool { return !json.Valid(body) }) {
			return &StatusError{Status: http.StatusBadRequest, Message: "the topic holds JSON, and a record is not valid JSON"}
		}
		request.header.Set("Content-Type", b.ContentType)
		request.body = b.durable()
	case len(b.Bodies) == 1 && b.Key == nil:
		request.body = b.Bodies[0]
	default:
		request.header.Set("Content-Type", binaryBatchType)
		request.body = b.binary()
	}
	if producer.ID != "" {
		request.header.Set(c.producerPrefix+"Id", producer.ID)
		request.header.Set(c.producerPrefix+"Epoch", "0")
		request.header.Set(c.producerPrefix+"Seq", strconv.FormatInt(producer.Seq, 10))
	}
	_, err := c.do(ctx, request)
	if failure, ok := errors.AsType[*StatusError](err); ok && failure.Code == "sequence_too_old" {
		return nil // the node has stored a batch with this number, and no other batch has had it
	}
	return err
}

func isJSON(contentType string) bool {
	mediaType, _, _ := strings.Cut(contentType, ";")
	return strings.EqualFold(strings.TrimSpace(mediaType), "application/json")
}

func (b Batch) durable() []byte {
	if isJSON(b.ContentType) {
		return slices.Concat([]byte("["), bytes.Join(b.Bodies, []byte(",\n")), []byte("]"))
	}
	return append(bytes.Join(b.Bodies, []byte(b.Terminator)), b.Terminator...)
}

func (b Batch) binary() []byte {
	const headBytes, framingBytes = 5, 12
	size, keyLength := headBytes+len(b.Bodies)*(framingBytes+len(b.Key))+b.Bytes(), uint32(noKey)
	if b.Key != nil {
		keyLength = uint32(len(b.Key))
	}
	out := be.AppendUint32(append(make([]byte, 0, size), binaryVersion), uint32(len(b.Bodies)))
	for _, body := range b.Bodies {
		out = append(be.AppendUint32(out, keyLength), b.Key...)
		out = append(be.AppendUint32(be.AppendUint32(out, 0), uint32(len(body))), body...) // no headers
	}
	return out
}

// These limit what a pipeline has in flight.
const (
	windowBatches = 16
	windowBytes   = 32 << 20
)

// ErrUncertain means that a failed attempt may have stored its batch, and so later batches may be stored too.
var ErrUncertain = errors.New("more may have been stored than was acknowledged")

// ErrAckedLost means that the node does not know of batches that it has acknowledged.
var ErrAckedLost = errors.New("check with pico tail where the partition ends")

// inFlight is a batch that has been sent. Once done is closed, err is the first failure of this batch or an earlier one.
type inFlight struct {
	done chan struct{}
	err  error
}

// Pipeline appends the batches in order and exactly once, with several in flight, and calls stored for each in order.
// When a batch fails it calls stop, which must end the sequence. Neither that batch nor a later one is then stored,
// unless the error matches [ErrUncertain]. The end of ctx stops retries, but requests in flight run to completion.
func (c *Client) Pipeline(ctx context.Context, target Target, batches iter.Seq[Batch], retry Retry, stored func(Batch), stop func()) error {
	var senders sync.WaitGroup
	window, producer, last := semaphore.NewWeighted(windowBytes), Producer{ID: rand.Text()}, &inFlight{done: make(chan struct{})}
	close(last.done)
	uncanceled := context.WithoutCancel(ctx)
	for b := range batches {
		weight := int64(min(max(b.Bytes(), windowBytes/windowBatches), windowBytes))
		_ = window.Acquire(uncanceled, weight) // only cancellation could fail it
		previous, own, numbered := last, &inFlight{done: make(chan struct{})}, producer
		last, producer.Seq = own, producer.Seq+1
		senders.Go(func() {
			defer window.Release(weight)
			defer close(own.done)
			own.err = previous.sendNext(ctx, retry, numbered.Seq, func() error { return c.Append(uncanceled, target, b, numbered) })
			if own.err != nil {
				stop()
				return
			}
			stored(b)
		})
	}
	senders.Wait()
	return last.err
}

// sendNext sends the batch that comes after f. It retries only once f has been stored, because until then the node
// would reject the batch as out of sequence.
func (f *inFlight) sendNext(ctx context.Context, retry Retry, seq int64, send func() error) error {
	uncertain := false
	try := func() error {
		err := send()
		uncertain = uncertain || errors.Is(err, ErrUnreachable) || Status(err) >= 500 && Status(err) != http.StatusServiceUnavailable
		return err
	}
	err := try()
	<-f.done
	if f.err != nil {
		return f.err
	}
	if Retryable(err) || Status(err) == http.StatusConflict {
		err = retry.Do(ctx, try)
		if Retryable(err) && retry.For > 0 && ctx.Err() != nil {
			err = fmt.Errorf("%w while waiting to retry: %w", context.Canceled, err)
		}
	}
	if failure, ok := errors.AsType[*StatusError](err); ok && failure.expectedSeq != nil {
		return ackedLostError(failure.Status, seq, *failure.expectedSeq)
	}
	if err != nil && uncertain {
		return fmt.Errorf("%w; %w", err, ErrUncertain)
	}
	return err
}

// ackedLostError explains why a node knows of fewer batches than it has acknowledged.
func ackedLostError(status int, acknowledged, known int64) error {
	message := fmt.Sprintf("the node has lost the last %d of the %d batches that it acknowledged, as after --abandon-log or a restore",
		acknowledged-known, acknowledged)
	if known == 0 {
		message = "the node knows of none of the batches that it acknowledged: it has lost them, as after --abandon-log or a restore, " +
			"or the topic has been recreated, or the node has forgotten this producer after a long pause"
	}
	return fmt.Errorf("%w; %w", &StatusError{Status: status, Message: message}, ErrAckedLost)
}
