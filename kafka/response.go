package kafka

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxPooledResponseBytes keeps a rare, large response from staying in memory.
const maxPooledResponseBytes = 256 << 10

var errUnencodable = errors.New("a field is too long for the response's version")

var responsePool = sync.Pool{New: func() any { return new([]byte) }}

// send writes the response to a call.
func (c *conn) send(answered *call, response kmsg.Response) error {
	h := answered.header
	if token, ok := response.(bareToken); ok {
		return c.transmit(answered, net.Buffers{appendInt32(nil, int32(len(token.SASLAuthBytes))), token.SASLAuthBytes}, len(token.SASLAuthBytes))
	}
	scratch := responsePool.Get().(*[]byte)
	defer responsePool.Put(scratch)

	response.SetVersion(h.version)
	encoded := slices.Grow((*scratch)[:0], c.response.bytes)
	encoded = appendInt32(append(encoded, 0, 0, 0, 0), h.correlationID)
	// A client reads ApiVersions before it knows which headers the server can write.
	if response.IsFlexible() && h.key != kmsg.ApiVersions {
		encoded = append(encoded, noTags)
	}
	var pieces net.Buffers
	if fetched, ok := response.(*fetchResponse); ok {
		encoded, pieces = fetched.splice(encoded)
	} else {
		encoded = response.AppendTo(encoded)
		pieces = net.Buffers{encoded}
	}
	if cap(encoded) <= maxPooledResponseBytes {
		*scratch = encoded
	}

	size := totalBytes(pieces) - sizeBytes
	if encoded == nil || size > math.MaxInt32 {
		return fmt.Errorf("answer %s v%d: %w", h.key.Name(), h.version, errUnencodable)
	}
	binary.BigEndian.PutUint32(pieces[0], uint32(size))
	return c.transmit(answered, pieces, size)
}

// transmit gives a client as long to read a frame as to send one.
func (c *conn) transmit(answered *call, pieces net.Buffers, size int) error {
	began := time.Now()
	if c.socket == c.wire {
		if err := c.socket.SetWriteDeadline(began.Add(slowTime)); err != nil {
			return err
		}
		if _, err := pieces.WriteTo(c.socket); !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
	return (&unsent{conn: c, call: answered, size: size, pieces: pieces}).transmit(began)
}

func totalBytes(pieces [][]byte) (total int) {
	for _, piece := range pieces {
		total += len(piece)
	}
	return total
}

// noTags ends a structure of a flexible version.
const noTags = 0

func appendInt16(dst []byte, v int16) []byte { return binary.BigEndian.AppendUint16(dst, uint16(v)) }

func appendInt32(dst []byte, v int32) []byte { return binary.BigEndian.AppendUint32(dst, uint32(v)) }

func appendInt64(dst []byte, v int64) []byte { return binary.BigEndian.AppendUint64(dst, uint64(v)) }
