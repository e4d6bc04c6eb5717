package batch

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"io"
	"slices"
	"testing"

	"github.com/golang/snappy"
	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/internal/checktest"
)

func streamed(data []byte, open func(io.Writer) io.WriteCloser) []byte {
	var buffer bytes.Buffer
	writer := open(&buffer)
	checktest.Must(writer.Write(data))
	checktest.Must(0, writer.Close())
	return buffer.Bytes()
}

func gzipMember(data []byte) []byte {
	return streamed(data, func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) })
}

func lz4Stream(data []byte, options ...lz4.Option) []byte {
	return streamed(data, func(w io.Writer) io.WriteCloser {
		writer := lz4.NewWriter(w)
		return checktest.Must(writer, writer.Apply(options...))
	})
}

// lz4Descriptor replaces what stands between a frame's magic number and its first block.
func lz4Descriptor(frame []byte, descriptor ...byte) []byte {
	return slices.Concat(frame[:4], descriptor, []byte{byte(xxhash32(descriptor) >> 8)}, frame[7:])
}

func lz4OneBlock(block ...byte) []byte {
	return slices.Concat(binary.LittleEndian.AppendUint32([]byte(lz4Header), uint32(len(block))), block, make([]byte, 4))
}

// zstdStream has no content size, like what Java's producer writes.
func zstdStream(data []byte, windowLog byte) []byte {
	frame := streamed(data[1:], func(w io.Writer) io.WriteCloser {
		writer := checktest.Must(zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20)))
		checktest.Must(writer.Write(data[:1]))
		return checktest.Must(writer, writer.Flush()) // so that the header goes before the size is known
	})
	if frame[4] != 0 {
		panic("the frame has more in its header than a window")
	}
	return changed(frame, 5, (windowLog-10)<<3)
}

func xerial(blocks ...[]byte) []byte {
	framing := []byte{0x82, 'S', 'N', 'A', 'P', 'P', 'Y', 0, 0, 0, 0, 1, 0, 0, 0, 1}
	for _, block := range blocks {
		framing = append(binary.BigEndian.AppendUint32(framing, uint32(len(block))), block...)
	}
	return framing
}

type stream struct {
	name    string
	codec   Codec
	payload []byte
}

// producerStreams is plain in every form that some producer sends.
func producerStreams(plain []byte) []stream {
	head, tail := plain[:len(plain)/3], plain[len(plain)/3:]
	chunks := xerial(snappy.Encode(nil, head), snappy.Encode(nil, tail))
	return []stream{
		{"gzip", Gzip, gzipMember(plain)},
		{"bare snappy", Snappy, snappy.Encode(nil, plain)},
		{"xerial snappy", Snappy, chunks},
		{"xerial snappy with little-endian versions", Snappy, slices.Concat(chunks[:8], []byte{1, 0, 0, 0, 1, 0, 0, 0}, chunks[16:])},
		{"lz4 in 64 KiB blocks", LZ4, lz4Stream(plain, lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false))},
		{"lz4 in 4 MiB blocks with a checksum", LZ4, lz4Stream(plain, lz4.BlockSizeOption(lz4.Block4Mb), lz4.ChecksumOption(true))},
		{"lz4 with block checksums and a size", LZ4, lz4Stream(plain, lz4.BlockChecksumOption(true), lz4.SizeOption(uint64(len(plain))))},
		{"zstd with a size", Zstd, checktest.Must(zstd.NewWriter(nil)).EncodeAll(plain, nil)},
		{"zstd with no size", Zstd, zstdStream(plain, 21)},
		{"zstd with the window of level 22", Zstd, zstdStream(plain, 27)},
		{"zstd in two frames", Zstd, slices.Concat(zstdStream(head, 21), franzCompress(Zstd, tail))},
	}
}

