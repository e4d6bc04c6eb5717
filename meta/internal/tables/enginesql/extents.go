package enginesql

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/meta/internal/db"
)

// An extent refers to its object by number. Object is filled in only for readers.
type extent struct {
	catalog.Extent
	object int64
}

// An extentRow is a row of table extents: one extent, or several consecutive extents folded into a blob to save space.
type extentRow []extent

func (r extentRow) end() int64 { return r[len(r)-1].End }

const extentColumns = `start_offset, end_offset, object, bytes, max_timestamp, append_time, folded`

// scanExtents scans [extentColumns], and any that follow them into more.
func scanExtents(row db.Row, into *extentRow, more ...any) (err error) {
	*into = make(extentRow, 1)
	x := &(*into)[0]
	var object sql.NullInt64
	var folded []byte
	err = row.Scan(slices.Concat([]any{&x.Start, &x.End, &object, &x.Bytes, &x.MaxTimestamp, &x.AppendTime, &folded}, more)...)
	x.object = object.Int64
	if err == nil && !object.Valid {
		*into, err = unfold(x.Start, x.End, folded)
	}
	return err
}

// firstRows reads the first rows of a stream. If one is malformed, it reports damaged, and the work does not fail.
func firstRows(s *db.Session, id catalog.StreamID, limit int) (rows []extentRow, damaged bool) {
	rows = db.Collect(s, func(row db.Row, into *extentRow) error {
		err := scanExtents(row, into)
		if errors.Is(err, core.ErrDamaged) {
			damaged = true
			return db.ErrEnough
		}
		return err
	}, `SELECT `+extentColumns+` FROM extents WHERE stream = $1 AND end_offset > $2 ORDER BY end_offset LIMIT $3`, int64(id), -1, limit)
	if damaged {
		return nil, true
	}
	return rows, false
}

// replaceRows replaces consecutive rows of a stream with the single row kept, or with nothing if kept is empty.
func replaceRows(s *db.Session, id catalog.StreamID, rows []extentRow, kept extentRow) {
	s.Exec(`DELETE FROM extents WHERE stream = $1 AND end_offset BETWEEN $2 AND $3`, int64(id), rows[0].end(), rows[len(rows)-1].end())
	if len(kept) > 0 {
		putRows(s, []streamRow{{id, kept}})
	}
}

type rowKey struct {
	stream catalog.StreamID
	end    int64
}

type streamRow struct {
	stream  catalog.StreamID
	extents extentRow
}

func putRows(s *db.Session, rows []streamRow) {
	db.ExecEach(s, rows, `INSERT INTO extents (stream, `+extentColumns+`) `+s.ValuesOfEach(`$1, $2, $3, $4, $5, $6, $7, $8`),
		func(r streamRow) []any {
			all, object := r.extents[0], sql.NullInt64{Int64: r.extents[0].object, Valid: len(r.extents) == 1}
			var folded []byte
			if len(r.extents) > 1 {
				folded = fold(r.extents)
			}
			for _, x := range r.extents[1:] {
				all.End, all.Bytes, all.MaxTimestamp, all.AppendTime = x.End, all.Bytes+x.Bytes, max(all.MaxTimestamp, x.MaxTimestamp), x.AppendTime
			}
			return []any{int64(r.stream), all.Start, all.End, object, all.Bytes, all.MaxTimestamp, all.AppendTime, folded}
		})
}

// foldedFields returns the fields that a fold stores, each as a signed varint of its difference from the previous
// extent.
func (x *extent) foldedFields() [5]*int64 {
	return [...]*int64{&x.End, &x.object, &x.Bytes, &x.MaxTimestamp, &x.AppendTime}
}

func fold(extents extentRow) (folded []byte) {
	var last extent
	for _, x := range extents {
		before := last.foldedFields()
		for i, field := range x.foldedFields() {
			folded = binary.AppendVarint(folded, *field-*before[i])
		}
		last = x
	}
	return folded
}

func unfold(start, end int64, folded []byte) (extents extentRow, _ error) {
	var x extent
	for next := start; len(folded) > 0; next = x.End {
		for _, field := range x.foldedFields() {
			difference, size := binary.Varint(folded)
			if size <= 0 {
				return nil, errBadFold(start)
			}
			*field, folded = *field+difference, folded[size:]
		}
		x.Start = next
		extents = append(extents, x)
	}
	if len(extents) == 0 || extents.end() != end {
		return nil, errBadFold(start)
	}
	return extents, nil
}

func errBadFold(start int64) error {
	return fmt.Errorf("%w: the catalog's folded extents from offset %d are malformed", core.ErrDamaged, start)
}

