package core_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/checktest"
)

// A transactor is a producer that numbers its own transactions, all in one epoch.
type transactor struct {
	*rig
	stream     core.StreamID
	id, number int64
	sequence   int32
}

func (r *rig) transactor(stream core.StreamID, id int64) *transactor {
	return &transactor{rig: r, stream: stream, id: id, number: 1}
}

// appending takes records as [keyed] does.
func (p *transactor) appending(pairs ...string) core.Append {
	var all []batch.Record
	for r := range batch.Batch(keyed(batch.None, pairs...).Batch).Records() {
		all = append(all, r)
	}
	producer := &batch.Producer{ID: p.id, Sequence: p.sequence, Transactional: true}
	return core.Append{Batch: batch.Build(all, batch.Options{Producer: producer}), Transaction: p.number}
}

func (p *transactor) write(pairs ...string) *transactor {
	p.Helper()
	p.put(p.stream, p.appending(pairs...))
	p.sequence += int32(len(pairs))
	return p
}

func (p *transactor) mark(number int64, commit bool) core.Pending {
	return p.EndTransaction(p.Context(), p.stream, core.Ending{ProducerID: p.id, Number: number, Commit: commit})
}

func (p *transactor) end(commit bool) *transactor {
	p.Helper()
	p.must(checktest.ErrorOf(p.mark(p.number, commit).Wait(p.Context())))
	p.number++
	return p
}

// committed reads as a Kafka consumer does: it takes a producer to be aborted from where a
// listed transaction begins until it meets an abort marker, and knows only what one page says.
func (r *rig) committed(id core.StreamID, from int64, pageBytes int) (all []string, _ error) {
	for {
		page, err := r.Read(r.Context(), id, core.Read{From: from, MaxBytes: pageBytes, AtLeastOne: true, Committed: true})
		if err != nil || from >= page.Stable {
			return all, err
		}
		var byMarkers, byRanges []string
		listed, aborting := slices.Clone(page.Aborted), map[int64]bool{}
		for data := slices.Concat(page.Batches...); len(data) > 0; {
			var b batch.Batch
			b, data, _ = batch.First(data)
			listed = slices.DeleteFunc(listed, func(a core.Aborted) bool {
				aborting[a.ProducerID] = aborting[a.ProducerID] || a.First < b.NextOffset()
				return a.First < b.NextOffset()
			})
			aborting[b.ProducerID()] = aborting[b.ProducerID()] && !b.Aborts()
			for record := range b.Records() {
				if record.Offset >= from && !b.Control() && !aborting[b.ProducerID()] {
					byMarkers = append(byMarkers, fmt.Sprintf("%d:%s=%s", record.Offset, record.Key, record.Value))
				}
			}
		}
		for record := range page.Records(from) {
			byRanges = append(byRanges, fmt.Sprintf("%d:%s=%s", record.Offset, record.Key, record.Value))
		}
		if !slices.Equal(byMarkers, byRanges) {
			return nil, fmt.Errorf("from %d a consumer sees %q, and Records gives %q", from, byMarkers, byRanges)
		}
		all, from = append(all, byMarkers...), page.Next
	}
}

func (r *rig) wantCommitted(id core.StreamID, want ...string) {
	r.Helper()
	info, err := r.Stat(r.Context(), id)
	r.must(err)
	for _, pageBytes := range []int{1, 1 << 20} {
		if got, err := r.committed(id, info.Start, pageBytes); err != nil || !slices.Equal(got, want) {
			r.Fatalf("in pages of %d bytes, got %q, %v; want %q", pageBytes, got, err, want)
		}
	}
}

func (r *rig) markers(id core.StreamID) (count int) {
	r.Helper()
	page, err := r.read(id, 0)
	r.must(err)
	for data := slices.Concat(page.Batches...); len(data) > 0; {
		var b batch.Batch
		if b, data, _ = batch.First(data); b.Control() {
			count += int(b.Count())
		}
	}
	return count
}

