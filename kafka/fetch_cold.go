package kafka

import (
	"context"
	"time"

	"github.com/pico/pico/internal/batch"
)

const (
	// readAheadBytes is shared among the cold partitions of one Fetch.
	readAheadBytes = 32 << 20
	// coldUnitBytes is the least that is worth a share of a response: the engine
	// reads the store in runs of about this size.
	coldUnitBytes = 1 << 20
	// gatherTime is how long a Fetch that has records goes on starting reads.
	gatherTime = 250 * time.Millisecond
	// tailPatience is how long the store can hold up records from the tails. A read
	// that is given up goes on into the engine's cache, for the next Fetch.
	tailPatience = time.Second
	// pinShare: a response takes at most 1/pinShare of the room that is free, so
	// that slow clients make the others' responses smaller, long before any waits.
	pinShare = 4
)

// readCold reads the cold partitions from the store, in order, within what the
// tails have left of the response. How much each has is not known beforehand, so
// it goes in waves: each shares out the room, and what is not used goes to the
// next. A partition whose turn does not come has no records, and no error.
//
// The request's own wait plays no part. It is for records that do not exist yet.
func (f *fetcher) readCold() {
	patience := storePatience
	if f.bytes > 0 {
		patience = tailPatience
	}
	ctx, cancel := context.WithTimeout(f.open, patience)
	defer cancel()
	var wanted int
	for _, p := range f.cold {
		wanted = min(wanted+p.maxBytes, f.maxBytes-f.bytes)
	}
	if !f.pin(ctx, wanted) {
		return
	}

	began, used := time.Now(), 0
	for waiting := f.cold; len(waiting) > 0 && ctx.Err() == nil; {
		wave, squeezed := f.planWave(waiting, f.pinned-used)
		inParallel(f.conn, wave, func(p *fetchPart) {
			// Running out of a short patience says nothing against the store.
			if page, err := p.partition.Read(ctx, p.read); err == nil || ctx.Err() == nil || f.bytes == 0 {
				p.page, p.err = page, err
			}
		})
		for _, p := range wave {
			used += p.page.Bytes
		}
		full := len(wave) == 0 || squeezed && wave[len(wave)-1].cut()
		if full || f.bytes+used > 0 && time.Since(began) > gatherTime {
			break
		}
		waiting = waiting[len(wave):]
		if f.bytes+used == 0 && len(waiting) > 0 {
			waiting[0].read.AtLeastOne = true // those that had the right have failed
		}
	}
	f.unpin(max(f.pinned-used, 0))
}

// planWave shares room among the first of the waiting partitions. It also reports
// whether the last of them got less than its share.
func (f *fetcher) planWave(waiting []*fetchPart, room int) (wave []*fetchPart, squeezed bool) {
	share := max(room/len(waiting), coldUnitBytes)
	for _, p := range waiting[:min(len(waiting), parallelReads)] {
		if room < batch.HeaderSize && !p.read.AtLeastOne {
			break
		}
		wanted := min(p.maxBytes, share)
		p.read.MaxBytes, p.read.TailOnly, p.read.Ahead = min(wanted, room), false, readAheadBytes/len(f.cold)
		wave, squeezed = waiting[:len(wave)+1], room < wanted
		room -= p.read.MaxBytes
	}
	return wave, squeezed
}

// pin takes room for up to wanted bytes of records from the store.
func (f *fetcher) pin(ctx context.Context, wanted int) bool {
	for ; wanted > coldUnitBytes; wanted /= 2 {
		if f.coldResponses.TryAcquire(int64(pinShare * wanted)) {
			f.coldResponses.Release(int64((pinShare - 1) * wanted))
			f.pinned = wanted
			return true
		}
	}
	wanted = max(wanted, 0)
	if f.coldResponses.Acquire(ctx, int64(wanted)) != nil {
		return false
	}
	f.pinned = wanted
	return true
}

func (f *fetcher) unpin(bytes int) {
	f.coldResponses.Release(int64(bytes))
	f.pinned -= bytes
}
