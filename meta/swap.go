package meta

import (
	"context"
	"slices"

	"github.com/pico/pico/engine"
)

func (c catalog) Swap(ctx context.Context, r engine.Rewrite) (made int, err error) {
	err = c.db.write(ctx, func(s *session) error {
		if err := lockLiveLog(s, r.Log); err != nil {
			return err
		}
		w := swapper{s: s, under: r.Under, lost: ledger{}, numbers: map[string]int64{}}
		var added []streamExtent
		for _, swap := range r.Swaps {
			taken, err := w.take(swap)
			if err != nil {
				return err
			}
			if taken {
				added = append(added, streamExtent{swap.Stream, swap.New})
			}
		}
		made = len(added)
		// An object of a rewrite has no slack, so it is spoiled only by a swap that failed.
		if err := publish(s, birth{log: r.Log, generation: r.Generation, spoiled: true}, r.Objects, added); err != nil {
			return err
		}
		if err := w.lost.settle(s); err != nil {
			return err
		}
		return refile(s, r)
	})
	return made, err
}

type swapper struct {
	s     *session
	under *engine.Policy
	lost  ledger
	// numbers has those of the objects that have been looked up, by key.
	numbers map[string]int64
}

// take removes a swap's old extents, if they are exactly as it says.
func (w swapper) take(swap engine.Swap) (taken bool, _ error) {
	if w.under != nil {
		changed, err := w.s.exec(`UPDATE streams SET policy = policy WHERE number = $1 AND policy = $2`, int64(swap.Stream), encodePolicy(*w.under).text)
		if err != nil || changed == 0 {
			return false, err
		}
	}
	from, until := swap.Old[0].Start, swap.Old[len(swap.Old)-1].End
	rows, err := extentRows(w.s, swap.Stream, from, len(swap.Old))
	if err != nil {
		return false, err
	}
	rows = slices.DeleteFunc(rows, func(r extentRow) bool { return r[0].Start >= until })
	all := slices.Concat(rows...)
	first := slices.IndexFunc(all, func(x extent) bool { return x.Start == from })
	if first < 0 || len(all)-first < len(swap.Old) {
		return false, nil
	}
	old := all[first:][:len(swap.Old)]
	for i, want := range swap.Old {
		number, err := w.numberOf(want.Object.Key)
		if err != nil || old[i].object != number || old[i].Start != want.Start || old[i].End != want.End {
			return false, err
		}
	}
	w.lost.release(old...)
	if err := replaceRows(w.s, swap.Stream, rows, all[:first], all[first+len(old):]); err != nil {
		return false, err
	}
	// After a trim that the rewrite did not see, the new object is spoiled in its turn.
	return true, markUntidy(w.s, `number = $1 AND start_offset > $2`, int64(swap.Stream), swap.New.Start)
}

// numberOf is 0 for an object that is gone.
func (w swapper) numberOf(key string) (number int64, err error) {
	number, known := w.numbers[key]
	if !known {
		err = ifNoRow(w.s.row(`SELECT number FROM objects WHERE key = $1`, key).Scan(&number), nil)
		w.numbers[key] = number
	}
	return number, err
}

func refile(s *session, r engine.Rewrite) error {
	for _, key := range r.Joined {
		if _, err := s.exec(`UPDATE objects SET generation = $2 WHERE key = $1`, key, r.Generation); err != nil {
			return err
		}
	}
	for _, key := range r.Held {
		if _, err := s.exec(`UPDATE objects SET held_until = $2 WHERE key = $1`, key, r.HeldUntil); err != nil {
			return err
		}
	}
	return nil
}
