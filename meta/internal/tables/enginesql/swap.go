package enginesql

import (
	"context"
	"maps"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
)

func (c engineCatalog) Swap(ctx context.Context, r catalog.Rewrite) (made int, err error) {
	return db.Get(ctx, c.db.WriteMany, func(s *db.Session) int {
		lockLiveLog(s, r.Log)
		w := newSwapper(s, r)
		var added []streamExtent
		for _, swap := range r.Swaps {
			if taken := w.take(swap); taken {
				added = append(added, streamExtent{swap.Stream, swap.New})
			}
		}
		w.save(s)
		lockObjects(s, r, w.lost)
		// A rewrite's object holds nothing but its extents, so it has dead bytes only if a swap failed.
		publish(s, provenance{log: r.Log, generation: r.Generation, hasDeadBytes: true}, r.Objects, added)
		w.lost.save(s)
		rescheduleObjects(s, r)
		return len(added)
	})
}

// A swapper reads all the rows that a rewrite touches, changes them in memory, and saves the difference.
type swapper struct {
	// starts has the start of each stream that may be swapped. numbers maps the old objects' keys to their numbers.
	starts  map[catalog.StreamID]int64
	numbers map[string]int64
	rows    map[catalog.StreamID][]extentRow

	// removed has the consecutive rows to delete, as the end offsets of its first and last rows.
	removed []catalog.Range
	// remains has what is left of folded rows.
	remains map[rowKey]extentRow
	toPrune []catalog.StreamID
	lost    losses
}

func newSwapper(s *db.Session, r catalog.Rewrite) *swapper {
	var ranges []catalog.Range
	var keys []string
	for _, swap := range r.Swaps {
		ranges = append(ranges, catalog.Range{Stream: swap.Stream, From: swap.Old[0].Start, Until: swap.Old[len(swap.Old)-1].End})
		for _, x := range swap.Old {
			keys = append(keys, x.Object.Key)
		}
	}
	starts := lockSwapped(s, r)
	return &swapper{starts: starts, numbers: objectNumbers(s, keys), rows: rowsIn(s, ranges), remains: map[rowKey]extentRow{}, lost: losses{}}
}

// lockSwapped returns the starts of the streams that the rewrite may change.
func lockSwapped(s *db.Session, r catalog.Rewrite) map[catalog.StreamID]int64 {
	ids := db.Map(r.Swaps, func(swap catalog.Swap) catalog.StreamID { return swap.Stream })
	tables.LockStreams(s, ids)
	const query = `SELECT number, start_offset FROM streams WHERE number IN (...)`
	queries := db.ForList(s, ids, query)
	if r.Under != nil {
		queries = db.ForList(s, ids, query+` AND policy = $1 AND `+tables.OwnerOf("streams.number")+` = $2`, tables.EncodePolicy(*r.Under).Text, r.Log)
	}
	starts := map[catalog.StreamID]int64{}
	s.QueryAll(db.PutInto(starts), queries)
	return starts
}

// take removes a swap's old extents, if the catalog still has exactly those extents.
func (w *swapper) take(swap catalog.Swap) (taken bool) {
	from, until := swap.Old[0].Start, swap.Old[len(swap.Old)-1].End
	overlaps := func(r extentRow) bool { return r.end() > from && r[0].Start < until }
	rows := w.rows[swap.Stream]
	first := slices.IndexFunc(rows, overlaps)
	start, allowed := w.starts[swap.Stream]
	if !allowed || first < 0 {
		return false
	}
	last := first + 1
	for last < len(rows) && overlaps(rows[last]) {
		last++
	}
	all := slices.Concat(rows[first:last]...)
	at := slices.IndexFunc(all, func(x extent) bool { return x.Start == from })
	if at < 0 || !slices.EqualFunc(all[at:min(at+len(swap.Old), len(all))], swap.Old, func(x extent, want catalog.Extent) bool {
		return x.object == w.numbers[want.Object.Key] && x.Start == want.Start && x.End == want.End
	}) {
		return false
	}
	w.lost.release(all[at:][:len(swap.Old)]...)
	w.replace(swap.Stream, first, last, all[:at], all[at+len(swap.Old):])
	// If the stream was trimmed during the rewrite, the new object already has dead bytes.
	if start > swap.New.Start {
		w.toPrune = append(w.toPrune, swap.Stream)
	}
	return true
}

func (w *swapper) replace(id catalog.StreamID, first, last int, kept ...extentRow) {
	old := w.rows[id][first:last]
	w.removed = append(w.removed, catalog.Range{Stream: id, From: old[0].end(), Until: old[len(old)-1].end()})
	for _, row := range old {
		delete(w.remains, rowKey{id, row.end()})
	}
	kept = slices.DeleteFunc(kept, func(r extentRow) bool { return len(r) == 0 })
	for _, row := range kept {
		w.remains[rowKey{id, row.end()}] = row
	}
	w.rows[id] = slices.Replace(w.rows[id], first, last, kept...)
}

func (w *swapper) save(s *db.Session) {
	db.ExecEach(s, w.removed, `DELETE FROM extents /* USING each */ WHERE stream = $1 AND end_offset BETWEEN $2 AND $3`,
		func(r catalog.Range) []any { return []any{int64(r.Stream), r.From, r.Until} })
	putRows(s, db.Map(slices.Collect(maps.Keys(w.remains)), func(key rowKey) streamRow { return streamRow{key.stream, w.remains[key]} }))
	db.ExecList(s, w.toPrune, tables.MarkForPruning(`number IN (...)`))
}

// lockObjects locks, in order of number, the live objects that a rewrite changes in several statements. PruneExtents
// on another node may be changing some of the same objects.
func lockObjects(s *db.Session, r catalog.Rewrite, lost losses) {
	if len(r.Joined)+len(r.Postponed) > 0 {
		s.Lock(`SELECT FROM objects WHERE number = ANY($1) OR key = ANY($2) ORDER BY number`,
			slices.Collect(maps.Keys(lost)), slices.Concat(r.Joined, r.Postponed))
	}
}

func rescheduleObjects(s *db.Session, r catalog.Rewrite) {
	db.ExecEach(s, r.Joined, `UPDATE objects SET generation = $2 /* FROM each */ WHERE key = $1`,
		func(key string) []any { return []any{key, r.Generation} })
	db.ExecEach(s, r.Postponed, `UPDATE objects SET held_until = $2 /* FROM each */ WHERE key = $1`,
		func(key string) []any { return []any{key, r.PostponedUntil} })
}
