package batch

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"

	"github.com/pierrec/lz4/v4"
)

// This file parses the lz4 frame itself, and uses the library only for blocks. The library's frame reader accepts
// frames that Java cannot read, and allocates megabytes just because a header asks for them.
const (
	lz4Magic = 0x184d2204

	lz4Version         = 0x40 // flags
	lz4Independent     = 0x20
	lz4BlockChecksums  = 0x10
	lz4ContentSize     = 0x08
	lz4ContentChecksum = 0x04
	lz4OptionalFlags   = lz4BlockChecksums | lz4ContentSize | lz4ContentChecksum

	lz4Stored = 1 << 31 // in a block's length: the block is not compressed

	// What Build writes: independent blocks of 64 KiB, and no checksum but the header's.
	lz4Header    = "\x04\x22\x4d\x18\x60\x40\x82"
	lz4BlockSize = 64 << 10
)

var errLZ4Cut = errors.New("frame is cut short")

// lz4Frame is a frame's header.
type lz4Frame struct {
	flags        byte
	maxBlockSize int
	contentSize  uint64 // 0 if unknown
}

func parseLZ4Header(input []byte) (frame lz4Frame, rest []byte, err error) {
	if len(input) < len(lz4Header) || binary.LittleEndian.Uint32(input) != lz4Magic {
		return frame, nil, errors.New("not a standard frame")
	}
	frame.flags = input[4]
	if frame.flags&lz4Independent == 0 {
		return frame, nil, errors.New("blocks depend on each other")
	}
	sizeCode := input[5]
	if frame.flags&^lz4OptionalFlags != lz4Version|lz4Independent || sizeCode&^0x30 != 0x40 {
		return frame, nil, errors.New("frame has an unknown version, flag or block size")
	}
	frame.maxBlockSize = 1 << (8 + 2*(sizeCode>>4))
	end := 6
	if frame.flags&lz4ContentSize != 0 {
		end += 8
		if len(input) <= end {
			return frame, nil, errLZ4Cut
		}
		frame.contentSize = binary.LittleEndian.Uint64(input[6:])
	}
	if input[end] != byte(xxhash32(input[4:end])>>8) {
		return frame, nil, errors.New("wrong header checksum")
	}
	return frame, input[end+1:], nil
}

// decodeLZ4 reads exactly one frame: Java's consumer would ignore a second.
func (d *decoder) decodeLZ4(input []byte) error {
	frame, input, err := parseLZ4Header(input)
	if err != nil {
		return err
	}
	for {
		if len(input) < 4 {
			return errLZ4Cut
		}
		length := binary.LittleEndian.Uint32(input)
		input = input[4:]
		if length == 0 {
			return frame.checkEnd(input, d.output)
		}
		size := int(length &^ lz4Stored)
		if size == 0 || size > frame.maxBlockSize {
			return errors.New("block is empty or larger than the frame allows")
		}
		if size > len(input) {
			return errLZ4Cut
		}
		block := input[:size]
		if input, err = frame.cutChecksum(lz4BlockChecksums, input[size:], block); err != nil {
			return err
		}
		if length&lz4Stored == 0 {
			err = d.decodeLZ4Block(block, frame.maxBlockSize)
		} else if err = d.reserve(size); err == nil {
			d.output = append(d.output, block...)
		}
		if err != nil {
			return err
		}
	}
}

// checkEnd checks what follows the last block. Java's consumer skips the size and
// the checksum of the content, but librdkafka verifies both.
func (f lz4Frame) checkEnd(rest, content []byte) error {
	rest, err := f.cutChecksum(lz4ContentChecksum, rest, content)
	switch {
	case err != nil:
		return err
	case len(rest) > 0:
		return errors.New("bytes follow the frame")
	case f.contentSize != 0 && f.contentSize != uint64(len(content)):
		return errors.New("wrong content size")
	}
	return nil
}

// cutChecksum verifies and removes the checksum that starts input if flag is set.
func (f lz4Frame) cutChecksum(flag byte, input, covered []byte) (rest []byte, err error) {
	switch {
	case f.flags&flag == 0:
		return input, nil
	case len(input) < 4:
		return nil, errLZ4Cut
	case binary.LittleEndian.Uint32(input) != xxhash32(covered):
		return nil, errors.New("wrong checksum")
	}
	return input[4:], nil
}

