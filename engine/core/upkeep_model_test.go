package core_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/propertytest"
)

const (
	modelInterval       = 20 * time.Millisecond
	modelRetentionMs    = 400
	modelRetentionBytes = 20 << 10
)

var modelSeeds = flag.Uint64("seeds", 3, "how many seeds the model of upkeep gets")

// A plainLog is all that was ever appended to a stream. Upkeep runs when it likes,
// so the stream may lack any record that its policy or a trim lets go, and no other.
type plainLog struct {
	id      core.StreamID
	policy  core.Policy
	records []core.Record
	// batchSizes is by first offset.
	batchSizes map[int64]int
	trimmed    int64
}

func TestUpkeepRemovesAllThatItMayAndNothingElse(t *testing.T) {
	for seed := range propertytest.Seeds(*modelSeeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			onEveryForm(t, 2<<10, func(r *rig) { runUpkeepModel(r, seed, 6) })
		})
	}
	// These take real time, so they get one short run each.
	backend := s3mem.New()
	bucket := httptest.NewServer(gofakes3.New(backend).Server())
	defer bucket.Close()
	for name, value := range map[string]string{
		"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "EC2_METADATA_DISABLED": "true", "PROFILE": "",
		"CONFIG_FILE": os.DevNull, "SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		t.Setenv("AWS_"+name, value)
	}
	for name, url := range map[string]string{"directory": t.TempDir(), "s3": "s3://pico?batchInterval=0&endpoint=" + bucket.URL} {
		t.Run(name, func(t *testing.T) {
			_ = backend.CreateBucket("pico") // the second finds it there
			r := &rig{T: t, catalog: newCatalog(t)}
			store, err := objstore.Open(t.Context(), url)
			r.must(err)
			r.store = storetest.NewFaulty(store)
			runUpkeepModel(r, 1, 2)
		})
	}
}

func runUpkeepModel(r *rig, seed uint64, crashes int) {
	random, faults := rand.New(rand.NewPCG(seed, 3)), &dice{random: rand.New(rand.NewPCG(seed, 4))}
	r.config = core.Config{UpkeepInterval: modelInterval, DeleteGrace: time.Millisecond, PurgeAfter: 5 * modelInterval, KeyMapBytes: 256}
	r.open()
	compaction := &core.Compaction{TombstoneMs: 100}
	var logs []*plainLog
	for _, policy := range []core.Policy{
		{}, {}, {Compaction: compaction}, {Compaction: compaction}, {RetentionMs: new(int64(modelRetentionMs))},
		{RetentionBytes: new(int64(modelRetentionBytes))}, {Compaction: compaction, RetentionMs: new(int64(modelRetentionMs))},
	} {
		logs = append(logs, &plainLog{id: r.createWith(policy), policy: policy})
	}
	for range crashes {
		r.injectFaults(faults)
		for range 20 + random.IntN(30) {
			switch l := logs[random.IntN(len(logs))]; random.IntN(12) {
			case 0:
				l.trim(r, random)
			case 1:
				l.check(r)
			case 2:
				old := l.id
				*l = plainLog{id: r.createWith(l.policy), policy: l.policy}
				r.must(r.DeleteStreams(r.Context(), old))
			default:
				l.append(r, random)
			}
		}
		time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
		r.crash(random)
		r.open()
		for _, l := range logs {
			l.check(r)
		}
	}
	r.wantSound()
	live := 0
	for _, l := range logs {
		r.eventually(fmt.Sprintf("stream %d is not at its least", l.id), func() bool { return l.isLeast(r) })
		live += len(l.check(r))
	}
	r.eventually("the store keeps records that are gone", func() bool { return r.storedRecords() == live })
	for _, l := range logs {
		r.must(r.DeleteStreams(r.Context(), l.id))
	}
	r.eventually("objects are left", func() bool { return len(r.keys("data/")) == 0 })
}

func (r *rig) eventually(otherwise string, done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(modelInterval) {
		if time.Now().After(deadline) {
			r.Fatal(otherwise)
		}
	}
}

