package core_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/internal/checktest"
)

// withNodes starts shared engines, of which the first is the rig's and has every shard.
func withNodes(t *testing.T, count int, test func(*rig, []*core.Engine)) {
	t.Helper()
	withRig(t, catalog.LogObjects, func(r *rig) {
		var nodes []*core.Engine
		for id := range int32(count) {
			r.node = core.Node{Shared: true, NodeID: id}
			r.open()
			nodes = append(nodes, r.Engine)
		}
		r.Engine = nodes[0]
		r.must(r.Claim(catalog.AllShards()))
		pass(0) // or the collector, which a claim wakes, may be the first to meet a fence
		test(r, nodes)
	})
}

// move hands a stream's shard from the rig's engine to another, which becomes the rig's.
func (r *rig) move(id core.StreamID, to *core.Engine) {
	r.Helper()
	r.must(r.Release([]int{catalog.ShardOf(id)}))
	r.Engine = to
	r.must(r.Claim([]int{catalog.ShardOf(id)}))
}

func TestAnAppendForOneLeaderEpochIsRefusedOnceItsShardHasBeenAway(t *testing.T) {
	withNodes(t, 2, func(r *rig, nodes []*core.Engine) {
		id, a := r.create(), plain("a")
		a.EpochBase, a.LeaderEpoch = 5, new(5+checktest.Must(r.Lease(catalog.ShardOf(id))).Epoch)
		r.put(id, a)
		r.move(id, nodes[1])
		r.move(id, nodes[0])
		r.wantError(r.Submit(r.Context(), id, a).Refused(), core.ErrNotOwner)
		r.want(id, "0:a")
	})
}

func TestAShardMovesBothWaysWithAllItsState(t *testing.T) {
	withNodes(t, 2, func(r *rig, nodes []*core.Engine) {
		id, stays := r.create(), r.create()
		r.put(id, sequenced(0, "a"))
		changed := make(chan struct{}, 1)
		_, err := r.watch(id, changed)
		r.must(err)
		r.move(id, nodes[1])
		<-changed
		r.wantError(checktest.ErrorOf(nodes[0].Append(r.Context(), id, plain("x"))), core.ErrNotOwner)
		r.must(checktest.ErrorOf(nodes[0].Append(r.Context(), stays, plain("x"))))
		if !r.put(id, sequenced(0, "a")).Duplicate {
			r.Fatal("the new owner did not know the producer")
		}
		r.put(id, sequenced(1, "b"))

		r.move(id, nodes[0]) // to a log with a lower number
		r.put(id, sequenced(2, "c"))
		r.move(id, nodes[1])
		r.want(id, "0:a", "1:b", "2:c")
		if lease, _ := r.Lease(catalog.ShardOf(id)); lease.Epoch != 3 {
			r.Fatalf("after three moves the epoch is %d", lease.Epoch)
		}
	})
}

func TestAShardIsFreeOnlyOnceItsLastAppendIsCheckpointed(t *testing.T) {
	for _, broken := range []string{"logs/", "data/"} {
		withNodes(t, 2, func(r *rig, nodes []*core.Engine) {
			id, mend := r.create(), r.failPuts(broken)
			pending, released := r.submit(id, plain("a")), make(chan error)
			go func() { released <- nodes[0].Release([]int{catalog.ShardOf(id)}) }()
			pass(time.Second)
			r.wantError(checktest.ErrorOf(r.Append(r.Context(), id, plain("late"))), core.ErrNotOwner)
			r.Engine = nodes[1]
			r.must(r.Claim([]int{catalog.ShardOf(id)}))
			r.wantError(checktest.ErrorOf(r.Stat(r.Context(), id)), core.ErrNotOwner)

			mend()
			r.must(<-released)
			r.must(checktest.ErrorOf(outcome(pending)))
			r.must(r.Claim([]int{catalog.ShardOf(id)}))
			r.want(id, "0:a")
		})
	}
}

