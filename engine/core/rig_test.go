package core_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/engine/vfstest"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/meta/sqldb"
)

var errInjected = errors.New("injected fault")

// A rig is a catalog and a store, and the engine that runs on them now. Time in
// it is synctest's.
type rig struct {
	*testing.T
	*core.Engine
	config  core.Config
	node    core.Node
	catalog *hookedCatalog
	store   *storetest.Faulty
	// disk is under store, if the log is of segments.
	disk *vfstest.Disk
	// These count the bytes that the rig's engines have acknowledged in each lane.
	inlineBytes, stagedBytes atomic.Int64
}

// rowBudget leaves a few small batches inline, and has every [large] one staged.
const rowBudget = 64 << 10

func withRig(t *testing.T, form catalog.LogForm, test func(*rig)) {
	t.Helper()
	// Two collections empty the pools, whose zstd coders have channels of this bubble.
	defer runtime.GC()
	defer runtime.GC()
	bubbletest.Run(t, func(t *testing.T) {
		r := &rig{T: t, catalog: newCatalog(t)}
		if form == catalog.LogSegments {
			r.mount(vfstest.NewDisk())
		} else {
			r.store = storetest.NewFaulty(objstore.NewMemory())
		}
		if form == catalog.LogRows {
			r.node.InlineBudget = rowBudget
		}
		test(r)
	})
}

func onBothForms(t *testing.T, test func(*rig)) {
	t.Helper()
	for _, form := range []catalog.LogForm{catalog.LogObjects, catalog.LogSegments} {
		t.Run(string(form), func(t *testing.T) { withRig(t, form, test) })
	}
}

// onEveryForm is onBothForms, and a log of rows with the given budget.
func onEveryForm(t *testing.T, budget int64, test func(*rig)) {
	t.Helper()
	onBothForms(t, test)
	t.Run(string(catalog.LogRows), func(t *testing.T) {
		withRig(t, catalog.LogRows, func(r *rig) {
			r.node.InlineBudget = budget
			test(r)
			r.Logf("%d bytes were inline, and %d staged", r.inlineBytes.Load(), r.stagedBytes.Load())
		})
	})
}

func (r *rig) mount(disk *vfstest.Disk) {
	r.disk, r.store = disk, storetest.NewFaulty(objstore.NewDir(disk, "file:///disk"))
}

// tryOpen starts another engine, and leaves the rig's own alone.
func (r *rig) tryOpen() (*core.Engine, error) {
	config := r.config
	config.Store, config.Catalog = r.store, r.catalog
	if config.OnWrite == nil {
		config.OnWrite = func(w core.Write) {
			r.inlineBytes.Add(w.InlineBytes)
			r.stagedBytes.Add(w.StagedBytes)
		}
	}
	e, err := core.Open(r.Context(), config, r.node)
	if err == nil {
		r.Cleanup(func() { abandon(e) })
	}
	return e, err
}

func (r *rig) open() {
	r.Helper()
	e, err := r.tryOpen()
	r.must(err)
	r.Engine = e
}

// start opens the first engine, and creates a stream.
func (r *rig) start() core.StreamID {
	r.Helper()
	r.open()
	return r.create()
}

// create returns a stream whose first append need not wait for the journal.
func (r *rig) create() core.StreamID {
	r.Helper()
	id, err := r.CreateStream(r.Context())
	r.must(err)
	r.must(r.FlushJournal(r.Context()))
	return id
}

func abandon(e *core.Engine) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = e.Close(ctx)
}

// crash stops the engine dead. A disk loses what was not synced: all of it, or
// what random chooses. The engine stores nothing more.
func (r *rig) crash(random *rand.Rand) {
	r.failPuts("")
	if r.disk != nil {
		r.mount(r.disk.PowerCut(random))
	}
	abandon(r.Engine)
	r.store.SetHook(nil)
	r.catalog.setHook(nil)
}

func (r *rig) crashAndOpen() {
	r.Helper()
	r.crash(nil)
	r.open()
}

func (r *rig) restart() {
	r.Helper()
	r.must(r.Close(r.Context()))
	r.open()
}

// pass lets time go by, and everything that it starts come to rest.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) checkpoint() { pass(time.Minute + time.Second) }

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) wantError(err, want error, mentions ...string) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("got error %v, want %v", err, want)
	}
	for _, text := range mentions {
		if !strings.Contains(err.Error(), text) {
			r.Fatalf("error %q does not mention %q", err, text)
		}
	}
}