// retry is for a call that is safe to repeat through faults.
func (r *rig) retry(call func(context.Context) error) error {
	for {
		if err := call(r.Context()); !errors.Is(err, core.ErrUnavailable) && !errors.Is(err, core.ErrUnknownOutcome) {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}

func (l *plainLog) append(r *rig, random *rand.Rand) {
	first, pairs := int64(len(l.records)), make([]string, 1+random.IntN(4))
	for i := range pairs {
		if pairs[i] = fmt.Sprint(random.IntN(8)); random.IntN(5) > 0 {
			pairs[i] += fmt.Sprint("=", first, filler([]int{0, 0, 0, 100, 3000, 3000, 150 << 10}[random.IntN(7)]))
		}
	}
	a := keyed(batch.Codec(random.IntN(5)*random.IntN(2)), pairs...)
	for record, err := range (core.Page{Batches: [][]byte{a.Batch}}).Records(0) {
		r.must(err)
		record.Offset += first
		l.records = append(l.records, record)
	}
	if l.batchSizes == nil {
		l.batchSizes = map[int64]int{}
	}
	a.Match, l.batchSizes[first] = &first, len(a.Batch)
	if err := r.retry(func(ctx context.Context) error { return checktest.ErrorOf(r.Append(ctx, l.id, a)) }); !errors.Is(err, core.ErrMismatch) {
		r.must(err)
	}
}

func (l *plainLog) trim(r *rig, random *rand.Rand) {
	l.trimmed = max(l.trimmed, int64(random.IntN(len(l.records)+1)))
	r.must(r.retry(func(ctx context.Context) error { return r.Trim(ctx, l.id, l.trimmed) }))
}

// read starts over whenever retention overtakes it.
func (l *plainLog) read(r *rig) (start int64, held []core.Record) {
	for from, page := int64(0), (core.Page{}); ; from = page.Next {
		err := r.retry(func(context.Context) (err error) {
			page, err = r.read(l.id, from)
			return err
		})
		if errors.Is(err, core.ErrOutOfRange) && page.Start > from {
			start, held, page.Next = page.Start, nil, page.Start
			continue
		}
		r.must(err)
		for record, err := range page.Records(from) {
			r.must(err)
			held = append(held, record)
		}
		if page.Next == int64(len(l.records)) {
			return start, held
		}
	}
}

func (l *plainLog) check(r *rig) (held []core.Record) {
	r.Helper()
	start, held := l.read(r)
	if start < l.trimmed || start > l.trimmed && !l.mayStartAt(start) {
		r.Fatalf("stream %d starts at %d, and was trimmed to %d", l.id, start, l.trimmed)
	}
	rest := held
	for _, want := range l.records[start:] {
		switch {
		case len(rest) > 0 && reflect.DeepEqual(rest[0], want):
			rest = rest[1:]
		case l.policy.Compaction == nil || l.isLatest(want) && want.Value != nil:
			r.Fatalf("stream %d has lost or changed offset %d", l.id, want.Offset)
		case l.isLatest(want) && hasKey(held, want):
			// A read is no snapshot, so only a second one can tell.
			if _, again := l.read(r); hasKey(again, want) {
				r.Fatalf("stream %d has lost the tombstone at %d, and not what it hid", l.id, want.Offset)
			}
		}
	}
	if len(rest) > 0 {
		r.Fatalf("stream %d has something else at offset %d", l.id, rest[0].Offset)
	}
	return held
}

func hasKey(records []core.Record, of core.Record) bool {
	return slices.ContainsFunc(records, func(r core.Record) bool { return slices.Equal(r.Key, of.Key) })
}

func (l *plainLog) isLatest(r core.Record) bool { return !hasKey(l.records[r.Offset+1:], r) }

func (l *plainLog) mayStartAt(start int64) bool {
	if l.policy.RetentionBytes != nil {
		return l.bytesFrom(start) >= modelRetentionBytes
	}
	return l.policy.RetentionMs != nil && !slices.ContainsFunc(l.records[l.trimmed:start], func(r core.Record) bool {
		compactable := l.policy.Compaction != nil && (r.Value == nil || !l.isLatest(r))
		return !compactable && time.Now().UnixMilli()-r.Timestamp <= modelRetentionMs
	})
}

// bytesFrom is the size of the batches that begin at an offset or later.
func (l *plainLog) bytesFrom(offset int64) (bytes int) {
	for first, size := range l.batchSizes {
		if first >= offset {
			bytes += size
		}
	}
	return bytes
}

func (l *plainLog) isLeast(r *rig) bool {
	switch held := l.check(r); {
	case l.policy.RetentionMs != nil:
		return len(held) == 0
	case l.policy.RetentionBytes != nil:
		extents := r.extents(l.id)
		return len(extents) == 0 || l.bytesFrom(extents[0].End) < modelRetentionBytes
	default:
		return l.policy.Compaction == nil || !slices.ContainsFunc(held, func(r core.Record) bool { return r.Value == nil || !l.isLatest(r) })
	}
}

// storedRecords counts those in all the data objects, whether or not they can be read.
func (r *rig) storedRecords() (count int) {
	for _, key := range r.keys("data/") {
		file, _ := r.store.Get(r.Context(), key, 0, -1) // it may have gone
		for run, err := range repair.Describe(file) {
			r.must(err)
			for _, err := range (core.Page{Batches: run.Batches}).Records(0) {
				r.must(err)
				count++
			}
		}
	}
	return count
}
