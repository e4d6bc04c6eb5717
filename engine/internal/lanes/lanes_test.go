package lanes_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pico/pico/engine/internal/lanes"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/retry"
)

const (
	kib, mib      = 1 << 10, 1 << 20
	putTime       = 40 * time.Millisecond
	batchInterval = 100 * time.Millisecond
)

// A rig is lanes that run on a modelled store, in synctest's time.
type rig struct {
	*testing.T
	*lanes.Lanes
	stop    context.CancelCauseFunc
	senders sync.WaitGroup

	mu      sync.Mutex
	objects map[int64][]byte
	puts    int
	putErr  error
}

func withLanes(t *testing.T, budget int64, test func(*rig)) {
	bubbletest.Run(t, func(t *testing.T) {
		ctx, stop := context.WithCancelCause(t.Context())
		r := &rig{T: t, stop: stop, objects: map[int64][]byte{}}
		r.Lanes = lanes.New(budget, lanes.Staging{BatchInterval: batchInterval, Put: r.put, Delete: r.delete})
		var running sync.WaitGroup
		running.Go(func() { r.Lanes.Run(ctx) })
		defer running.Wait()
		defer stop(nil)
		test(r)
	})
}

func (r *rig) put(_ context.Context, object int64, parts [][]byte) error {
	time.Sleep(putTime)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.objects[object], r.puts = bytes.Join(parts, nil), r.puts+1
	return r.putErr
}

func (r *rig) delete(object int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.objects, object)
}

func (r *rig) stored(object int64) []byte {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.objects[object]
}

// makeBusy has the node take so much that it is not quiet for the next second.
func (r *rig) makeBusy() { checktest.NoError(r, r.send(new(lanes.Sender), 8*mib).Wait(r.Context())) }

func (r *rig) send(from *lanes.Sender, size int) *lanes.Batch {
	return r.Choose(from, make([]byte, size))
}

// objectOf waits for a batch's lane, and returns 0 if the batch is inline.
func (r *rig) objectOf(b *lanes.Batch) int64 {
	r.Helper()
	checktest.NoError(r, b.Wait(r.Context()))
	object, _, _ := b.Staged()
	return object
}

// A tally is what has become of some senders' batches. Read it after the rig's senders have finished.
type tally struct {
	mu             sync.Mutex
	inline, staged int
	longestWait    time.Duration
}

// offer starts senders, each of which sends a batch in every interval, and does not wait for answers.
func (r *rig) offer(senders, size int, interval, duration time.Duration) *tally {
	t, data := new(tally), make([]byte, size)
	for i := range senders {
		r.senders.Go(func() {
			time.Sleep(interval * time.Duration(i) / time.Duration(senders))
			var from lanes.Sender
			for range duration / interval {
				b := r.Choose(&from, data)
				r.senders.Go(func() { r.count(t, b, size) })
				time.Sleep(interval)
			}
		})
	}
	return t
}

func (r *rig) count(t *tally, b *lanes.Batch, size int) {
	if err := b.Wait(r.Context()); err != nil {
		r.Error(err)
	}
	defer b.Release()
	defer b.Answered()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.longestWait = max(t.longestWait, time.Since(b.Arrived))
	if _, _, staged := b.Staged(); staged {
		t.staged += size
	} else {
		t.inline += size
	}
}

func TestAQuietNodeStagesNothingAndDelaysNothing(t *testing.T) {
	withLanes(t, 16*mib, func(r *rig) {
		got := r.offer(1, mib, time.Second, 10*time.Second)
		r.senders.Wait()
		if got.inline != 10*mib || got.longestWait > 0 || r.puts > 0 {
			r.Fatalf("after %d PUTs: %+v", r.puts, got)
		}
	})
}

func TestAFirehoseIsStagedAndDoesNotDelayATrickle(t *testing.T) {
	withLanes(t, 16*mib, func(r *rig) {
		const duration = 5 * time.Second
		firehose, trickle := r.offer(1, mib, 50*time.Millisecond, duration), r.offer(1, kib, 10*time.Millisecond, duration)
		r.senders.Wait()
		if firehose.inline > firehose.staged/20 || trickle.staged > 0 || trickle.longestWait > 0 {
			r.Fatalf("the firehose: %+v; the trickle: %+v", firehose, trickle)
		}
		if most := int(duration/batchInterval) + 1; r.puts > most || len(r.objects) > 0 {
			r.Fatalf("%d PUTs, where %d would do, have left %d objects", r.puts, most, len(r.objects))
		}
	})
}