func records(values ...string) []batch.Record {
	out := make([]batch.Record, len(values))
	for i, value := range values {
		out[i] = batch.Record{Timestamp: 1000, Value: []byte(value)}
	}
	return out
}

func plain(values ...string) core.Append {
	return core.Append{Batch: batch.Build(records(values...), batch.Options{})}
}

func sequenced(sequence int32, values ...string) core.Append {
	producer := &batch.Producer{ID: 7, Sequence: sequence}
	return core.Append{Batch: batch.Build(records(values...), batch.Options{Producer: producer})}
}

func filler(size int) string { return string(bytes.Repeat([]byte{'x'}, size)) }

func (r *rig) put(id core.StreamID, a core.Append) core.Receipt {
	r.Helper()
	receipt, err := r.Append(r.Context(), id, a)
	r.must(err)
	return receipt
}

// submit returns once the append has gone as far as it can.
func (r *rig) submit(id core.StreamID, a core.Append) core.Pending {
	p := r.Submit(r.Context(), id, a)
	synctest.Wait()
	return p
}

// outcome is the append's answer as it stands, with no waiting.
func outcome(p core.Pending) (core.Receipt, error) {
	synctest.Wait()
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return p.Wait(ctx)
}

func (r *rig) wantUnanswered(p core.Pending) {
	r.Helper()
	_, err := outcome(p)
	r.wantError(err, core.ErrUnknownOutcome)
}

func (r *rig) read(id core.StreamID, from int64) (core.Page, error) {
	return r.Read(r.Context(), id, core.Read{From: from, MaxBytes: 1 << 20, AtLeastOne: true})
}

// contents is each record of the stream as "offset:value".
func (r *rig) contents(id core.StreamID) []string {
	r.Helper()
	info, err := r.Stat(r.Context(), id)
	r.must(err)
	var all []string
	for from := info.Start; from < info.End; {
		page, err := r.read(id, from)
		r.must(err)
		for record, err := range page.Records(from) {
			r.must(err)
			all = append(all, fmt.Sprintf("%d:%s", record.Offset, record.Value))
		}
		if page.Next <= from {
			r.Fatalf("a read from %d did not advance", from)
		}
		from = page.Next
	}
	return all
}

func (r *rig) want(id core.StreamID, want ...string) {
	r.Helper()
	if got := r.contents(id); !slices.Equal(got, want) {
		r.Fatalf("stream %d holds %.40q, want %.40q", id, got, want)
	}
}

func (r *rig) keys(prefix string) []string {
	r.Helper()
	var keys []string
	for found, err := range r.store.List(r.Context(), prefix) {
		r.must(err)
		keys = append(keys, found.Key)
	}
	slices.Sort(keys)
	return keys
}

func (r *rig) row(id core.StreamID) catalog.Stream {
	r.Helper()
	rows, err := r.catalog.Catalog.Streams(r.Context(), []core.StreamID{id})
	r.must(err)
	return rows[0]
}

// lastLog returns the newest log, and the prefix of its keys.
func (r *rig) lastLog() (catalog.Log, string) {
	r.Helper()
	logs, err := r.catalog.Logs(r.Context())
	r.must(err)
	last := logs[len(logs)-1]
	return last, "logs/" + last.ID + "/"
}

func (r *rig) flipBit(key string, offset int) {
	r.Helper()
	if r.disk != nil {
		r.disk.Corrupt(key, int64(offset))
		return
	}
	data, err := r.store.Get(r.Context(), key, 0, -1)
	r.must(err)
	data[offset] ^= 1
	r.must(r.store.Put(r.Context(), key, [][]byte{data}))
}

// failLog makes every write to the log fail, until mend.
func (r *rig) failLog() (mend func()) {
	if r.disk != nil {
		r.disk.SetHook(func(op vfstest.Op, name string) error {
			if op == vfstest.Write && strings.HasSuffix(name, ".seg") {
				return fmt.Errorf("%w: %w", errInjected, syscall.ENOSPC)
			}
			return nil
		})
		return func() { r.disk.SetHook(nil) }
	}
	if r.node.InlineBudget > 0 {
		r.catalog.fail("InsertEntry")
		return func() { r.catalog.setHook(nil) }
	}
	return r.failPuts("logs/")
}

func (r *rig) failPuts(keyPart string) (mend func()) {
	r.store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
		if call.Op == storetest.Put && strings.Contains(call.Key, keyPart) {
			return errInjected
		}
		return run()
	})
	return func() { r.store.SetHook(nil) }
}

