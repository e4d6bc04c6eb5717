package wal

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/internal/batch"
)

// stagedObjects is a store that can only be read.
type stagedObjects struct {
	Store
	byKey map[string][]byte
}

func (s stagedObjects) Get(_ context.Context, key string, offset, length int64) ([]byte, error) {
	data, found := s.byKey[key]
	switch {
	case !found:
		return nil, fs.ErrNotExist
	case offset+length > int64(len(data)):
		return nil, io.ErrUnexpectedEOF
	}
	return slices.Clone(data[offset:][:length]), nil
}

// sampleStagedFrame is entry 3 of log 1. It has a run in which the lanes alternate, a staged run and an inline run.
func sampleStagedFrame() (*Entry, []byte, stagedObjects) {
	e, store := &Entry{Number: 3, Time: 1234}, stagedObjects{byKey: map[string][]byte{}}
	for stream, objects := range [][]int64{{0, 2, 0, 0, 1, 2, 0}, {1}, {0}} { // 0 is inline
		run := &Run{Run: object.Run{Stream: int64(stream), Start: 10, End: 10}, Changes: []byte{byte(stream)}}
		for i, number := range objects {
			b := batch.Build([]batch.Record{{Value: []byte{byte(stream), byte(i)}}}, batch.Options{})
			if key := (ID{1}).StagedKey(number); number > 0 {
				run.Staged = append(run.Staged, StagedBatch{
					At: run.Length, Length: int64(len(b)), Object: number, Position: int64(len(store.byKey[key])), BaseOffset: run.End, LeaderEpoch: 4,
				})
				store.byKey[key] = append(store.byKey[key], b...)
			}
			b.SetBaseOffset(run.End)
			b.SetLeaderEpoch(4)
			run.Batches, run.Length, run.End = append(run.Batches, b), run.Length+int64(len(b)), run.End+1
		}
		e.Runs = append(e.Runs, run)
	}
	return e, slices.Concat(encode(ID{1}, e, layOut(e, 0), 2)...), store
}

func decodeAndLoad(id ID, frame []byte, store Store) (*Entry, error) {
	e, err := decode(id, 3, frame)
	if err == nil {
		_, err = loadEntries(context.Background(), id, store, []*Entry{e})
	}
	return e, err
}

func TestAFrameWithStagedBatchesDecodesAndLoadsToItsEntry(t *testing.T) {
	want, frame, store := sampleStagedFrame()
	if version := be.Uint32(frame[4:]); version != 2 || bytes.Contains(frame, want.Runs[1].Batches[0][batch.AssignedSize:]) {
		t.Fatalf("the frame is of version %d, or has a staged batch's bytes", version)
	}
	got, err := decodeAndLoad(ID{1}, frame, store)
	if err != nil {
		t.Fatal(err)
	}
	for _, run := range slices.Concat(want.Runs, got.Runs) {
		run.Position, run.Batches = 0, [][]byte{slices.Concat(run.Batches...)}
	}
	if diff := cmp.Diff(want.Runs, got.Runs); diff != "" {
		t.Fatal(diff)
	}
}

func TestDamageToAFrameOrItsStagedObjectsIsFound(t *testing.T) {
	_, frame, store := sampleStagedFrame()
	wantDamaged := func(what string, at int, frame []byte) {
		t.Helper()
		if _, err := decodeAndLoad(ID{1}, frame, store); !errors.Is(err, object.ErrDamaged) {
			t.Fatalf("%s at byte %d: got %v", what, at, err)
		}
	}
	for i := range frame {
		frame[i] ^= 1
		wantDamaged("the frame is flipped", i, frame)
		frame[i] ^= 1
		wantDamaged("the frame is cut", i, frame[:i])
	}
	key := ID{1}.StagedKey(2)
	data := store.byKey[key]
	for i := range data {
		at := i % (len(data) / 2) // the object has two batches of one size
		if overwritten := at < 8 || at >= 12 && at < batch.AssignedSize; !overwritten {
			data[i] ^= 1
			wantDamaged("the object is flipped", i, frame)
			data[i] ^= 1
		}
		store.byKey[key] = data[:i]
		wantDamaged("the object is cut", i, frame)
		store.byKey[key] = data
	}
	delete(store.byKey, key)
	store.byKey[ID{2}.StagedKey(2)] = data
	wantDamaged("only another log has the object", 0, frame)
}

// flakyObjects damages every second read of each key, starting with the first read if odd is set.
type flakyObjects struct {
	stagedObjects
	mu  sync.Mutex
	odd map[string]bool
}

func (s *flakyObjects) Get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	data, err := s.stagedObjects.Get(ctx, key, offset, length)
	if s.odd[key] {
		data[len(data)-1] ^= 1
	}
	s.odd[key] = !s.odd[key]
	return data, err
}

func TestARunLoadsIfEachOfItsObjectsIsDamagedInTransitOnce(t *testing.T) {
	_, frame, store := sampleStagedFrame()
	if _, err := decodeAndLoad(ID{1}, frame, &flakyObjects{stagedObjects: store, odd: map[string]bool{ID{1}.StagedKey(1): true}}); err != nil {
		t.Fatal(err)
	}
}

func FuzzStagedFrame(f *testing.F) {
	_, frame, store := sampleStagedFrame()
	f.Add(frame)
	f.Fuzz(func(t *testing.T, frame []byte) {
		e, err := decodeAndLoad(ID{1}, resealed(frame), store)
		if err != nil {
			if !errors.Is(err, object.ErrDamaged) && !errors.Is(err, errors.ErrUnsupported) {
				t.Fatalf("got %v", err)
			}
			return
		}
		for _, run := range e.Runs {
			if data := slices.Concat(run.Batches...); int64(len(data)) != run.Length || object.Checksum(data) != run.Checksum {
				t.Fatalf("a run of %d bytes has loaded as % x", run.Length, data)
			}
		}
	})
}
