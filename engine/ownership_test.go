package engine_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/catalog"
	"github.com/pico/pico/internal/wiring"
)

// withNodes starts shared engines, of which the first is the rig's and has every shard.
func withNodes(t *testing.T, count int, test func(*rig, []*engine.Engine)) {
	t.Helper()
	withRig(t, catalog.LogObjects, func(r *rig) {
		var nodes []*engine.Engine
		for id := range int32(count) {
			r.config = engine.Config{Wiring: wiring.Config{Shared: true, NodeID: id}}
			r.open()
			nodes = append(nodes, r.Engine)
		}
		r.Engine = nodes[0]
		r.must(r.Wiring().Claim(catalog.AllShards()))
		pass(0) // or the collector, which a claim wakes, may be the first to meet a fence
		test(r, nodes)
	})
}

// move hands a stream's shard from the rig's engine to another, which becomes the rig's.
func (r *rig) move(id engine.StreamID, to *engine.Engine) {
	r.Helper()
	r.must(r.Wiring().Release([]int{catalog.ShardOf(id)}))
	r.Engine = to
	r.must(r.Wiring().Claim([]int{catalog.ShardOf(id)}))
}

func TestAShardMovesBothWaysWithAllItsState(t *testing.T) {
	withNodes(t, 2, func(r *rig, nodes []*engine.Engine) {
		id, stays := r.create(), r.create()
		r.put(id, sequenced(0, "a"))
		changed := make(chan struct{}, 1)
		_, err := r.watch(id, changed)
		r.must(err)
		r.move(id, nodes[1])
		<-changed
		r.wantError(errorOf(nodes[0].Append(r.Context(), id, plain("x"))), engine.ErrNotOwner)
		r.must(errorOf(nodes[0].Append(r.Context(), stays, plain("x"))))
		if !r.put(id, sequenced(0, "a")).Duplicate {
			r.Fatal("the new owner did not know the producer")
		}
		r.put(id, sequenced(1, "b"))

		r.move(id, nodes[0]) // to a log with a lower number
		r.put(id, sequenced(2, "c"))
		r.move(id, nodes[1])
		r.want(id, "0:a", "1:b", "2:c")
		if lease, _ := r.Wiring().Lease(catalog.ShardOf(id)); lease.Epoch != 3 {
			r.Fatalf("after three moves the epoch is %d", lease.Epoch)
		}
	})
}

func TestAShardIsFreeOnlyOnceItsLastAppendIsCheckpointed(t *testing.T) {
	for _, broken := range []string{"logs/", "data/"} {
		withNodes(t, 2, func(r *rig, nodes []*engine.Engine) {
			id, mend := r.create(), r.failPuts(broken)
			pending, released := r.submit(id, plain("a")), make(chan error)
			go func() { released <- nodes[0].Wiring().Release([]int{catalog.ShardOf(id)}) }()
			pass(time.Second)
			r.wantError(errorOf(r.Append(r.Context(), id, plain("late"))), engine.ErrNotOwner)
			r.Engine = nodes[1]
			r.must(r.Wiring().Claim([]int{catalog.ShardOf(id)}))
			r.wantError(errorOf(r.Stat(r.Context(), id)), engine.ErrNotOwner)

			mend()
			r.must(<-released)
			r.must(errorOf(outcome(pending)))
			r.must(r.Wiring().Claim([]int{catalog.ShardOf(id)}))
			r.want(id, "0:a")
		})
	}
}

func TestAStreamThatWasLoadingAsItsShardLeftIsNotKept(t *testing.T) {
	withNodes(t, 2, func(r *rig, nodes []*engine.Engine) {
		id, proceed, stat := r.create(), make(chan struct{}), make(chan engine.StreamInfo)
		r.catalog.on("Streams", func(_ context.Context, run func() error) error {
			r.catalog.setHook(nil)
			defer func() { <-proceed }()
			return run()
		})
		go func() {
			info, _ := nodes[0].Stat(r.Context(), id)
			stat <- info
		}()
		pass(0)
		r.move(id, nodes[1])
		r.put(id, plain("a"))
		r.move(id, nodes[0])
		if close(proceed); (<-stat).End != 1 {
			r.Fatal("the stream is as it was before it left")
		}
	})
}

