package checkpoint

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/state"
)

// ReadArchives is [catalog.Catalog.Archives].
type ReadArchives func(context.Context, []catalog.StreamID) (map[catalog.StreamID][]byte, error)

// WholeState is [state.OfRow] with the stream's archive.
func WholeState(ctx context.Context, row catalog.Stream, read ReadArchives) (state.State, error) {
	s, err := state.OfRow(row)
	if err != nil || !s.LacksArchive() {
		return s, err
	}
	whole := s // so that s stays off the heap for the many streams that have no archive
	err = attachArchives(ctx, map[catalog.StreamID]*state.State{row.ID: &whole}, read)
	return whole, err
}

func attachArchives(ctx context.Context, states map[catalog.StreamID]*state.State, read ReadArchives) error {
	if len(states) == 0 {
		return nil
	}
	archives, err := read(ctx, slices.Collect(maps.Keys(states)))
	if err != nil {
		return err
	}
	for id, s := range states {
		if err := s.Attach(archives[id]); err != nil {
			return fmt.Errorf("%w: the catalog's archive of stream %d: %w", object.ErrDamaged, id, err)
		}
	}
	return nil
}