func TestASenderIsABulkSenderOnlyWhileItKeepsMuchInFlight(t *testing.T) {
	withLanes(t, 16*mib, func(r *rig) {
		var from lanes.Sender
		for range 100 {
			r.send(&from, 16*kib).Answered()
		}
		if r.IsBulk(&from) {
			r.Fatal("one batch at a time has made it a bulk sender")
		}
		var inFlight []*lanes.Batch
		for range 100 {
			inFlight = append(inFlight, r.send(&from, 16*kib))
		}
		for _, b := range inFlight {
			b.Answered()
		}
		if !r.IsBulk(&from) {
			r.Fatal("it stopped being a bulk sender as soon as its answers came")
		}
		time.Sleep(5 * time.Second)
		if r.IsBulk(&from) {
			r.Fatal("it is a bulk sender for good")
		}
	})
}

func TestABatchJoinsItsSendersLastOneOnlyWhileThatObjectIsFilling(t *testing.T) {
	withLanes(t, 64*kib, func(r *rig) {
		r.makeBusy()
		var from lanes.Sender
		large, small, others := r.send(&from, 100*kib), r.send(&from, 100), r.send(new(lanes.Sender), 100)
		if !others.Ready() || small.Ready() {
			r.Fatalf("another sender's batch is ready: %t; this sender's: %t", others.Ready(), small.Ready())
		}
		first, second, third := r.objectOf(large), r.objectOf(small), r.objectOf(r.send(&from, 100))
		if first == 0 || second != first || third != 0 {
			r.Fatalf("the batches are in objects %d, %d and %d", first, second, third)
		}
	})
}

func TestTheLightestSendersGetTheBudgetAndTheRestAreStaged(t *testing.T) {
	const budget, seconds = 4 * mib, 10
	withLanes(t, budget, func(r *rig) {
		r.makeBusy()
		heavy := r.offer(50, 16*kib, 50*time.Millisecond, seconds*time.Second) // four times the budget
		time.Sleep(time.Second)                                                // until then, no sender has sent much
		light := r.offer(20, kib, 100*time.Millisecond, (seconds-1)*time.Second)
		r.senders.Wait()
		if light.staged > 0 || light.longestWait > 5*time.Millisecond || heavy.longestWait > 3*batchInterval {
			r.Fatalf("the light senders: %+v; the heavy ones: %+v", light, heavy)
		}
		// One second's worth covers what the budget had saved up, and the queue at the end.
		if inline := light.inline + heavy.inline; inline > budget*(seconds+1) || inline < budget*seconds/2 {
			r.Fatalf("%d bytes a second were inline, with a budget of %d", inline/seconds, budget)
		}
	})
}

func TestTrafficShiftsToTheStoreWhileInsertsAreSlow(t *testing.T) {
	const budget = 16 * mib
	withLanes(t, budget, func(r *rig) {
		inlinePart := func(insertTime time.Duration) float64 {
			var got *tally
			for step := range 1000 {
				if step == 700 { // the average has settled
					got = r.offer(25, 16*kib, 50*time.Millisecond, 3*time.Second) // half the budget
				}
				r.senders.Go(func() { _ = r.TimeInsert(func() error { return retry.Sleep(r.Context(), insertTime) }) })
				time.Sleep(10 * time.Millisecond)
			}
			r.senders.Wait()
			return float64(got.inline) / float64(got.inline+got.staged)
		}
		before, slow, after := inlinePart(time.Millisecond), inlinePart(time.Second), inlinePart(time.Millisecond)
		if before != 1 || slow > 0.25 || slow == 0 || after != 1 {
			r.Fatalf("the inline part went from %.2f to %.2f, and then to %.2f", before, slow, after)
		}
	})
}

func TestTheBudgetShrinksWhileAnInsertHangsAndWhileItIsThrottled(t *testing.T) {
	withLanes(t, 16*mib, func(r *rig) {
		wantAllowed := func(when string, want int64) {
			if _, allowed := r.Rates(); allowed < want || allowed > want+want/100 {
				r.Errorf("%s the node may use %d, want %d", when, allowed, want)
			}
		}
		checktest.NoError(r, r.TimeInsert(func() error {
			time.Sleep(10 * time.Second)
			wantAllowed("during the insert", mib)
			return nil
		}))
		time.Sleep(10 * time.Second)
		wantAllowed("long after the insert", 16*mib)
		r.Throttle(true)
		wantAllowed("while throttled", mib)
	})
}