// The sizes are below, above and far above a new decoder's buffer, the last in a large slot.
func TestEveryProducersStreamIsReadUpToTheLimit(t *testing.T) {
	if testing.Short() {
		t.Skip("the batches are large")
	}
	for _, count := range []int{1, 2000, 20_000} {
		records := jsonRecords(count)
		plain := franzRecords(records)
		for _, s := range producerStreams(plain) {
			data := encode(wireOf(records, s.codec, s.payload))
			b, decodedBytes, err := validate(data, len(plain))
			if err != nil || decodedBytes != len(plain) {
				t.Fatalf("%s: got %d, %v; want %d", s.name, decodedBytes, err, len(plain))
			}
			if !bytes.Equal(Build(collect(t, b), Options{})[HeaderSize:], plain) {
				t.Errorf("%s of %d bytes: the records differ", s.name, len(plain))
			}
			for _, limit := range []int{len(plain) - 1, len(plain) / 2, 0} {
				if _, spent, err := validate(data, limit); kind(err) != ErrTooLarge || spent != limit { //nolint:errorlint // Exactly this kind.
					t.Errorf("%s of %d bytes with limit %d: got %d, %v", s.name, len(plain), limit, spent, err)
				}
			}
		}
	}
}

func streamRefusals() []refusal {
	records := jsonRecords(400)
	plain := franzRecords(records)
	bad := func(name string, codec Codec, payload []byte, says string) refusal {
		return refusal{name, encode(wireOf(records, codec, payload)), ErrCompression, says}
	}
	frame := lz4Stream(plain, lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false))
	block := snappy.Encode(nil, plain)
	refusals := []refusal{
		bad("gzip checksum", Gzip, flipped(gzipMember(plain), -5), "checksum"),
		bad("gzip in two members", Gzip, slices.Concat(gzipMember(plain[:100]), gzipMember(plain[100:])), "first gzip member"),
		bad("S2 block", Snappy, s2.EncodeBest(nil, plain), "corrupt"),
		bad("S2 block in xerial", Snappy, xerial(s2.EncodeBest(nil, plain)), "corrupt"),
		bad("snappy's own framing", Snappy, streamed(plain, func(w io.Writer) io.WriteCloser { return snappy.NewBufferedWriter(w) }), "corrupt"),
		bad("snappy size of six bytes", Snappy, slices.Concat(block[:2], []byte{block[2] | 0x80, 0x80, 0x80, 0}, block[3:]), "size"),
		bad("xerial block of no bytes", Snappy, xerial(nil, block), "size"),
		bad("lz4 legacy frame", LZ4, lz4Stream(plain, lz4.LegacyOption(true)), "not a standard frame"),
		bad("lz4 skippable frame", LZ4, slices.Concat([]byte{0x50, 0x2a, 0x4d, 0x18, 0, 0, 0, 0}, frame), "not a standard frame"),
		bad("lz4 dependent blocks", LZ4, lz4Descriptor(frame, 0x40, 0x40), "depend"),
		bad("lz4 version 2", LZ4, lz4Descriptor(frame, 0xa0, 0x40), "unknown"),
		bad("lz4 dictionary", LZ4, lz4Descriptor(frame, 0x61, 0x40, 1, 0, 0, 0), "unknown"),
		bad("lz4 block size code 3", LZ4, lz4Descriptor(frame, 0x60, 0x30), "unknown"),
		bad("lz4 header checksum", LZ4, flipped(frame, 6), "header checksum"),
		bad("lz4 content size", LZ4, lz4Descriptor(frame, 0x68, 0x40, 1, 0, 0, 0, 0, 0, 0, 0), "content size"),
		bad("lz4 content checksum", LZ4, flipped(lz4Stream(plain, lz4.ChecksumOption(true)), -1), "wrong checksum"),
		bad("lz4 block checksum", LZ4, flipped(lz4Stream(plain, lz4.ChecksumOption(false), lz4.BlockChecksumOption(true)), -5), "wrong checksum"),
		bad("lz4 block past the frame's size", LZ4, lz4Descriptor(lz4Stream(plain, lz4.ChecksumOption(false)), 0x60, 0x40), "block"),
		bad("lz4 two frames", LZ4, slices.Concat(lz4Stream(plain[:100]), lz4Stream(plain[100:])), "follow the frame"),
		bad("lz4 empty block", LZ4, slices.Concat(frame[:7], []byte{0, 0, 0, 0x80}, frame[7:]), "empty"),
		bad("lz4 block that ends in a match", LZ4, lz4OneBlock(0x14, 'a', 1, 0), "malformed block"),
		bad("lz4 block that ends in four literals", LZ4, lz4OneBlock(0x14, 'a', 1, 0, 0x40, 'a', 'b', 'c', 'd'), "malformed block"),
		bad("lz4 match near the end of a full block", LZ4, lz4OneBlock(slices.Concat([]byte{0x1f, 'a', 1, 0},
			bytes.Repeat([]byte{255}, 256), []byte{227, 0x00, 1, 0, 0x50, 'a', 'b', 'c', 'd', 'e'})...), "malformed block"),
		bad("lz4 match before the block", LZ4, lz4OneBlock(0x14, 'a', 2, 0, 0x50, 'a', 'b', 'c', 'd', 'e'), "invalid source"),
		bad("zstd window of 256 MiB", Zstd, zstdStream(plain, 28), "window"),
		bad("zstd checksum", Zstd, flipped(checktest.Must(zstd.NewWriter(nil)).EncodeAll(plain, nil), -1), "CRC"),
	}
	for _, s := range producerStreams(plain) {
		refusals = append(refusals,
			bad(s.name+" cut short", s.codec, s.payload[:len(s.payload)-1], s.codec.String()),
			bad(s.name+" and a byte", s.codec, slices.Concat(s.payload, []byte{0}), s.codec.String()))
	}
	for _, codec := range compressingCodecs() {
		refusals = append(refusals, bad(codec.String()+" not compressed", codec, plain, codec.String()))
	}
	return refusals
}

