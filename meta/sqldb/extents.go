package sqldb

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

// An extent knows its object by number. Its Object is filled in only for a reader.
type extent struct {
	catalog.Extent
	object int64
}

// An extentRow is one extent, or many that are folded.
type extentRow []extent

func (r extentRow) end() int64 { return r[len(r)-1].End }

const extentColumns = `start_offset, end_offset, object, bytes, max_timestamp, append_time, folded`

// scanExtents scans [extentColumns], and any that follow them into more.
func scanExtents(row scanner, into *extentRow, more ...any) (err error) {
	*into = make(extentRow, 1)
	x := &(*into)[0]
	var object sql.NullInt64
	var folded []byte
	err = row.Scan(slices.Concat([]any{&x.Start, &x.End, &object, &x.Bytes, &x.MaxTimestamp, &x.AppendTime, &folded}, more)...)
	if x.object = object.Int64; err == nil && !object.Valid {
		*into, err = unfold(x.Start, x.End, folded)
	}
	return err
}

func scanOnlyExtents(row scanner, into *extentRow) error { return scanExtents(row, into) }

// extentRows reads up to limit rows of a stream that end after an offset.
func extentRows(s *session, id core.StreamID, after int64, limit int) ([]extentRow, error) {
	return collect(s, scanOnlyExtents,
		`SELECT `+extentColumns+` FROM extents WHERE stream = $1 AND end_offset > $2 ORDER BY end_offset LIMIT $3`, int64(id), after, limit)
}

// replaceRows removes a stream's consecutive rows, and makes one of kept, unless that is empty.
func replaceRows(s *session, id core.StreamID, rows []extentRow, kept extentRow) error {
	_, err := s.exec(`DELETE FROM extents WHERE stream = $1 AND end_offset BETWEEN $2 AND $3`, int64(id), rows[0].end(), rows[len(rows)-1].end())
	if err != nil || len(kept) == 0 {
		return err
	}
	return putRows(s, []streamRow{{id, kept}})
}

type rowKey struct {
	stream core.StreamID
	end    int64
}

type streamRow struct {
	stream  core.StreamID
	extents extentRow
}

func putRows(s *session, rows []streamRow) error {
	return execEach(s, rows, `INSERT INTO extents (stream, `+extentColumns+`) `+s.valuesOfEach(`$1, $2, $3, $4, $5, $6, $7, $8`), func(r streamRow) []any {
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

// foldedFields are stored as signed varints, each less that of the extent before.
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

var errEnough = errors.New("no more rows are needed")

func (c engineCatalog) Extents(ctx context.Context, q catalog.ExtentQuery) (extents []catalog.Extent, err error) {
	err = c.db.read(ctx, func(s *session) error {
		var found []extent
		err := s.each(func(scanned scanner) error {
			var row extentRow
			var o catalog.Object
			if err := scanExtents(scanned, &row, &o.Key, &o.Size, &o.TrailerSize, &o.FullSized); err != nil {
				return err
			}
			row[0].Object = o
			found = append(found, slices.DeleteFunc(row, func(x extent) bool { return x.End <= q.From || x.MaxTimestamp < q.MinTimestamp })...)
			if len(found) >= q.Limit {
				return errEnough
			}
			return nil
		}, `
			SELECT `+extentColumns+`, coalesce(key, ''), coalesce(size, 0), coalesce(trailer_size, 0), coalesce(settled, FALSE)
			FROM extents LEFT JOIN objects ON objects.number = object
			WHERE stream = $1 AND end_offset > $2 AND max_timestamp >= $3 ORDER BY end_offset LIMIT $4`,
			int64(q.Stream), q.From, q.MinTimestamp, q.Limit+1) // the first row may have no extent that is wanted
		if err != nil && !errors.Is(err, errEnough) {
			return err
		}
		extents = make([]catalog.Extent, min(len(found), q.Limit))
		for i := range extents {
			if err := found[i].findObject(s); err != nil {
				return err
			}
			extents[i] = found[i].Extent
		}
		return nil
	})
	return extents, err
}

// findObject reads what the join could not. The object may have been collected
// since, which a second look at the extents will show.
func (x *extent) findObject(s *session) error {
	if o := &x.Object; o.Key == "" {
		err := s.row(`SELECT key, size, trailer_size, settled FROM objects WHERE number = $1`, x.object).Scan(&o.Key, &o.Size, &o.TrailerSize, &o.FullSized)
		return ifNoRow(err, fmt.Errorf("%w: the catalog has no object %d, for the offsets from %d", core.ErrDamaged, x.object, x.Start))
	}
	return nil
}
