package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/pico/pico/internal/checktest"
)

// zeros is a batch of one record that decodes to exactly size bytes, a few MiB or more.
func zeros(codec Codec, size int) Batch {
	const overhead = 13
	return Build([]Record{{Value: make([]byte, size-overhead)}}, Options{Codec: codec})
}

func TestBombsStopAtMaxDecodedSize(t *testing.T) {
	if testing.Short() {
		t.Skip("the bombs are large")
	}
	for _, codec := range compressingCodecs() {
		if _, size, err := validate(zeros(codec, MaxDecodedSize), math.MaxInt); err != nil || size != MaxDecodedSize {
			t.Errorf("%s at the limit: got %d, %v", codec, size, err)
		}
		bomb := zeros(codec, MaxDecodedSize+1)
		if _, _, err := validate(bomb, math.MaxInt); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%s past the limit: got %v", codec, err)
		}
		if err := lastError(bomb); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%s past the limit: Records gave %v", codec, err)
		}
	}
}

func TestBuffersGrowOnlyForRealOutput(t *testing.T) {
	const claim = 60 << 20
	zstdMagic, oneByteBlock := []byte{0x28, 0xb5, 0x2f, 0xfd}, []byte{0x09, 0, 0, 'x'}
	snappyClaim := append(binary.AppendUvarint(nil, claim), 0, 'x')
	for _, s := range []stream{
		{"gzip trailer", Gzip, changed(gzipMember([]byte("x")), -1, 3)},
		{"snappy size", Snappy, snappyClaim},
		{"xerial size", Snappy, xerial(snappyClaim)},
		{"lz4 block and content size", LZ4, lz4Descriptor(lz4OneBlock(0x10, 'x'), 0x68, 0x70, 0, 0, 0, 3, 0, 0, 0, 0)},
		{"zstd content size", Zstd, slices.Concat(zstdMagic, binary.LittleEndian.AppendUint32([]byte{0xa0}, claim), oneByteBlock)},
		{"zstd window", Zstd, slices.Concat(zstdMagic, []byte{0, 17 << 3}, oneByteBlock)},
	} {
		data := encode(wireOf(jsonRecords(1), s.codec, s.payload))
		var d decoder
		_ = d.decode(data, MaxDecodedSize)
		if d.capacity() > 1<<20 {
			t.Errorf("%s: %d bytes made a buffer of %d", s.name, len(s.payload), d.capacity())
		}
		if _, _, err := validate(data, MaxDecodedSize); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: got %v", s.name, err)
		}
	}
}

func TestBuffersStopGrowingAtTheLimit(t *testing.T) {
	const limit = 1 << 20
	for _, codec := range compressingCodecs() {
		var d decoder
		if err := d.decode(zeros(codec, 8*limit), limit); !errors.Is(err, errOverLimit) || d.capacity() > limit {
			t.Errorf("%s: got %v and a buffer of %d", codec, err, d.capacity())
		}
	}
}

func TestOnlyOrdinaryBuffersAreKept(t *testing.T) {
	for size, wantKept := range map[int]bool{ordinarySize: true, ordinarySize + 1: false} {
		d := checktest.Must(decompress(zeros(Snappy, size), MaxDecodedSize))
		if large := len(largeSlots) == 1 && len(ordinarySlots) == 0; large == wantKept {
			t.Errorf("%d bytes: holds %d large and %d ordinary slots", size, len(largeSlots), len(ordinarySlots))
		}
		d.release()
		if kept := d.output != nil; kept != wantKept {
			t.Errorf("%d bytes: kept is %t", size, kept)
		}
	}
}

func TestLargeBatchesWaitWithoutHoldingUpOthers(t *testing.T) {
	large, small := zeros(Zstd, 2*ordinarySize), Build(jsonRecords(10), Options{Codec: Zstd})
	first, second := acquire(largeSlots), acquire(largeSlots)
	results := make(chan error, 2*cap(ordinarySlots))
	var callers sync.WaitGroup
	for range cap(results) {
		callers.Go(func() {
			_, _, err := validate(bytes.Clone(large), MaxDecodedSize)
			results <- err
		})
	}
	for range 100 {
		runtime.Gosched()
		if _, _, err := validate(small, MaxDecodedSize); err != nil {
			t.Error(err)
		}
	}
	if len(results) > 0 {
		t.Error("a large batch was decoded with no slot")
	}
	first.release()
	second.release()
	callers.Wait()
	for range cap(results) {
		if err := <-results; err != nil {
			t.Error(err)
		}
	}
}
