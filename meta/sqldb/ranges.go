package sqldb

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

// rowsIn reads each stream's rows that overlap its ranges, in order. It leaves out one that is
// malformed: that stream's readers and pico fsck say so, and the others must go on.
func rowsIn(s *session, ranges []catalog.Range) (map[core.StreamID][]extentRow, error) {
	found := map[core.StreamID][]extentRow{}
	err := s.eachOfAll(func(scanned scanner) error {
		var id core.StreamID
		var row extentRow
		err := scanExtents(scanned, &row, (*int64)(&id))
		if errors.Is(err, core.ErrDamaged) {
			return nil
		}
		found[id] = append(found[id], row)
		return err
	}, overEach(s, ranges, `
		SELECT `+extentColumns+`, stream FROM extents /* , each */
		WHERE stream = $1 AND end_offset > $2 AND end_offset <= coalesce((
			SELECT min(end_offset) FROM extents AS later WHERE later.stream = $1 AND later.end_offset >= $3
		), $3)`, func(r catalog.Range) []any { return []any{int64(r.Stream), r.From, r.Until} }))
	if err != nil {
		return nil, err
	}
	for id, rows := range found {
		slices.SortFunc(rows, func(a, b extentRow) int { return cmp.Compare(a.end(), b.end()) })
		found[id] = slices.CompactFunc(rows, func(a, b extentRow) bool { return a.end() == b.end() })
	}
	return found, nil
}

func (c engineCatalog) ExtentsIn(ctx context.Context, ranges []catalog.Range) (map[core.StreamID][]catalog.Extent, error) {
	byStream := map[core.StreamID][]catalog.Range{}
	for _, r := range ranges {
		byStream[r.Stream] = append(byStream[r.Stream], r)
	}
	wanted, objects := map[core.StreamID][]extent{}, map[int64]catalog.Object{}
	err := c.db.snapshot(ctx, func(s *session) error {
		rows, err := rowsIn(s, ranges)
		if err != nil {
			return err
		}
		var numbers []int64
		for id, own := range rows {
			wanted[id] = slices.DeleteFunc(slices.Concat(own...), func(x extent) bool {
				return !slices.ContainsFunc(byStream[id], func(r catalog.Range) bool { return x.End > r.From && x.Start < r.Until })
			})
			numbers = append(numbers, mapped(wanted[id], func(x extent) int64 { return x.object })...)
		}
		slices.Sort(numbers)
		return s.eachOfAll(func(row scanner) error {
			var number int64
			var o catalog.Object
			err := row.Scan(&number, &o.Key, &o.Size, &o.TrailerSize, &o.FullSized)
			objects[number] = o
			return err
		}, overList(s, slices.Compact(numbers), `SELECT number, key, size, trailer_size, settled FROM objects WHERE number IN (...)`))
	})
	if err != nil {
		return nil, err
	}
	extents := make(map[core.StreamID][]catalog.Extent, len(wanted))
	for id, own := range wanted {
		extents[id] = mapped(own, func(x extent) catalog.Extent {
			x.Object = objects[x.object]
			return x.Extent
		})
	}
	return extents, nil
}
