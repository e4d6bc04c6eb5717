package repair

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/internal/checkpoint"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/vfs"
	"github.com/pico/pico/internal/batch"
)

var addGolden = flag.Bool("add-golden", false, "write the golden files that do not exist yet")

const goldenTime = 1767225600000

// goldenEntries are two: records of streams 7 and 9, and then more of 7, which closes.
func goldenEntries() []*wal.Entry {
	run := func(stream, offset int64, change state.Change, o batch.Options, records ...batch.Record) *wal.Run {
		b := batch.Build(records, o)
		b.SetBaseOffset(offset)
		b.SetLeaderEpoch(3)
		return &wal.Run{Batches: [][]byte{b}, Changes: change.Encode(), Run: object.Run{
			Stream: stream, Start: offset, End: b.NextOffset(), MaxTimestamp: b.MaxTimestamp(), Length: int64(len(b)),
		}}
	}
	return []*wal.Entry{
		{Number: 1, Time: goldenTime, Runs: []*wal.Run{
			run(9, 40, state.Change{}, batch.Options{}, batch.Record{Timestamp: 5, Key: []byte("gone")}),
			run(7, 0, state.Change{}, batch.Options{Producer: &batch.Producer{ID: 1 << 48}},
				batch.Record{Timestamp: 1, Value: []byte("one")}, batch.Record{Timestamp: 2, Key: []byte("k"), Value: []byte("two")}),
		}},
		{Number: 2, Time: goldenTime + 1, Runs: []*wal.Run{
			run(7, 2, state.Change{Close: true, Order: "z", Writer: "w", WriterAppend: state.WriterAppend{Epoch: 1, Offset: 2, Next: 3}}, batch.Options{},
				batch.Record{Timestamp: 3, Value: []byte("three"), Headers: []batch.Header{{Key: "h", Value: []byte("v")}}}),
		}},
	}
}

// lastPut is a store that keeps only that.
type lastPut struct {
	wal.Store
	data []byte
}

func (s *lastPut) Put(_ context.Context, _ string, parts [][]byte) error {
	s.data = slices.Concat(parts...)
	return nil
}

// writeGolden makes each kind of file from the same entries.
func writeGolden(t *testing.T) map[string][]byte {
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	id, folder, store, entries := wal.ID([]byte("0123456789abcdef")), t.TempDir(), &lastPut{}, goldenEntries()
	must(vfs.Dir(folder).MkdirAll(id.Prefix()[:len(id.Prefix())-1]))
	segments, err := wal.NewSegments(id, vfs.Dir(folder), func(int64) error { return nil })
	must(err)
	defer segments.Close()
	for _, e := range entries {
		must(segments.Begin(e)(t.Context()))
		must(segments.Confirm(t.Context(), e.Number))
	}
	segment, err := os.ReadFile(filepath.Join(folder, segments.Cut().Keys[0]))
	must(err)
	must(wal.NewObjects(id, store, nil).Begin(goldenEntries()[0])(t.Context()))

	seven, err := checkpoint.NewUpdate(catalog.Stream{ID: 7}, &state.State{}, 1, []*wal.Run{entries[0].Runs[1], entries[1].Runs[0]}, false)
	must(err)
	nine, err := checkpoint.NewUpdate(catalog.Stream{ID: 9, End: 40}, &state.State{End: 40}, 1, entries[0].Runs[:1], false)
	must(err)
	d := checkpoint.Repack([]*checkpoint.Update{seven, nine})[0]
	d.Finish()
	return map[string][]byte{"segment": segment, "entry": store.data, "object": slices.Concat(d.Parts...), "state": seven.State}
}

func TestGoldenFilesAreReadAndReproduced(t *testing.T) {
	const one, two, three, gone = `7@0 1 "" "one" []`, `7@1 2 "k" "two" []`, `7@2 3 "" "three" [{"h" "v"}]`, `9@40 5 "gone" "" []`
	contents := map[string][]string{"segment": {gone, one, two, three}, "entry": {gone, one, two}, "object": {one, two, three, gone}}
	for name, written := range writeGolden(t) {
		path := filepath.Join("testdata", "format1", name)
		golden, err := os.ReadFile(path)
		if os.IsNotExist(err) && *addGolden {
			golden, err = written, os.WriteFile(path, written, 0o644)
		}
		if err != nil || !bytes.Equal(written, golden) {
			t.Fatalf("%s is not what is written now (%v)", path, err)
		}
		if name == "state" {
			s, err := state.Decode(3, golden)
			if _, repeat, _ := s.CheckWriter("w", 1, 0, 0); err != nil || !s.Closed || s.Order != "z" || !repeat {
				t.Errorf("the state is %+v, %v", s, err)
			}
			continue
		}
		var got []string
		for run, err := range Describe(golden) {
			if err != nil || run.Err != nil {
				t.Fatal(path, err, run.Err)
			}
			for r, err := range (core.Page{Batches: run.Batches}).Records(0) {
				if err != nil {
					t.Fatal(path, err)
				}
				got = append(got, fmt.Sprintf("%d@%d %d %q %q %q", run.Stream, r.Offset, r.Timestamp, r.Key, r.Value, r.Headers))
			}
		}
		if !slices.Equal(got, contents[name]) {
			t.Errorf("%s holds %q", path, got)
		}
	}
}