func TestValidateRefusesStreamsThatConsumersCannotRead(t *testing.T) {
	for _, r := range streamRefusals() {
		t.Run(r.name, r.check)
	}
}

func TestBuildWritesTheFramingThatJavaDoes(t *testing.T) {
	records := jsonRecords(1000)
	for codec, want := range map[Codec][]byte{
		Snappy: xerial(),
		LZ4:    lz4Stream(nil, lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false))[:7],
	} {
		if diff := cmp.Diff(want, []byte(Build(records, Options{Codec: codec})[HeaderSize:][:len(want)])); diff != "" {
			t.Errorf("%s (-want +got):\n%s", codec, diff)
		}
	}
}

func TestXXHash32AgreesWithTheLZ4Library(t *testing.T) {
	data := jsonRecords(1)[0].Value
	for size := range 70 {
		frame := lz4Stream(data[:size], lz4.ChecksumOption(true))
		if got, want := xxhash32(data[:size]), binary.LittleEndian.Uint32(frame[len(frame)-4:]); got != want {
			t.Errorf("%d bytes: got %08x, want %08x", size, got, want)
		}
	}
}

// FuzzCodecs holds Pico's readers of each framing to franz-go's.
func FuzzCodecs(f *testing.F) {
	for _, s := range producerStreams(franzRecords(jsonRecords(2))) {
		f.Add(byte(s.codec-1), s.payload)
	}
	reference := kgo.DefaultDecompressor()
	f.Fuzz(func(t *testing.T, choice byte, payload []byte) {
		const limit = 1 << 20
		codec := compressingCodecs()[choice%4]
		d, err := decompress(encode(wireOf(jsonRecords(1), codec, payload)), limit)
		defer d.release()
		if d.spent > limit || d.capacity() > ordinarySize {
			t.Fatalf("%d bytes decoded, in a buffer of %d", d.spent, d.capacity())
		}
		if err != nil || len(d.output) == 0 { // no batch is accepted with no records
			return
		}
		if want, err := reference.Decompress(payload, kgo.CompressionCodecType(codec)); err != nil || !bytes.Equal(d.output, want) {
			t.Fatalf("%s gave %q, and franz-go %q, %v", codec, d.output, want, err)
		}
	})
}
