package client

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const (
	binaryBatchType = "application/vnd.picomq.batch"
	binaryVersion   = 1
	noKey           = 1<<32 - 1
)

var be = binary.BigEndian

// Batch is records that are stored together, or not at all.
type Batch struct {
	Bodies [][]byte
	// Key is that of every record, or nil.
	Key []byte
	// Durable Streams needs the stream's ContentType. Unless that is JSON it keeps no
	// bounds between bodies, so each is followed by Terminator.
	ContentType, Terminator string
}

// Producer numbers a batch, so that it is stored once however often it is sent.
// No two batches may have the same one. The zero Producer numbers nothing.
type Producer struct {
	ID  string
	Seq int64
}

// Append returns once the batch is durable.
func (c *Client) Append(ctx context.Context, target Target, b Batch, producer Producer) error {
	request := call{method: http.MethodPost, target: target, header: http.Header{}}
	switch {
	case c.config.Durable && b.Key != nil:
		return c.onlyPico("keys")
	case c.config.Durable:
		// In the array, a body such as 1,2 would pass for two.
		if isJSON(b.ContentType) && slices.ContainsFunc(b.Bodies, func(body []byte) bool { return !json.Valid(body) }) {
			return &Refusal{Status: http.StatusBadRequest, Message: "the stream is of JSON, and a record is not"}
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
	if refusal, ok := errors.AsType[*Refusal](err); ok && refusal.Code == "sequence_too_old" {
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
	size, keyLength := headBytes, uint32(noKey)
	for _, body := range b.Bodies {
		size += framingBytes + len(b.Key) + len(body)
	}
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
