package wal

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/vfs"
)

func sampleFrame() (*Entry, []byte) {
	e := &Entry{Number: 3, Time: 1234, Runs: []*Run{
		{Run: object.Run{Stream: 1, Start: 2, End: 5, MaxTimestamp: -1, Length: 5}, Batches: [][]byte{[]byte("hello")}, Changes: []byte{}},
		{Run: object.Run{Stream: 9, Start: 7, End: 7}, Batches: [][]byte{{}}, Changes: []byte{1}},
	}}
	return e, slices.Concat(encode(ID{1}, e, layOut(e, 0), 2)...)
}

func TestAFrameDecodesToItsEntry(t *testing.T) {
	want, frame := sampleFrame()
	if first := want.Runs[0]; string(frame[first.Position:][:first.Length]) != "hello" {
		t.Fatalf("the run is not at position %d", first.Position)
	}
	for _, run := range want.Runs {
		run.Position = 0
	}
	got, err := decode(ID{1}, 3, frame)
	if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(Entry{})); err != nil || diff != "" {
		t.Fatalf("%v\n%s", err, diff)
	}
}

func TestOnlyTheWholeFrameOfThisEntryOfThisLogDecodes(t *testing.T) {
	_, frame := sampleFrame()
	wantDamaged := func(id ID, number int64, data []byte) {
		t.Helper()
		if _, err := decode(id, number, data); !errors.Is(err, object.ErrDamaged) {
			t.Fatalf("log %s, entry %d, % x: got %v", id, number, data, err)
		}
	}
	wantDamaged(ID{2}, 3, frame)
	wantDamaged(ID{1}, 4, frame)
	for i := range frame {
		flipped := slices.Clone(frame)
		flipped[i] ^= 1
		wantDamaged(ID{1}, 3, flipped)
		wantDamaged(ID{1}, 3, frame[:i])
	}
}

func FuzzSegment(f *testing.F) {
	_, frame := sampleFrame()
	_, staged, _ := sampleStagedFrame()
	f.Add(frame, frame)
	f.Add(staged, frame)
	f.Fuzz(func(t *testing.T, first, second []byte) {
		file := slices.Concat(resealed(first), make([]byte, vfs.Padded(int64(len(first)))-int64(len(first))), resealed(second))
		if !HasFrames(file) {
			return
		}
		for e, err := range Frames(file) {
			if err != nil {
				if !errors.Is(err, object.ErrDamaged) && !errors.Is(err, errors.ErrUnsupported) {
					t.Fatalf("got %v", err)
				}
				return
			}
			if !e.hasStaged() && bytes.Contains(file, be.AppendUint32([]byte(magic), stagedVersion)) {
				continue // no log writes a frame of that version without staged batches
			}
			for _, run := range e.Runs {
				if len(run.Staged) == 0 && !slices.Equal(file[run.Position:][:run.Length], run.Batches[0]) {
					t.Fatalf("a run of stream %d is not at position %d", run.Stream, run.Position)
				}
			}
		}
	})
}

// resealed puts a frame's size and its own checksums right, or nearly every input would stop at them.
func resealed(frame []byte) []byte {
	if frame = slices.Clone(frame); len(frame) < headerSize {
		return frame
	}
	be.PutUint64(frame[48:], uint64(len(frame)))
	be.PutUint32(frame[60:], object.Checksum(frame[headerSize:min(headerSize+int(be.Uint32(frame[56:])), len(frame))]))
	be.PutUint32(frame[64:], object.Checksum(frame[:64]))
	return frame
}