func (c *hookedCatalog) Aborted(ctx context.Context, q catalog.AbortedQuery) (found catalog.AbortedList, err error) {
	err = c.do(ctx, "Aborted", func() (err error) {
		found, err = c.Catalog.Aborted(ctx, q)
		return err
	})
	return found, err
}

func TestCommittedReadsAreTheSameFromTheTailTheLogAndTheStore(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		a, b, open := r.transactor(id, 1), r.transactor(id, 2), r.transactor(id, 3)
		a.write("a=lost")
		b.write("b=1").end(true).write("b=lost").end(false)
		a.write("a=lost").end(false).write("a=1").end(true)
		open.write("c=1")
		b.write("b=2").end(true)
		for _, then := range []func(){func() {}, r.crashAndOpen, r.restart, func() { pass(time.Hour) }} {
			then()
			r.wantCommitted(id, "1:b=1", "7:a=1")
		}
		pass(48 * time.Hour) // a producer that has a transaction open does not expire
		r.must(r.Trim(r.Context(), id, 5))
		pass(time.Hour)
		r.wantCommitted(id, "7:a=1")
		open.end(true)
		r.wantCommitted(id, "7:a=1", "9:c=1", "10:b=2")
	})
}

func TestATransactionStaysOpenForReadersUntilItsMarkerIsDurable(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		p := r.transactor(id, 1).write("a=1")
		r.failLog()
		first, repeat := p.mark(1, true), p.mark(1, true)
		r.wantUnanswered(first)
		r.wantUnanswered(repeat)
		r.wantCommitted(id)
		r.crashAndOpen()
		r.wantCommitted(id)
		p.end(true)
		r.wantCommitted(id, "0:a=1")
	})
}

func TestABatchCannotBeginATransactionWhoseMarkerHasCome(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		p := r.transactor(id, 1)
		checked := p.appending("a=late")
		p.end(false)
		for range 2 {
			r.wantError(checktest.ErrorOf(r.Append(r.Context(), id, checked)), core.ErrTransaction)
			r.crashAndOpen()
		}
		checked.Transaction = 0
		r.wantError(checktest.ErrorOf(r.Append(r.Context(), id, checked)), core.ErrTransaction)
		p.write("a=1").end(true)
		r.wantCommitted(id, "1:a=1")
	})
}

func TestALateMarkerCannotEndTheNextTransaction(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		p := r.transactor(id, 1).write("a=1").end(true).write("a=lost")
		for range 2 {
			r.must(checktest.ErrorOf(p.mark(1, true).Wait(r.Context())))
			r.crashAndOpen()
		}
		p.end(false)
		r.wantCommitted(id, "0:a=1")
	})
}

func TestAClosedStreamStillEndsItsTransactions(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		p := r.transactor(id, 1).write("a=1")
		r.put(id, core.Append{Close: true})
		p.end(true).end(false)
		if info, _ := r.Stat(r.Context(), id); info != (core.StreamInfo{End: 2, Stable: 2, Closed: true}) {
			r.Fatalf("got %+v", info)
		}
	})
}

func TestCompactionStopsAtAnOpenTransactionAndAbortedRecordsHideNothing(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.startCompacted(core.Compaction{TombstoneMs: time.Hour.Milliseconds()})
		p := r.transactor(id, 1).write("a=0", "a=1", "b=1").end(true).write("a=lost").end(false).write("b=open")
		r.put(id, keyed(batch.None, "c=1", "c=2"))
		pass(5 * time.Minute)
		r.want(id, "1:1", "2:1", "6:open", "7:1", "8:2")
		p.end(false)
		pass(5 * time.Minute)
		r.want(id, "1:1", "2:1", "8:2")
		r.wantCommitted(id, "1:a=1", "2:b=1", "8:c=2")
	})
}

