package core_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/propertytest"
)

// A history has every record that was written, as [rig.committed] shows it.
type history struct {
	// committed is by offset, and open by producer.
	committed map[int64]string
	open      map[*transactor]map[int64]string
}

func TestCommittedReadsFollowAPlainModel(t *testing.T) {
	for seed := range propertytest.Seeds(*modelSeeds) {
		for name, policy := range map[string]core.Policy{"kept": {}, "compacted": {Compaction: &core.Compaction{}}} {
			t.Run(fmt.Sprint(name, seed), func(t *testing.T) {
				onEveryForm(t, 200, func(r *rig) { runTransactionModel(r, rand.New(rand.NewPCG(seed, 5)), policy) })
			})
		}
	}
}

func runTransactionModel(r *rig, random *rand.Rand, policy core.Policy) {
	r.config = core.Config{KeyMapBytes: 256, PurgeAfter: time.Minute}
	r.open()
	id, h := r.createWith(policy), history{map[int64]string{}, map[*transactor]map[int64]string{}}
	producers := []*transactor{r.transactor(id, 1), r.transactor(id, 2), r.transactor(id, 3)}
	for step := range 200 {
		info, err := r.Stat(r.Context(), id)
		r.must(err)
		switch p, choice := producers[random.IntN(len(producers))], random.IntN(20); {
		case choice < 9:
			pair := fmt.Sprint(random.IntN(8), "=", step)
			if p.write(pair); h.open[p] == nil {
				h.open[p] = map[int64]string{}
			}
			h.open[p][info.End] = fmt.Sprint(info.End, ":", pair)
		case choice < 15:
			if p.end(choice < 12); choice < 12 {
				maps.Copy(h.committed, h.open[p])
			}
			delete(h.open, p)
		case choice < 18:
			pass(time.Duration(random.IntN(180)) * time.Second)
		case choice < 19:
			r.crash(random)
			r.open()
		default:
			r.must(r.Trim(r.Context(), id, min(info.Start+random.Int64N(5), info.End)))
		}
		h.check(r, id, random, policy.Compaction != nil)
	}
}

func (h history) check(r *rig, id core.StreamID, random *rand.Rand, compacted bool) {
	info, err := r.Stat(r.Context(), id)
	r.must(err)
	stable := info.End
	for _, records := range h.open {
		stable = min(stable, slices.Min(slices.Collect(maps.Keys(records))))
	}
	if stable = max(stable, info.Start); info.Stable != stable {
		r.Fatalf("got %+v, want it stable at %d", info, stable)
	}
	from := info.Start + random.Int64N(info.End-info.Start+1)/2
	got, err := r.committed(id, from, 1+random.IntN(1000))
	r.must(err)
	var want []string
	hidden := map[string]bool{}
	for offset := stable - 1; offset >= from; offset-- {
		if record := h.committed[offset]; record != "" {
			key, _, _ := strings.Cut(strings.TrimPrefix(record, strconv.FormatInt(offset, 10)), "=")
			if !hidden[key] || slices.Contains(got, record) {
				want = slices.Insert(want, 0, record)
			}
			hidden[key] = compacted
		}
	}
	if !slices.Equal(got, want) {
		r.Fatalf("from %d got %q, want %q", from, got, want)
	}
}