func TestAnObjectThatNobodyWaitsForIsNotStored(t *testing.T) {
	withLanes(t, mib, func(r *rig) {
		r.makeBusy()
		before := r.puts
		r.send(new(lanes.Sender), 2*mib).Release()
		time.Sleep(time.Second)
		if object := r.objectOf(r.send(new(lanes.Sender), 2*mib)); len(r.stored(object)) != 2*mib || r.puts != before+1 {
			r.Fatalf("after %d more PUTs, object %d has %d bytes", r.puts-before, object, len(r.stored(object)))
		}
	})
}

func TestANodeLeavesEachOtherNodeWhatItUsesUpToAFairPart(t *testing.T) {
	withLanes(t, 1200, func(r *rig) {
		for _, c := range []struct {
			others []int64
			want   int64
		}{
			{[]int64{0, 0}, 1200},
			{[]int64{100, 200}, 900},
			{[]int64{1200}, 600},
			{[]int64{5000, 5000, 5000}, 300},
			{[]int64{5000, 200}, 500},
			{nil, 1200},
		} {
			r.Share(c.others)
			if _, allowed := r.Rates(); allowed != c.want {
				r.Errorf("beside %v the node may use %d, want %d", c.others, allowed, c.want)
			}
		}
	})
}

func TestANodeKeepsToItsPartOfTheBudgetAndReportsItsUse(t *testing.T) {
	const budget, part = 4 * mib, mib
	withLanes(t, budget, func(r *rig) {
		r.Share([]int64{budget, budget, budget})
		got := r.offer(20, 16*kib, 100*time.Millisecond, 10*time.Second)
		time.Sleep(9 * time.Second)
		used, _ := r.Rates()
		r.senders.Wait()
		if got.inline > 12*part || used > part*11/10 || used < part/2 {
			r.Fatalf("it reports %d bytes a second: %+v", used, got)
		}
	})
}

func TestAnObjectHasItsBatchesAsSentAndStaysUntilAllAreReleased(t *testing.T) {
	withLanes(t, 1, func(r *rig) {
		sent := [][]byte{bytes.Repeat([]byte{1}, 100), bytes.Repeat([]byte{2}, 200)}
		want := slices.Concat(sent...)
		first, second := r.Choose(new(lanes.Sender), sent[0]), r.Choose(new(lanes.Sender), sent[1])
		batch.Batch(sent[0]).SetBaseOffset(7) // a repeated PUT may still be reading the parts at admission
		number := r.objectOf(second)
		first.Release()
		if _, position, _ := second.Staged(); position != 100 || !bytes.Equal(r.stored(number), want) {
			r.Fatalf("the second batch is at %d of % x", position, r.stored(number))
		}
		second.Release()
		if r.stored(number) != nil {
			r.Fatal("the object is still there")
		}
	})
}

func TestAFailedPutFailsItsBatchesAndItsObjectIsDeletedOnceThePutHasEnded(t *testing.T) {
	withLanes(t, 1, func(r *rig) {
		r.putErr = errors.New("no answer")
		b := r.send(new(lanes.Sender), 100)
		if err := b.Wait(r.Context()); !errors.Is(err, r.putErr) {
			r.Fatalf("got %v", err)
		}
		b.Release()
		r.send(new(lanes.Sender), 100).Release() // before its PUT
		time.Sleep(time.Second)
		if r.stored(1) != nil || r.stored(2) != nil {
			r.Fatal("an object is left")
		}
	})
}

func TestLanesThatEndFailEveryBatchThatIsWaiting(t *testing.T) {
	withLanes(t, mib, func(r *rig) {
		r.makeBusy()
		queued := r.send(new(lanes.Sender), kib)
		for sent := 0; queued.Ready() && sent < mib; sent += kib {
			queued = r.send(new(lanes.Sender), kib)
		}
		staged, cause := r.send(new(lanes.Sender), mib), errors.New("fenced")
		r.stop(cause)
		synctest.Wait()
		for name, b := range map[string]*lanes.Batch{"queued": queued, "staged": staged, "late": r.send(new(lanes.Sender), kib)} {
			if err := b.Wait(r.Context()); !errors.Is(err, cause) {
				r.Errorf("the %s batch got %v", name, err)
			}
			b.Release()
		}
	})
}