func TestAStreamThatWasLoadingAsItsShardLeftIsNotKept(t *testing.T) {
	withNodes(t, 2, func(r *rig, nodes []*core.Engine) {
		id, proceed, stat := r.create(), make(chan struct{}), make(chan core.StreamInfo)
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
	for name, ask := range map[string]func(*rig, *core.Engine, core.StreamID) error{
		"an append": func(r *rig, e *core.Engine, id core.StreamID) error {
			_, err := e.Append(r.Context(), id, plain("x"))
			r.wantError(err, core.ErrUnknownOutcome)
			return core.ErrNotOwner
		},
		"a sequence": func(r *rig, e *core.Engine, id core.StreamID) error {
			return checktest.ErrorOf(e.Append(r.Context(), id, sequenced(2, "x")))
		},
		"a match": func(r *rig, e *core.Engine, id core.StreamID) error {
			return checktest.ErrorOf(e.Append(r.Context(), id, core.Append{Close: true, Match: new(int64(2))}))
		},
		"an offset": func(r *rig, e *core.Engine, id core.StreamID) error {
			return checktest.ErrorOf(e.Read(r.Context(), id, core.Read{From: 2}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withNodes(t, 2, func(r *rig, nodes []*core.Engine) {
				id, old := r.create(), r.Log()
				r.put(id, sequenced(0, "a"))
				r.Engine = nodes[1]
				r.must(r.TakeOver(r.Context(), old))
				r.must(r.Claim(catalog.AllShards()))
				r.put(id, sequenced(1, "b"))
				r.wantError(ask(r, nodes[0], id), core.ErrNotOwner)

				pass(time.Second)
				r.move(id, nodes[0])
				r.put(id, sequenced(2, "c"))
				r.want(id, "0:a", "1:b", "2:c")
			})
		})
	}
}

func TestASecondStartOfANodeIsNotTakenOverByTheFirst(t *testing.T) {
	withNodes(t, 2, func(r *rig, nodes []*core.Engine) {
		id := r.create()
		r.put(id, plain("a"))
		r.node.NodeID = 0
		r.open()
		r.must(r.Claim(catalog.AllShards()))
		r.wantError(nodes[0].CheckLive(r.Context()), core.ErrNotOwner)
		pass(time.Second)
		r.must(nodes[1].CheckLive(r.Context()))
		r.put(id, plain("b"))
		r.want(id, "0:a", "1:b")
	})
}

func TestRecordsAndUpkeepSurviveRandomMovesAndTakeovers(t *testing.T) {
	withNodes(t, 3, func(r *rig, nodes []*core.Engine) {
		random, ids := rand.New(rand.NewPCG(1, 2)), make([]core.StreamID, 12)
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
				r.must(to.TakeOver(r.Context(), from.Log()))
				_ = from.CheckLive(r.Context())
				pass(time.Second)
			} else {
				r.must(from.Release(random.Perm(catalog.Shards)[:catalog.Shards/2]))
			}
			r.must(to.Claim(catalog.AllShards()))
		}
		pass(10 * time.Second)
		close(stop)
		writers.Wait()
		pass(20 * time.Minute)
		for i, id := range ids {
			r.Engine = nodes[slices.IndexFunc(nodes, func(e *core.Engine) bool { return checktest.ErrorOf(e.Lease(catalog.ShardOf(id))) == nil })]
			r.want(id, written[i]...)
		}
		summary, err := repair.Check(r.Context(), repair.CheckConfig{
			Store: r.store, Catalog: r.catalog, Found: func(f repair.Fault) { r.Error(f.Err) }, Progress: func(int64, int64) {},
		})
		if r.must(err); summary.Extents > 4*summary.Streams || int(summary.Objects) != len(r.keys("data/")) {
			r.Fatalf("upkeep has left %+v, and %d objects", summary, len(r.keys("data/")))
		}
	})
}
