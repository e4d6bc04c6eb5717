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

// send writes the response to the request that had header h.
func (c *conn) send(h header, response kmsg.Response) error {
	if token, ok := response.(bareToken); ok {
		return c.transmit(net.Buffers{appendInt32(nil, int32(len(token.SASLAuthBytes))), token.SASLAuthBytes}, len(token.SASLAuthBytes))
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
	return c.transmit(pieces, size)
}

// transmit gives a client as long to read a frame as to send one.
func (c *conn) transmit(pieces net.Buffers, size int) error {
	if c.socket != c.wire {
		return c.transmitEncrypted(pieces, size)
	}
	for timeLeft := transferTime(size); ; timeLeft -= stallTime {
		if err := c.socket.SetWriteDeadline(time.Now().Add(stallTime)); err != nil {
			return err
		}
		n, err := pieces.WriteTo(c.socket)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if timeLeft <= stallTime || int(n) <= size/stallShare && c.inDemand() {
			return fmt.Errorf("the client is not reading its responses: %w", err)
		}
	}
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
