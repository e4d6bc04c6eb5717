package batch

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// MaxDecodedSize is the most that one batch may decompress to.
const MaxDecodedSize = 64 << 20

// A batch is decompressed whole, into one buffer. Three rules bound the memory
// that this takes, whatever clients send:
//
//   - A buffer grows only for output that exists, or that the input is long enough to produce. It never grows for a
//     size that the input merely claims.
//   - Each decoder holds one of a few slots. Decoding never blocks, so many more slots than processors would not help.
//   - An ordinary slot allows ordinarySize bytes. A batch that needs more releases it and starts again in one of two
//     large slots, so decompression bombs queue behind each other and do not delay ordinary batches. Large buffers are
//     not reused.
const (
	ordinarySize   = 4 << 20
	smallestBuffer = 256 << 10
)

// slots is a counting semaphore. The slots are global, because they protect the memory of the whole process.
type slots chan struct{}

var (
	ordinarySlots = make(slots, 2*runtime.GOMAXPROCS(0))
	largeSlots    = make(slots, 2)
	decoders      = sync.Pool{New: func() any { return new(decoder) }}
)

// errOverLimit means that a codec's output would exceed decoder.limit.
var errOverLimit = errors.New("over the limit")

// decoder holds the buffer and codec state that are reused from one batch to the next.
type decoder struct {
	output []byte
	limit  int   // on len(output)
	spent  int   // the part of limit that the last batch used
	slot   slots // the semaphore that this decoder has acquired

	input    bytes.Reader
	overflow [1]byte // shows whether a stream ends exactly at the limit
	gzip     gzip.Reader
	zstd     *zstd.Decoder
}

// decompress decodes b's records into the output of the decoder that it returns.
// The caller must release the decoder, even after an error.
func decompress(b Batch, limit int) (*decoder, error) {
	d := acquire(ordinarySlots)
	err := d.decode(b, min(limit, ordinarySize))
	if limit > ordinarySize && errors.Is(err, errOverLimit) {
		d.release()
		d = acquire(largeSlots)
		err = d.decode(b, limit)
	}
	d.spent = min(len(d.output), limit)
	switch {
	case err == nil:
		return d, nil
	case errors.Is(err, errOverLimit):
		d.spent = limit
		return d, fmt.Errorf("%w: its %s records decompress to more than %d bytes", ErrTooLarge, b.Codec(), limit)
	default:
		return d, fmt.Errorf("%w %s: %w", ErrCompression, b.Codec(), err)
	}
}

func acquire(slot slots) *decoder {
	slot <- struct{}{}
	d, _ := decoders.Get().(*decoder)
	d.slot = slot
	return d
}

func (d *decoder) release() {
	if !d.reusable() {
		d.output = nil
	}
	slot := d.slot
	decoders.Put(d)
	<-slot
}

func (d *decoder) reusable() bool { return d.capacity() <= ordinarySize }

// keep returns the output in memory that outlives release.
func (d *decoder) keep() []byte {
	if d.reusable() {
		return bytes.Clone(d.output)
	}
	return d.output
}

func (d *decoder) decode(b Batch, limit int) error {
	d.output, d.limit = d.output[:0], limit
	switch input := b[HeaderSize:]; b.Codec() {
	case Gzip:
		return d.decodeGzip(input)
	case Snappy:
		return d.decodeSnappy(input)
	case LZ4:
		return d.decodeLZ4(input)
	case Zstd:
		return d.decodeZstd(input)
	default:
		return errors.ErrUnsupported
	}
}

func (d *decoder) capacity() int { return max(cap(d.output)-zstdSlack, 0) }

// room returns the unused part of the buffer, up to the limit.
func (d *decoder) room() []byte { return d.output[len(d.output):min(d.capacity(), d.limit)] }

// reserve grows the buffer until room returns at least size bytes.
func (d *decoder) reserve(size int) error {
	if size > d.limit-len(d.output) {
		return errOverLimit
	}
	if need := len(d.output) + size; need > d.capacity() {
		// Powers of two, so that a buffer reaches ordinarySize without passing it.
		capacity := smallestBuffer
		for capacity < need {
			capacity *= 2
		}
		d.output = append(make([]byte, 0, capacity+zstdSlack), d.output...)
	}
	return nil
}

// advance adds to the output the first size bytes of room.
func (d *decoder) advance(size int) { d.output = d.output[:len(d.output)+size] }