func TestAnOwnerThatWasTakenOverRefusesNothingForGoodAndComesBack(t *testing.T) {
	for name, ask := range map[string]func(*rig, *engine.Engine, engine.StreamID) error{
		"an append": func(r *rig, e *engine.Engine, id engine.StreamID) error {
			_, err := e.Append(r.Context(), id, plain("x"))
			r.wantError(err, engine.ErrUnknownOutcome)
			return engine.ErrNotOwner
		},
		"a sequence": func(r *rig, e *engine.Engine, id engine.StreamID) error {
			return errorOf(e.Append(r.Context(), id, sequenced(2, "x")))
		},
		"a match": func(r *rig, e *engine.Engine, id engine.StreamID) error {
			return errorOf(e.Append(r.Context(), id, engine.Append{Close: true, Match: new(int64(2))}))
		},
		"an offset": func(r *rig, e *engine.Engine, id engine.StreamID) error {
			return errorOf(e.Read(r.Context(), id, engine.Read{From: 2}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withNodes(t, 2, func(r *rig, nodes []*engine.Engine) {
				id, old := r.create(), r.Wiring().Log()
				r.put(id, sequenced(0, "a"))
				r.Engine = nodes[1]
				r.must(r.Wiring().TakeOver(r.Context(), old))
				r.must(r.Wiring().Claim(catalog.AllShards()))
				r.put(id, sequenced(1, "b"))
				r.wantError(ask(r, nodes[0], id), engine.ErrNotOwner)

				pass(time.Second)
				r.move(id, nodes[0])
				r.put(id, sequenced(2, "c"))
				r.want(id, "0:a", "1:b", "2:c")
			})
		})
	}
}

func TestASecondStartOfANodeIsNotTakenOverByTheFirst(t *testing.T) {
	withNodes(t, 2, func(r *rig, nodes []*engine.Engine) {
		id := r.create()
		r.put(id, plain("a"))
		r.config.Wiring.NodeID = 0
		r.open()
		r.must(r.Wiring().Claim(catalog.AllShards()))
		r.wantError(nodes[0].Wiring().CheckLive(r.Context()), engine.ErrNotOwner)
		pass(time.Second)
		r.must(nodes[1].Wiring().CheckLive(r.Context()))
		r.put(id, plain("b"))
		r.want(id, "0:a", "1:b")
	})
}

func TestRecordsAndUpkeepSurviveRandomMovesAndTakeovers(t *testing.T) {
	withNodes(t, 3, func(r *rig, nodes []*engine.Engine) {
		random, ids := rand.New(rand.NewPCG(1, 2)), make([]engine.StreamID, 12)
		written, stop := make([][]string, len(ids)), make(chan struct{})
		var writers sync.WaitGroup
		for i := range ids {
			ids[i] = r.create()
			writers.Go(func() {
				for try := 0; ; try++ {
					select {
					case <-stop:
						return
					case <-time.After(time.Second):
					}
					sequence := len(written[i])
					if _, err := nodes[try%len(nodes)].Append(r.Context(), ids[i], sequenced(int32(sequence), "v")); err == nil {
						written[i] = append(written[i], fmt.Sprint(sequence, ":v"))
					}
				}
			})
		}
		for range 60 {
			pass(time.Duration(random.IntN(20)) * time.Second)
			from, to := nodes[random.IntN(len(nodes))], nodes[random.IntN(len(nodes))]
			if from != to && random.IntN(4) == 0 {
				r.must(to.Wiring().TakeOver(r.Context(), from.Wiring().Log()))
				_ = from.Wiring().CheckLive(r.Context())
				pass(time.Second)
			} else {
				r.must(from.Wiring().Release(random.Perm(catalog.Shards)[:catalog.Shards/2]))
			}
			r.must(to.Wiring().Claim(catalog.AllShards()))
		}
		pass(10 * time.Second)
		close(stop)
		writers.Wait()
		pass(20 * time.Minute)
		for i, id := range ids {
			r.Engine = nodes[slices.IndexFunc(nodes, func(e *engine.Engine) bool { return errorOf(e.Wiring().Lease(catalog.ShardOf(id))) == nil })]
			r.want(id, written[i]...)
		}
		summary, err := engine.Check(r.Context(), engine.CheckConfig{
			Store: r.store, Catalog: r.catalog, Found: func(f engine.Fault) { r.Error(f.Err) }, Progress: func(int64, int64) {},
		})
		if r.must(err); summary.Extents > 4*summary.Streams || int(summary.Objects) != len(r.keys("data/")) {
			r.Fatalf("upkeep has left %+v, and %d objects", summary, len(r.keys("data/")))
		}
	})
}