// hookedCatalog lets a test decide whether, and when, some calls happen.
type hookedCatalog struct {
	catalog.Catalog

	mu   sync.Mutex
	hook func(ctx context.Context, method string, run func() error) error
}

func newCatalog(t *testing.T) *hookedCatalog {
	t.Helper()
	return openCatalog(t, "sqlite::memory:")
}

func openCatalog(t *testing.T, url string) *hookedCatalog {
	t.Helper()
	db, err := sqldb.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return &hookedCatalog{Catalog: db.Catalog()}
}

func (c *hookedCatalog) setHook(hook func(ctx context.Context, method string, run func() error) error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hook = hook
}

// on hooks one method.
func (c *hookedCatalog) on(method string, hook func(ctx context.Context, run func() error) error) {
	c.setHook(func(ctx context.Context, called string, run func() error) error {
		if called == method {
			return hook(ctx, run)
		}
		return run()
	})
}

func (c *hookedCatalog) fail(method string) {
	c.on(method, func(context.Context, func() error) error { return errInjected })
}

func (c *hookedCatalog) do(ctx context.Context, method string, run func() error) error {
	c.mu.Lock()
	hook := c.hook
	c.mu.Unlock()
	if hook == nil {
		return run()
	}
	return hook(ctx, method, run)
}

func (c *hookedCatalog) Confirm(ctx context.Context, log, through int64) error {
	return c.do(ctx, "Confirm", func() error { return c.Catalog.Confirm(ctx, log, through) })
}

func (c *hookedCatalog) Cut(ctx context.Context, have catalog.Link, stored int64) (cut catalog.Cut, err error) {
	err = c.do(ctx, "Cut", func() (err error) {
		cut, err = c.Catalog.Cut(ctx, have, stored)
		return err
	})
	return cut, err
}

func (c *hookedCatalog) InsertEntry(ctx context.Context, log int64, e catalog.EntryRow) error {
	return c.do(ctx, "InsertEntry", func() error { return c.Catalog.InsertEntry(ctx, log, e) })
}

func (c *hookedCatalog) PruneEntries(ctx context.Context) (result catalog.Pruned, err error) {
	err = c.do(ctx, "PruneEntries", func() (err error) {
		result, err = c.Catalog.PruneEntries(ctx)
		return err
	})
	return result, err
}

func (c *hookedCatalog) RaiseFormat(ctx context.Context) (raised bool, err error) {
	err = c.do(ctx, "RaiseFormat", func() (err error) {
		raised, err = c.Catalog.RaiseFormat(ctx)
		return err
	})
	return raised, err
}

func (c *hookedCatalog) Reserve(ctx context.Context, log int64, keys []string) error {
	return c.do(ctx, "Reserve", func() error { return c.Catalog.Reserve(ctx, log, keys) })
}

func (c *hookedCatalog) Commit(ctx context.Context, cp catalog.Checkpoint) error {
	return c.do(ctx, "Commit", func() error { return c.Catalog.Commit(ctx, cp) })
}

func (c *hookedCatalog) Streams(ctx context.Context, ids []core.StreamID) (rows []catalog.Stream, err error) {
	err = c.do(ctx, "Streams", func() (err error) {
		rows, err = c.Catalog.Streams(ctx, ids)
		return err
	})
	return rows, err
}

func (c *hookedCatalog) Extents(ctx context.Context, q catalog.ExtentQuery) (found []catalog.Extent, err error) {
	err = c.do(ctx, "Extents", func() error {
		found, err = c.Catalog.Extents(ctx, q)
		return err
	})
	return found, err
}

func (c *hookedCatalog) RecordUpkeep(ctx context.Context, log int64, done []catalog.UpkeepResult) error {
	return c.do(ctx, "RecordUpkeep", func() error { return c.Catalog.RecordUpkeep(ctx, log, done) })
}

func (c *hookedCatalog) PruneExtents(ctx context.Context, log int64, from core.StreamID) (next core.StreamID, err error) {
	err = c.do(ctx, "PruneExtents", func() (err error) {
		next, err = c.Catalog.PruneExtents(ctx, log, from)
		return err
	})
	return next, err
}

func (c *hookedCatalog) Swap(ctx context.Context, r catalog.Rewrite) (made int, err error) {
	err = c.do(ctx, "Swap", func() (err error) {
		made, err = c.Catalog.Swap(ctx, r)
		return err
	})
	return made, err
}
