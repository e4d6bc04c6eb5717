package object

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

var sampleRuns = []Run{
	{Stream: 1, Start: 0, End: 5, MaxTimestamp: -1, AppendTime: 9, Position: 40, Length: 10, Checksum: 3},
	{Stream: 4, Start: 7, End: 9, Position: 20, Length: 10},
	{Stream: 4, Start: 9, End: 1 << 40, Position: 0, Length: 10},
	{Stream: 5, Start: 0, End: 1, Position: 50, Length: 50},
}

func TestIndexFindsAStreamsRuns(t *testing.T) {
	whole := append(make([]byte, 100), Trailer(sampleRuns, 100)...)
	for _, tail := range [][]byte{whole, whole[100:]} {
		index, err := ReadIndex(tail, int64(len(whole)))
		if err != nil {
			t.Fatal(err)
		}
		for _, c := range []struct {
			stream, from int64
			want         []Run
		}{{1, 0, sampleRuns[:1]}, {1, 5, nil}, {2, 0, nil}, {4, 8, sampleRuns[1:3]}, {4, 9, sampleRuns[2:3]}, {6, 0, nil}} {
			if got := slices.Collect(index.Runs(c.stream, c.from)); !slices.Equal(got, c.want) {
				t.Errorf("stream %d from %d: got %v, want %v", c.stream, c.from, got, c.want)
			}
		}
	}
}

func TestEveryDamagedOrMissingByteOfATrailerIsNoticed(t *testing.T) {
	trailer := Trailer(sampleRuns, 0)
	size := int64(len(trailer))
	for i := range trailer {
		flipped := slices.Clone(trailer)
		flipped[i] ^= 0x80
		for _, tail := range [][]byte{flipped, trailer[:i], trailer[i+1:]} {
			if _, err := ReadIndex(tail, size); !errors.Is(err, ErrDamaged) {
				t.Fatalf("byte %d, %d of %d bytes: got %v", i, len(tail), size, err)
			}
		}
	}
}

func TestAnUnknownSectionIsSkippedUnlessItMustBeUnderstood(t *testing.T) {
	index := section{sectionIndex, mustUnderstand, encodeIndex(sampleRuns)}
	optional := encodeTrailer(0, section{77, 0, []byte("later")}, index)
	if got, err := ReadIndex(optional, int64(len(optional))); err != nil || !slices.Equal(got, index.data) {
		t.Fatalf("got %v", err)
	}
	required := encodeTrailer(0, index, section{77, mustUnderstand, nil})
	if _, err := ReadIndex(required, int64(len(required))); !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "type 77") {
		t.Fatalf("got %v", err)
	}
}

func TestChecksumsJoin(t *testing.T) {
	if got := Checksum([]byte("1234"), []byte("56789")); got != 0xe3069283 {
		t.Fatalf("CRC-32C's check value is %#x", got)
	}
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	for range 200 {
		data := make([]byte, random.IntN(1<<random.IntN(19)))
		_, _ = source.Read(data)
		cut := random.IntN(len(data) + 1)
		if got := joinChecksums(Checksum(data[:cut]), Checksum(data[cut:]), int64(len(data)-cut)); got != Checksum(data) {
			t.Fatalf("%d bytes cut at %d: got %#x, want %#x", len(data), cut, got, Checksum(data))
		}
	}
}

func FuzzTrailer(f *testing.F) {
	index := section{sectionIndex, mustUnderstand, encodeIndex(sampleRuns)}
	f.Add(Trailer(sampleRuns, 100), int64(100))
	f.Add(encodeTrailer(0, section{77, 0, []byte("later")}, index), int64(0))
	f.Fuzz(func(t *testing.T, tail []byte, position int64) {
		tail = slices.Clone(tail)
		reseal(tail, position)
		_ = TrailerSize(tail)
		index, err := ReadIndex(tail, position+int64(len(tail)))
		if err != nil {
			if !errors.Is(err, ErrDamaged) && !errors.Is(err, errors.ErrUnsupported) {
				t.Fatalf("got %v", err)
			}
			return
		}
		runs := slices.Collect(index.All())
		if !slices.Equal(encodeIndex(runs), index) {
			t.Fatalf("the runs %v are not the whole index", runs)
		}
		for _, run := range runs {
			index.NextStream(run.Stream)
			for found := range index.Runs(run.Stream, run.Start) {
				if found.Stream != run.Stream {
					t.Fatalf("stream %d was given %v", run.Stream, found)
				}
			}
		}
	})
}

// reseal puts a trailer's checksums right, or nearly every input would stop at them.
func reseal(tail []byte, position int64) {
	footerAt := len(tail) - footerSize
	if footerAt < 0 || int(be.Uint32(tail[footerAt:])) > footerAt/rowSize {
		return
	}
	tableAt := footerAt - rowSize*int(be.Uint32(tail[footerAt:]))
	for row := tail[tableAt:footerAt]; len(row) > 0; row = row[rowSize:] {
		if at, length := be.Uint64(row[8:])-uint64(position), be.Uint64(row[16:]); at <= uint64(tableAt) && length <= uint64(tableAt)-at {
			be.PutUint32(row[4:], Checksum(tail[at:at+length]))
		}
	}
	be.PutUint32(tail[footerAt+12:], Checksum(tail[tableAt:footerAt+12]))
}
