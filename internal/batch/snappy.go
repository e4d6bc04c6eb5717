package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/golang/snappy"
)

// Java's clients wrap snappy blocks in the framing of the xerial library: a
// magic string, a version, the oldest compatible version, and then each block
// after its length. Other clients send one bare block.
const (
	xerialMagic     = "\x82SNAPPY\x00"
	xerialHeader    = xerialMagic + "\x00\x00\x00\x01" + "\x00\x00\x00\x01"
	xerialBlockSize = 32 << 10

	// A block expands at most this much: three bytes can encode 64.
	snappyMaxExpansion = 22
)

func (d *decoder) decodeSnappy(input []byte) error {
	if len(input) < len(xerialHeader) || !bytes.HasPrefix(input, []byte(xerialMagic)) {
		return d.decodeSnappyBlock(input)
	}
	for input = input[len(xerialHeader):]; len(input) > 0; {
		if len(input) < 4 || int64(binary.BigEndian.Uint32(input)) > int64(len(input)-4) {
			return errors.New("xerial block is cut short")
		}
		end := 4 + int(binary.BigEndian.Uint32(input))
		if err := d.decodeSnappyBlock(input[4:end]); err != nil {
			return err
		}
		input = input[end:]
	}
	return nil
}

// decodeSnappyBlock uses golang/snappy because klauspost's decoder also takes S2
// blocks, which consumers cannot read.
func (d *decoder) decodeSnappyBlock(block []byte) error {
	size, width := binary.Uvarint(block)
	if width <= 0 || width > binary.MaxVarintLen32 || size > uint64(len(block))*snappyMaxExpansion {
		return errors.New("block claims an impossible size")
	}
	if err := d.reserve(int(min(size, MaxDecodedSize+1))); err != nil {
		return err
	}
	decoded, err := snappy.Decode(d.room(), block)
	d.advance(len(decoded))
	return err
}

func appendSnappy(output, input []byte) []byte {
	output = append(output, xerialHeader...)
	for chunk := range slices.Chunk(input, xerialBlockSize) {
		output = slices.Grow(output, 4+snappy.MaxEncodedLen(len(chunk)))
		size := len(snappy.Encode(output[len(output)+4:cap(output)], chunk))
		output = binary.BigEndian.AppendUint32(output, uint32(size))
		output = output[:len(output)+size]
	}
	return output
}