func (d *decoder) decodeLZ4Block(block []byte, maxSize int) error {
	size, ok := measureLZ4Block(block, maxSize)
	if !ok {
		return errors.New("malformed block")
	}
	if err := d.reserve(size); err != nil {
		return err
	}
	size, err := lz4.UncompressBlock(block, d.room())
	d.advance(size)
	return err
}

// measureLZ4Block returns the size that block decodes to. It also checks the format's rules for the end of a block.
// The Go library ignores those rules, but liblz4, and so every consumer, enforces them.
func measureLZ4Block(block []byte, maxSize int) (size int, ok bool) {
	const (
		minMatch     = 4
		lastLiterals = 5  // a block with a match ends in at least this many literals
		matchMargin  = 12 // and no match starts this near the end of a full block
	)
	lastMatchAt := -1
	for at := 0; at < len(block) && size <= maxSize; {
		literals, match := int(block[at]>>4), int(block[at]&15)
		at++
		if literals == 15 {
			literals, at = extendLZ4Length(block, at)
		}
		at += literals
		size += literals
		if at == len(block) {
			endsWell := lastMatchAt < 0 || literals >= lastLiterals && lastMatchAt <= maxSize-matchMargin
			return size, endsWell && size > 0 && size <= maxSize
		}
		at += 2
		if match == 15 {
			match, at = extendLZ4Length(block, at)
		}
		lastMatchAt = size
		size += minMatch + match
	}
	return 0, false
}

// extendLZ4Length reads the rest of a length that did not fit in four bits.
func extendLZ4Length(block []byte, at int) (length, next int) {
	for length = 15; at < len(block) && block[at] == 255; at++ {
		length += 255
	}
	if at < len(block) {
		length += int(block[at])
	}
	return length, at + 1
}

func (e *encoder) appendLZ4(output, input []byte) []byte {
	if e.lz4 == nil {
		e.lz4 = new(lz4.Compressor)
	}
	output = append(output, lz4Header...)
	for chunk := range slices.Chunk(input, lz4BlockSize) {
		output = slices.Grow(output, 4+lz4.CompressBlockBound(len(chunk)))
		size, err := e.lz4.CompressBlock(chunk, output[len(output)+4:cap(output)])
		if err != nil || size == 0 || size >= len(chunk) {
			output = binary.LittleEndian.AppendUint32(output, uint32(len(chunk))|lz4Stored)
			output = append(output, chunk...)
			continue
		}
		output = binary.LittleEndian.AppendUint32(output, uint32(size))
		output = output[:len(output)+size]
	}
	return binary.LittleEndian.AppendUint32(output, 0)
}

const (
	xxPrime1 uint32 = 2654435761
	xxPrime2 uint32 = 2246822519
	xxPrime3 uint32 = 3266489917
	xxPrime4 uint32 = 668265263
	xxPrime5 uint32 = 374761393
)

// xxhash32 is XXH32 with seed 0, the checksum of lz4 frames, which the lz4
// library does not export.
func xxhash32(data []byte) uint32 {
	hash, size := xxPrime5, uint32(len(data))
	if len(data) >= 16 {
		a, b, c, d := xxPrime1, xxPrime2, uint32(0), uint32(0)
		a += xxPrime2
		d -= xxPrime1
		for ; len(data) >= 16; data = data[16:] {
			a = xxRound(a, binary.LittleEndian.Uint32(data[0:4]))
			b = xxRound(b, binary.LittleEndian.Uint32(data[4:8]))
			c = xxRound(c, binary.LittleEndian.Uint32(data[8:12]))
			d = xxRound(d, binary.LittleEndian.Uint32(data[12:16]))
		}
		hash = bits.RotateLeft32(a, 1) + bits.RotateLeft32(b, 7) + bits.RotateLeft32(c, 12) + bits.RotateLeft32(d, 18)
	}
	hash += size
	for ; len(data) >= 4; data = data[4:] {
		hash = bits.RotateLeft32(hash+binary.LittleEndian.Uint32(data)*xxPrime3, 17) * xxPrime4
	}
	for _, c := range data {
		hash = bits.RotateLeft32(hash+uint32(c)*xxPrime5, 11) * xxPrime1
	}
	hash = (hash ^ hash>>15) * xxPrime2
	hash = (hash ^ hash>>13) * xxPrime3
	return hash ^ hash>>16
}

func xxRound(lane, word uint32) uint32 { return bits.RotateLeft32(lane+word*xxPrime2, 13) * xxPrime1 }
