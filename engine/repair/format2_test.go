package repair

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/internal/bundle"
	"github.com/pico/pico/engine/internal/lanes"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
)

// stage puts the runs' batches, without their offsets, in one staged object, and has the runs refer to it.
func stage(t *testing.T, runs []*wal.Run) (object []byte) {
	bubbletest.Run(t, func(t *testing.T) {
		l := lanes.New(1, lanes.Staging{Put: func(_ context.Context, _ int64, parts [][]byte) error {
			object = slices.Concat(parts...)
			return nil
		}})
		go l.Run(t.Context())
		var chosen []*lanes.Batch
		for _, run := range runs {
			sent := batch.Batch(slices.Clone(run.Batches[0]))
			sent.SetBaseOffset(0)
			sent.SetLeaderEpoch(-1)
			chosen = append(chosen, l.Choose(new(lanes.Sender), sent))
		}
		for i, run := range runs {
			checktest.NoError(t, chosen[i].Wait(t.Context()))
			number, position, _ := chosen[i].Staged()
			run.Staged = []wal.StagedBatch{{Length: run.Length, Object: number, Position: position, BaseOffset: run.Start, LeaderEpoch: 3}}
		}
	})
	return object
}

// writeGoldenOfLanes makes the files of a row log from [goldenEntries], of which only the records "one" and "two" are inline.
func writeGoldenOfLanes(t *testing.T, id wal.ID) map[string][]byte {
	entries := goldenEntries()
	files := map[string][]byte{"staged": stage(t, []*wal.Run{entries[1].Runs[0], entries[0].Runs[0]})}
	log := wal.NewRows(id, func(_ context.Context, row catalog.EntryRow) error {
		if row.Number == 1 {
			files["frame"] = row.Frame
		}
		return nil
	})
	for _, e := range entries {
		checktest.NoError(t, log.Begin(e)(t.Context()))
		checktest.NoError(t, log.Confirm(t.Context(), e.Number))
	}
	decision := catalog.Decision{TransactionalID: []byte("copier"), TransactionID: catalog.TransactionID{ProducerID: 5, Number: 6}, Streams: []catalog.StreamID{7}}
	riders := bundle.Bundle{
		Incarnation: 3, Decisions: []json.RawMessage{decision.Encode()},
		Deltas: []catalog.Delta{{Link: catalog.Link{Number: 2, Token: 22}, PreviousToken: 11, Time: 1000, Complete: true, Rows: catalog.Page{0}}},
	}
	files["copy"] = slices.Concat(append(riders.Encode(), wal.JoinFrames(entries)...)...)
	return files
}

// oneRow is a catalog that has only the first entry of a log.
type oneRow struct {
	catalog.Entries
	frame []byte
}

func (c oneRow) ReadEntries(_ context.Context, _, after, _ int64) ([]catalog.EntryRow, error) {
	if after > 0 {
		return nil, nil
	}
	return []catalog.EntryRow{{Number: 1, Frame: c.frame}}, nil
}

func TestGoldenFilesOfTwoLanesAreReadAndReproduced(t *testing.T) {
	ctx, id := t.Context(), wal.ID([]byte("0123456789abcdef"))
	files := writeGoldenOfLanes(t, id)
	for name, written := range files {
		path := filepath.Join("testdata", "format2", name)
		golden, err := os.ReadFile(path)
		if os.IsNotExist(err) && *addGolden {
			golden, err = written, os.WriteFile(path, written, 0o644)
		}
		if err != nil || !bytes.Equal(written, golden) {
			t.Fatalf("%s is not what is written now (%v)", path, err)
		}
	}

	const prefix = "logs/30313233343536373839616263646566/"
	const stagedKey, copyKey = prefix + "00000000000000000001.staged", prefix + "00000000000000000001-00000000000000000002-1.trail"
	store := objstore.NewMemory()
	checktest.NoError(t, store.Put(ctx, stagedKey, [][]byte{files["staged"]}))
	checktest.NoError(t, store.Put(ctx, copyKey, [][]byte{files["copy"]}))
	wantRecords := func(name string, entries iter.Seq2[[]*wal.Entry, error], want ...string) {
		var got []string
		for e, err := range wal.WithStaged(ctx, id, store, entries) {
			checktest.NoError(t, err)
			for _, run := range e.Runs {
				for r, err := range (core.Page{Batches: run.Batches}).Records(0) {
					checktest.NoError(t, err)
					got = append(got, fmt.Sprintf("%d@%d %s=%s", run.Stream, r.Offset, r.Key, r.Value))
				}
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("the %s holds %q", name, got)
		}
	}
	wantRecords("frame", wal.ReadRows(ctx, id, oneRow{frame: files["frame"]}, catalog.Log{}), "9@40 gone=", "7@0 =one", "7@1 k=two")
	wantRecords("copy", wal.ReadCopies(ctx, id, store, wal.CopiesAmong([]string{stagedKey, copyKey}), 0),
		"9@40 gone=", "7@0 =one", "7@1 k=two", "7@2 =three")
}
