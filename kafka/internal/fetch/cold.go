package fetch

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/kafka/internal/wire"
)

const (
	// maxColdBytes limits the records from the store that responses hold in memory.
	maxColdBytes = 64 << 20
	// readAheadBytes is shared among the cold partitions of one Fetch.
	readAheadBytes = 32 << 20
	// coldUnitBytes is a partition's smallest share of a response, since the engine reads runs of about this size.
	coldUnitBytes = 1 << 20
	// maxPrefetched bounds the partitions that one Fetch looks up beforehand.
	maxPrefetched = 1024
	// The lookups may take 1/prefetchShare of a Fetch's time, so that the reads have the rest, and report a store that hangs.
	prefetchShare = 4
	// gatherTime is how long a Fetch that has records keeps starting reads.
	gatherTime = 250 * time.Millisecond
	// tailTimeout is how long the store can hold up records from the tails. A read
	// that times out continues into the engine's cache, for the next Fetch.
	tailTimeout = time.Second
	// pinShare: a response takes at most 1/pinShare of the room that is free, so
	// that slow clients make other clients' responses smaller long before any Fetch has to wait.
	pinShare = 4
)

// readCold reads the cold partitions from the store, in order, into the room that the tails have left in the
// response. The size of each partition's records is not known beforehand, so it reads in waves. Each wave shares out
// the room, and unused room goes to the next wave. A partition whose turn does not come gets no records and no error.
//
// MaxWaitMillis does not apply: it is for records that do not exist yet.
func (f *fetcher) readCold() {
	timeout := wire.StoreTimeout
	if f.bytes > 0 {
		timeout = tailTimeout
	}
	ctx, cancel := context.WithTimeout(f.call.Open(), timeout)
	defer cancel()
	var wanted int
	for _, p := range f.cold {
		wanted = min(wanted+p.maxBytes, f.maxBytes-f.bytes)
	}
	if !f.pin(ctx, wanted) {
		return
	}

	ahead := readAheadBytes / len(f.cold)
	if ahead < coldUnitBytes {
		if ordered, inBucket := f.prefetch(ctx, timeout/prefetchShare); inBucket {
			f.cold, ahead = ordered, 0
		}
	}
	began, used, inMemory := time.Now(), 0, 0
	for waiting := f.cold; len(waiting) > 0 && ctx.Err() == nil; {
		wave, squeezed := f.planWave(waiting, f.pinned-used, ahead)
		wire.InParallel(f.call, wave, func(p *part) { f.readStored(ctx, p) })
		if len(wave) > 0 && wave[0].read.AtLeastOne && wave[0].page.Needs > 0 {
			f.readLargeBatch(ctx, wave)
			return
		}
		for _, p := range wave {
			used, inMemory = used+p.page.Bytes, inMemory+p.page.Pieces.InMemory()
		}
		full := len(wave) == 0 || squeezed && wave[len(wave)-1].hasMore()
		if full || f.bytes+used > 0 && time.Since(began) > gatherTime {
			break
		}
		waiting = waiting[len(wave):]
		if f.bytes+used == 0 && len(waiting) > 0 {
			waiting[0].read.AtLeastOne = true // the earlier partitions have all failed
		}
	}
	f.unpin(max(f.pinned-inMemory, 0))
}

func (f *fetcher) readStored(ctx context.Context, p *part) {
	// Running out of the short timeout does not mean that the store has failed.
	if page, err := p.partition.Lend(ctx, p.read, f.loan); err == nil || ctx.Err() == nil || f.bytes == 0 {
		p.page, p.err = page, err
	}
}

// readLargeBatch reads the wave's first batch, once there is room for it. It first gives up the other partitions' records
// and its share of ColdBytes, since Fetches that held a share while they waited for more could block each other.
func (f *fetcher) readLargeBatch(ctx context.Context, wave []*part) {
	for _, p := range wave[1:] {
		p.dropRecords()
	}
	f.unpin(f.pinned)
	first := wave[0]
	room := min(first.page.Needs, f.handler.coldLimit)
	if f.handler.ColdBytes.Acquire(ctx, int64(room)) != nil {
		return
	}
	f.pinned, first.read.MaxBytes = room, first.page.Needs
	// The room goes to the Fetch that has waited longest, which would have no time left for the read.
	ctx, cancel := context.WithTimeout(f.call.Open(), wire.StoreTimeout)
	defer cancel()
	f.readStored(ctx, first)
}

// prefetch lets the cold partitions share GETs, if the store is a bucket. It returns the order in which to read them.
//
// Streams lie in an object in the order of their ids. So the first partition keeps its turn, and is followed by those
// with the next ids, in whatever order the client has named them.
func (f *fetcher) prefetch(ctx context.Context, timeout time.Duration) (ordered []*part, inBucket bool) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	cold, first := slices.Clone(f.cold), f.cold[0].partition.Stream()
	slices.SortFunc(cold, func(a, b *part) int {
		return cmp.Compare(uint64(a.partition.Stream()-first), uint64(b.partition.Stream()-first))
	})
	wants := wire.Convert(cold[:min(len(cold), maxPrefetched)], func(p *part) core.Want {
		return core.Want{Stream: p.partition.Stream(), From: p.from, Bytes: min(p.maxBytes, coldUnitBytes)}
	})
	return cold, f.handler.broker.Prefetch(ctx, wants)
}

// planWave shares room among the first of the waiting partitions. It also reports
// whether the last of them got less than its share.
func (f *fetcher) planWave(waiting []*part, room, ahead int) (wave []*part, squeezed bool) {
	share := max(room/len(waiting), coldUnitBytes)
	for _, p := range waiting[:min(len(waiting), wire.ParallelReads)] {
		if room < batch.HeaderSize && !p.read.AtLeastOne {
			break
		}
		wanted := min(p.maxBytes, share)
		p.read.MaxBytes, p.read.TailOnly, p.read.Budgeted, p.read.Ahead = min(wanted, room), false, true, ahead
		wave, squeezed = waiting[:len(wave)+1], room < wanted
		room -= p.read.MaxBytes
	}
	return wave, squeezed
}

// pin takes up to wanted bytes from ColdBytes, for records from the store.
func (f *fetcher) pin(ctx context.Context, wanted int) bool {
	for ; wanted > coldUnitBytes; wanted /= 2 {
		if f.handler.ColdBytes.TryAcquire(int64(pinShare * wanted)) {
			f.handler.ColdBytes.Release(int64((pinShare - 1) * wanted))
			f.pinned = wanted
			return true
		}
	}
	wanted = max(wanted, 0)
	if f.handler.ColdBytes.Acquire(ctx, int64(wanted)) != nil {
		return false
	}
	f.pinned = wanted
	return true
}

func (f *fetcher) unpin(bytes int) {
	f.handler.ColdBytes.Release(int64(bytes))
	f.pinned -= bytes
}
