package journalsql

import (
	"encoding/binary"
	"fmt"
	"iter"
	"slices"

	"github.com/golang/snappy"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

// A page is a sequence of sections, compressed as one Snappy block. Each item below is one value.
//
//	section  the table's name, the number of key columns, the number of columns, each column's name, the entries, endOfSection
//	entry    presentRow and a value for each column, or deletedRow and a value for each key column
//	value    an unsigned varint N. 0 is NULL. 1 is a number, and a signed varint follows. Otherwise N-2 bytes follow.
//
// A boolean is the number 0 or 1, and a text is its bytes. The key's columns come first.
const (
	endOfSection, presentRow, deletedRow = 0, 1, 2
	nullValue, numberValue, firstLength  = 0, 1, 2
	// kindBytes is the size of the value with which an entry begins.
	kindBytes = 2
)

var errMalformed = fmt.Errorf("%w: a page of the journal is malformed", core.ErrDamaged)

// A pageWriter builds a page. It is also the destination for each column of a result, to which it adds that column's value.
type pageWriter struct {
	out []byte
	// open is the table whose section has not been ended.
	open *table
	// destinations has the writer once for each column of that table, and room for one more.
	destinations []any
}

func (w *pageWriter) putNumber(n int64) { w.out = binary.AppendVarint(append(w.out, numberValue), n) }

func putBytes[T string | []byte](w *pageWriter, b T) {
	w.out = append(binary.AppendUvarint(w.out, uint64(len(b)+firstLength)), b...)
}

// Scan implements [sql.Scanner].
func (w *pageWriter) Scan(source any) error {
	switch v := source.(type) {
	case nil:
		w.out = append(w.out, nullValue)
	case int64:
		w.putNumber(v)
	case bool:
		var n int64
		if v {
			n = 1
		}
		w.putNumber(n)
	case string:
		putBytes(w, v)
	case []byte:
		putBytes(w, v)
	default:
		return fmt.Errorf("the journal cannot store a %T", source)
	}
	return nil
}

// beginEntry starts an entry of a table, and returns the position of its first value.
func (w *pageWriter) beginEntry(t *table, kind int64) int {
	if w.open != t {
		w.endSection()
		putBytes(w, t.name)
		w.putNumber(int64(t.keyCount))
		w.putNumber(int64(len(t.columns)))
		for _, c := range t.columns {
			putBytes(w, c.name)
		}
		w.open, w.destinations = t, slices.Grow(slices.Repeat([]any{w}, len(t.columns)), 1)
	}
	w.putNumber(kind)
	return len(w.out)
}

func (w *pageWriter) endSection() {
	if w.open != nil {
		w.putNumber(endOfSection)
		w.open = nil
	}
}

// finish returns the page, and empties the writer.
func (w *pageWriter) finish() catalog.Page {
	w.endSection()
	page := slices.Clone(snappy.Encode(nil, w.out))
	w.out = w.out[:0]
	return page
}

// A value is NULL, a number, or bytes that belong to its page.
type value struct {
	isNull, isNumber bool
	number           int64
	bytes            []byte
}

// A valueReader returns NULLs once it has met something malformed.
type valueReader struct {
	rest   []byte
	broken bool
}

func (r *valueReader) next() value {
	head, size := binary.Uvarint(r.rest)
	switch rest := r.rest[max(size, 0):]; {
	case size <= 0 || r.broken:
	case head == nullValue:
		r.rest = rest
		return value{isNull: true}
	case head == numberValue:
		if number, size := binary.Varint(rest); size > 0 {
			r.rest = rest[size:]
			return value{isNumber: true, number: number}
		}
	case head-firstLength <= uint64(len(rest)):
		r.rest = rest[head-firstLength:]
		return value{bytes: rest[:head-firstLength]}
	}
	r.broken = true
	return value{isNull: true}
}

// skip returns the encoding of the next count values.
func (r *valueReader) skip(count int) []byte {
	from := r.rest
	for range count {
		r.next()
	}
	return from[:len(from)-len(r.rest)]
}

// A heading is what a section says of its table.
type heading struct {
	table    string
	keyCount int
	columns  []string
}

// An entry is a row, or the key of a deleted row. Its values are still encoded.
type entry struct {
	*heading
	deleted bool
	values  []byte
}

// entriesOf yields a page's entries. The entries of one section share a heading. An error ends the sequence.
func entriesOf(page catalog.Page) iter.Seq2[entry, error] {
	return func(yield func(entry, error) bool) {
		plain, err := snappy.Decode(nil, page)
		r := valueReader{rest: plain, broken: err != nil}
		for len(r.rest) > 0 && !r.broken {
			h := r.heading()
			for kind := r.next().number; kind != endOfSection; kind = r.next().number {
				e, count := entry{heading: h, deleted: kind == deletedRow}, len(h.columns)
				if e.deleted {
					count = h.keyCount
				}
				e.values = r.skip(count)
				if !r.broken && !yield(e, nil) {
					return
				}
			}
		}
		if r.broken {
			yield(entry{}, errMalformed)
		}
	}
}

func (r *valueReader) heading() *heading {
	h := &heading{table: string(r.next().bytes), keyCount: int(r.next().number)}
	for count := r.next().number; count > 0 && !r.broken; count-- {
		h.columns = append(h.columns, string(r.next().bytes))
	}
	r.broken = r.broken || h.keyCount < 1 || h.keyCount > len(h.columns)
	return h
}
