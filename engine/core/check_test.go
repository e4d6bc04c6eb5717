package core_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/engine/storetest"
)

func TestCheckNamesWhatDamageTouches(t *testing.T) {
	rewrite := func(change func([]byte) []byte) func(*rig, string) {
		return func(r *rig, key string) {
			data, err := r.store.Get(r.Context(), key, 0, -1)
			r.must(err)
			r.must(r.store.Put(r.Context(), key, [][]byte{change(data)}))
		}
	}
	for name, c := range map[string]struct {
		harm func(r *rig, key string)
		want []string
	}{
		"none":      {func(*rig, string) {}, nil},
		"a bit":     {func(r *rig, key string) { r.flipBit(key, 700<<10) }, []string{"1:1-2 checksum"}},
		"missing":   {func(r *rig, key string) { r.must(r.store.Delete(r.Context(), []string{key})) }, []string{"1:0-2 missing", "2:0-1 missing"}},
		"cut short": {rewrite(func(data []byte) []byte { return data[:1000] }), []string{"1:0-2 short", "2:0-1 short"}},
		"too long":  {rewrite(func(data []byte) []byte { return append(data, 0) }), []string{"0:0-0 many"}},
		"no extent": {func(r *rig, _ string) { r.catalog.Catalog = noExtents{r.catalog.Catalog, 2} }, []string{"0:0-0 to 1", "2:0-1 no object"}},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, catalog.LogObjects, func(r *rig) {
				a, b := r.start(), r.create()
				for _, id := range []core.StreamID{a, a, b} {
					r.put(id, plain(filler(600<<10)))
				}
				r.must(r.Close(r.Context()))
				c.harm(r, r.keys("data/")[0])
				r.store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
					if call.Op == storetest.Put || call.Op == storetest.Delete {
						r.Errorf("the check made the call %+v", call)
					}
					return run()
				})
				if got := r.faults(); !slices.EqualFunc(got, c.want, func(f repair.Fault, want string) bool {
					place, mention, _ := strings.Cut(want, " ")
					return fmt.Sprintf("%d:%d-%d", f.Stream, f.Start, f.End) == place && strings.Contains(f.Err.Error(), mention)
				}) {
					r.Fatalf("got %+v, want %q", got, c.want)
				}
			})
		})
	}
}

type noExtents struct {
	catalog.Catalog
	of core.StreamID
}

func (c noExtents) Extents(ctx context.Context, q catalog.ExtentQuery) ([]catalog.Extent, error) {
	if q.Stream == c.of {
		return nil, nil
	}
	return c.Catalog.Extents(ctx, q)
}

func (c noExtents) ExtentsIn(ctx context.Context, ranges []catalog.Range) (map[core.StreamID][]catalog.Extent, error) {
	return c.Catalog.ExtentsIn(ctx, slices.DeleteFunc(ranges, func(r catalog.Range) bool { return r.Stream == c.of }))
}
