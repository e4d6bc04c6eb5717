package core_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/engine/vfstest"
	"github.com/pico/pico/internal/propertytest"
)

// A modelStream has one idempotent producer, which after any doubt sends again
// all that has not been acknowledged. Record i must end up at offset i.
type modelStream struct {
	id           core.StreamID
	values       []string
	acknowledged int
	start        int64
	inFlight     []core.Pending
}

// dice makes one call in eight fail, before or after it has taken effect, and
// delays the rest so that they finish out of order.
type dice struct {
	mu     sync.Mutex
	random *rand.Rand
}

func (d *dice) roll(run func() error) error {
	d.mu.Lock()
	fate, delay := d.random.IntN(16), time.Duration(d.random.IntN(20))*time.Millisecond
	d.mu.Unlock()
	if fate == 0 {
		return errInjected
	}
	time.Sleep(delay)
	if err := run(); err != nil || fate != 1 {
		return err
	}
	return errInjected
}

func (r *rig) injectFaults(d *dice) {
	r.catalog.setHook(func(ctx context.Context, method string, run func() error) error {
		// The models do not retry their trims and deletes, each of which waits for a cut until a deadline.
		if _, isAwaited := ctx.Deadline(); method == "Cut" && isAwaited {
			return run()
		}
		return d.roll(run)
	})
	r.store.SetHook(func(_ context.Context, _ storetest.Call, run func() error) error { return d.roll(run) })
	if r.disk != nil {
		r.disk.SetHook(func(op vfstest.Op, _ string) error {
			if op == vfstest.Write || op == vfstest.Sync || op == vfstest.Link {
				return d.roll(func() error { return nil })
			}
			return nil
		})
	}
}

// advance notes the answers that have come, and sends what is due.
func (s *modelStream) advance(r *rig) {
	for len(s.inFlight) > 0 {
		receipt, err := outcome(s.inFlight[0])
		if err != nil {
			break
		}
		if receipt.Offset != int64(s.acknowledged) {
			r.Fatalf("record %d of stream %d was acknowledged at %d", s.acknowledged, s.id, receipt.Offset)
		}
		s.inFlight, s.acknowledged = s.inFlight[1:], s.acknowledged+1
	}
	for next := s.acknowledged + len(s.inFlight); next < len(s.values) && len(s.inFlight) < 5; next++ {
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		p := r.Submit(ctx, s.id, sequenced(int32(next), s.values[next]))
		if cancel(); p.Refused() != nil {
			return
		}
		s.inFlight = append(s.inFlight, p)
	}
}

func (s *modelStream) verify(r *rig) {
	var want []string
	for i := int(s.start); i < len(s.values); i++ {
		want = append(want, fmt.Sprint(i, ":", s.values[i]))
	}
	got := r.contents(s.id)
	if len(got) < s.acknowledged-int(s.start) || len(got) > len(want) || !slices.Equal(got, want[:len(got)]) {
		r.Fatalf("stream %d has %d acknowledged and holds %.12q, want a prefix of %.12q", s.id, s.acknowledged, got, want)
	}
}

func TestNothingAcknowledgedIsLostThroughFaultsAndCrashes(t *testing.T) {
	for seed := range propertytest.Seeds(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			onEveryForm(t, 256<<10, func(r *rig) { runModel(r, seed) })
		})
	}
}

func runModel(r *rig, seed uint64) {
	random, faults := rand.New(rand.NewPCG(seed, 1)), &dice{random: rand.New(rand.NewPCG(seed, 2))}
	r.config = core.Config{
		LogCacheBytes: 256 << 10, BlockCacheBytes: 64 << 10,
		DeleteGrace: 100 * time.Millisecond,
	}
	r.node.CheckpointInterval = 300 * time.Millisecond
	streams := []*modelStream{{id: r.start()}, {id: r.create()}, {id: r.create()}}
	for range 8 {
		r.injectFaults(faults)
		for range random.IntN(60) {
			s := streams[random.IntN(len(streams))]
			s.values = append(s.values, fmt.Sprint(len(s.values), filler(random.IntN(2)*random.IntN(60<<10))))
			if random.IntN(10) == 0 {
				s.inFlight = nil // the producer timed out
			}
			s.advance(r)
			time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
		}
		// The next start may itself die part way.
		r.crash(random)
		r.injectFaults(faults)
		if e, err := r.tryOpen(); err == nil {
			r.Engine = e
		}
		r.crash(random)
		r.open()
		for _, s := range streams {
			s.verify(r)
			s.inFlight = nil
			if random.IntN(8) == 0 {
				s.start = max(s.start, int64(random.IntN(s.acknowledged+1)))
				r.must(r.Trim(r.Context(), s.id, s.start))
			}
		}
	}
	for _, s := range streams {
		for tries := 0; s.acknowledged < len(s.values); tries++ {
			if s.advance(r); tries > 1000 {
				r.Fatalf("stream %d makes no progress after the faults", s.id)
			}
		}
		s.verify(r)
	}
}
