package batch

import (
	"errors"
	"fmt"

	"github.com/klauspost/compress/zstd"
)

const (
	// The largest window that libzstd's streaming decoder, and so Java's
	// consumer, accepts. Level 22 asks for all of it, however short the input.
	zstdMaxWindow = 128 << 20

	// A frame expands at most this much: four bytes can encode 128 KiB.
	zstdMaxExpansion = 32 << 10

	// The library reports a block that does not fit in the buffer as corrupt. With one block of spare room, output
	// exceeds the limit, and is reported as too large, before that can happen.
	zstdSlack = 128<<10 + 64
)

// decodeZstd reads one frame, or several in a row. It does not stream, because a
// streaming decoder allocates whatever window the frame asks for. DecodeAll uses
// the output as its window, so a buffer that proves too short means starting
// again with a longer one.
func (d *decoder) decodeZstd(input []byte) (err error) {
	if d.zstd == nil {
		d.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1),
			zstd.WithDecoderMaxWindow(zstdMaxWindow), zstd.WithDecodeAllCapLimit(true))
		if err != nil {
			return err
		}
	}
	for size := 1; ; {
		if err := d.reserve(size); err != nil {
			return err
		}
		room := d.room()
		decoded, err := d.zstd.DecodeAll(input, room[:0:len(room)+zstdSlack])
		if len(decoded) <= len(room) && !errors.Is(err, zstd.ErrDecoderSizeExceeded) {
			d.output = append(d.output, decoded...) // copies nothing if it is in place
			return err
		}
		if len(room)/zstdMaxExpansion >= len(input) {
			return errors.New("frame claims an impossible size")
		}
		if len(room) == d.limit {
			return errOverLimit
		}
		size = min(4*len(room), d.limit)
	}
}

func (e *encoder) appendZstd(output, input []byte) []byte {
	if e.zstd == nil {
		var err error
		// The batch has a checksum of its own.
		e.zstd, err = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false),
			zstd.WithWindowSize(1<<20))
		if err != nil {
			panic(fmt.Sprintf("batch: zstd refuses constant options: %v", err))
		}
	}
	return e.zstd.EncodeAll(input, output)
}
