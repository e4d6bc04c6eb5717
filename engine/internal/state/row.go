package state

import (
	"fmt"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/object"
)

// OfRow decodes a stream's state as of its last checkpoint. The state may lack its archive.
func OfRow(row catalog.Stream) (State, error) {
	s, err := Decode(row.End, row.State)
	if err != nil {
		return s, fmt.Errorf("%w: the catalog's row of stream %d: %w", object.ErrDamaged, row.ID, err)
	}
	return s, nil
}

// StableEnd is where a stream's first open transaction begins as of its last checkpoint, or else its end.
func StableEnd(row catalog.Stream) (int64, error) {
	s, err := OfRow(row)
	return max(min(s.FirstOpen(), row.End), min(row.Start, row.End)), err
}