func (c engineCatalog) Extents(ctx context.Context, q catalog.ExtentQuery) ([]catalog.Extent, error) {
	return db.Get(ctx, c.db.Read, func(s *db.Session) []catalog.Extent {
		var found []extent
		s.Query(func(scanned db.Row) error {
			var row extentRow
			var o catalog.Object
			if err := scanExtents(scanned, &row, &o.Key, &o.Size, &o.TrailerSize, &o.FullSized); err != nil {
				return err
			}
			row[0].Object = o
			found = append(found, slices.DeleteFunc(row, func(x extent) bool { return x.End <= q.From || x.MaxTimestamp < q.MinTimestamp })...)
			if len(found) >= q.Limit {
				return db.ErrEnough
			}
			return nil
		}, `
			SELECT `+extentColumns+`, coalesce(key, ''), coalesce(size, 0), coalesce(trailer_size, 0), coalesce(settled, FALSE)
			FROM extents LEFT JOIN objects ON objects.number = object
			WHERE stream = $1 AND end_offset > $2 AND max_timestamp >= $3 ORDER BY end_offset LIMIT $4`,
			int64(q.Stream), q.From, q.MinTimestamp, q.Limit+1) // the first row may have no extent that is wanted
		return db.Map(found[:min(len(found), q.Limit)], func(x extent) catalog.Extent { return withObject(s, x) })
	})
}

// withObject reads the object of a folded extent, which the join cannot reach. The object may have been collected in
// the meantime; reading the extents again will show that.
func withObject(s *db.Session, x extent) catalog.Extent {
	if o := &x.Object; o.Key == "" {
		missing := fmt.Errorf("%w: the catalog has no object %d, for the offsets from %d", core.ErrDamaged, x.object, x.Start)
		s.Row(`SELECT key, size, trailer_size, settled FROM objects WHERE number = $1`, x.object).
			ScanOr(missing, &o.Key, &o.Size, &o.TrailerSize, &o.FullSized)
	}
	return x.Extent
}

// rowsIn reads each stream's rows that overlap its ranges, in order. It skips a malformed row so that other streams
// are not held up. That stream's readers and pico fsck report the damage.
func rowsIn(s *db.Session, ranges []catalog.Range) map[catalog.StreamID][]extentRow {
	found := map[catalog.StreamID][]extentRow{}
	s.QueryAll(func(scanned db.Row) error {
		var id catalog.StreamID
		var row extentRow
		err := scanExtents(scanned, &row, (*int64)(&id))
		if err == nil {
			found[id] = append(found[id], row)
		} else if errors.Is(err, core.ErrDamaged) {
			return nil
		}
		return err
	}, db.ForEach(s, ranges, `
		SELECT `+extentColumns+`, stream FROM extents /* , each */
		WHERE stream = $1 AND end_offset > $2 AND end_offset <= coalesce((
			SELECT min(end_offset) FROM extents AS later WHERE later.stream = $1 AND later.end_offset >= $3
		), $3)`, func(r catalog.Range) []any { return []any{int64(r.Stream), r.From, r.Until} }))
	for id, rows := range found {
		slices.SortFunc(rows, func(a, b extentRow) int { return cmp.Compare(a.end(), b.end()) })
		found[id] = slices.CompactFunc(rows, func(a, b extentRow) bool { return a.end() == b.end() })
	}
	return found
}

func (c engineCatalog) ExtentsIn(ctx context.Context, ranges []catalog.Range) (map[catalog.StreamID][]catalog.Extent, error) {
	byStream := map[catalog.StreamID][]catalog.Range{}
	for _, r := range ranges {
		byStream[r.Stream] = append(byStream[r.Stream], r)
	}
	wanted, objects := map[catalog.StreamID][]extent{}, map[int64]catalog.Object{}
	err := c.db.Snapshot(ctx, func(s *db.Session) {
		var numbers []int64
		for id, own := range rowsIn(s, ranges) {
			wanted[id] = slices.DeleteFunc(slices.Concat(own...), func(x extent) bool {
				return !slices.ContainsFunc(byStream[id], func(r catalog.Range) bool { return x.End > r.From && x.Start < r.Until })
			})
			numbers = append(numbers, db.Map(wanted[id], func(x extent) int64 { return x.object })...)
		}
		slices.Sort(numbers)
		s.QueryAll(func(row db.Row) error {
			var number int64
			var o catalog.Object
			err := row.Scan(&number, &o.Key, &o.Size, &o.TrailerSize, &o.FullSized)
			objects[number] = o
			return err
		}, db.ForList(s, slices.Compact(numbers), `SELECT number, key, size, trailer_size, settled FROM objects WHERE number IN (...)`))
	})
	if err != nil {
		return nil, err
	}
	extents := make(map[catalog.StreamID][]catalog.Extent, len(wanted))
	for id, own := range wanted {
		extents[id] = db.Map(own, func(x extent) catalog.Extent {
			x.Object = objects[x.object]
			return x.Extent
		})
	}
	return extents, nil
}