func TestAMarkerOutlastsItsRecordsByTheTombstonesTime(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.startCompacted(core.Compaction{TombstoneMs: time.Hour.Milliseconds()})
		wantMarkers := func(after time.Duration, want int) {
			r.Helper()
			if pass(after); r.markers(id) != want {
				r.Fatalf("%d markers, want %d", r.markers(id), want)
			}
		}
		p := r.transactor(id, 1).write("a=lost").end(false).write("a=1").end(true)
		wantMarkers(55*time.Minute, 2)
		wantMarkers(10*time.Minute, 1)
		r.wantCommitted(id, "2:a=1") // if the aborted one were still listed, this would be skipped
		wantMarkers(24*time.Hour, 1)
		p.write("a=2").end(true)
		wantMarkers(55*time.Minute, 2)
		wantMarkers(10*time.Minute, 1)
		r.wantCommitted(id, "4:a=2")
		if found, err := r.catalog.Aborted(r.Context(), catalog.AbortedQuery{Stream: id, Until: catalog.Never}); err != nil || len(found.Aborted) > 0 {
			r.Fatalf("the catalog still has %+v, %v", found, err)
		}
	})
}

func TestAReadThatUpkeepOvertakesShowsNothingAborted(t *testing.T) {
	for name, overtake := range map[string]func(*rig, core.StreamID){
		"compaction": func(r *rig, id core.StreamID) {
			r.must(r.SetPolicy(r.Context(), id, core.Policy{Compaction: &core.Compaction{}}))
		},
		"trim": func(r *rig, id core.StreamID) { r.must(r.Trim(r.Context(), id, 2)) },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, catalog.LogObjects, func(r *rig) {
				id := r.start()
				r.transactor(id, 1).write("a=lost").end(false).write("b=1").end(true)
				r.restart()
				r.catalog.on("Aborted", func(_ context.Context, run func() error) error {
					r.catalog.setHook(nil)
					overtake(r, id)
					pass(10 * time.Minute)
					return run()
				})
				got, err := r.committed(id, 0, 1<<20)
				if name == "trim" {
					r.wantError(err, core.ErrOutOfRange)
				} else if err != nil || !slices.Equal(got, []string{"2:b=1"}) {
					r.Fatalf("got %q, %v", got, err)
				}
			})
		})
	}
}

func TestTheLastBatchBeforeAnOpenTransactionStays(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.startCompacted(core.Compaction{})
		r.transactor(id, 1).write("a=lost").end(false).write("a=open")
		pass(10 * time.Minute)
		page, err := r.Read(r.Context(), id, core.Read{MaxBytes: 1 << 20, Committed: true})
		if r.must(err); page.Bytes != batch.HeaderSize || batch.Batch(page.Batches[0]).NextOffset() != page.Stable {
			r.Fatalf("got %+v", page)
		}
	})
}

func TestATrimKeepsTheLastBatchBeforeAnOpenTransaction(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.config = core.Config{PurgeAfter: time.Minute}
		id := r.startCompacted(core.Compaction{})
		r.put(id, keyed(batch.None, "x=1"))
		r.put(id, keyed(batch.None, "y=1"))
		r.transactor(id, 1).write("a=lost").end(false).write("a=open")
		pass(10 * time.Minute)
		for _, when := range []string{"before", "after"} {
			page, err := r.Read(r.Context(), id, core.Read{From: 2, MaxBytes: 1 << 20, Committed: true})
			if r.must(err); page.Bytes == 0 {
				r.Fatalf("%s the trim, a consumer at 2 cannot reach %d: %+v", when, page.Stable, page)
			}
			r.must(r.Trim(r.Context(), id, 1))
			pass(10 * time.Minute)
		}
	})
}

func TestAPassBeforeItsHorizonKeepsAMarker(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.startCompacted(core.Compaction{TombstoneMs: time.Hour.Milliseconds()})
		r.transactor(id, 1).write("a=lost").end(false)
		for range 4 {
			r.put(id, keyed(batch.None, "b=1"))
			if pass(5 * time.Minute); r.markers(id) != 1 {
				r.Fatal("the marker has gone early")
			}
		}
	})
}
