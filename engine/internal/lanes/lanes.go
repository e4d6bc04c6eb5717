// Package lanes chooses how each batch reaches a log whose entries are rows of the catalog, and stores the batches that
// go by the store. It touches only the store that it is given, and knows nothing of streams or offsets.
//
// An inline batch is in its entry's row. That is quick and costs no request, but loads the database. A staged batch is
// first put in the store with many others, and its row has only a reference. A batch gets its lane before it is
// admitted to its stream, so a slow PUT delays only the senders that wait for it, and never the log.
//
// The first of these rules that applies decides:
//
//  1. While the node takes little, every batch is inline.
//  2. A bulk sender's batches are staged. Such a sender keeps so much in flight that the wait for a PUT hardly limits it.
//  3. If the sender's last batch is in the object that is still being filled, this batch joins it. It would have to
//     wait for that object anyway.
//  4. The batch waits for the budget, behind the batches of lighter senders. If that would take longer than staging
//     does, it is staged.
package lanes

import (
	"context"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/pico/pico/engine/internal/work"
)

const (
	// quietRate is the bytes a second up to which a node takes little.
	quietRate = 2 << 20
	// usualPutTime is about what a PUT to S3 takes.
	usualPutTime = 50 * time.Millisecond
	// A sender is a bulk sender if it has more in flight than the budget carries while a batch is staged, within these
	// bounds. At the lower bound alone, staging would itself keep a sender of 3 MiB/s above it for ever.
	leastBulkBytes, mostBulkBytes = 256 << 10, 1 << 20
	// leastPause keeps the queue from waking for each small batch.
	leastPause = time.Millisecond
)

// Staging is how [Lanes] reach the store.
type Staging struct {
	// BatchInterval is the least time between two staged objects that are not full.
	BatchInterval time.Duration
	// Put stores the staged object with the given number. It is not retried.
	Put func(ctx context.Context, object int64, parts [][]byte) error
	// Delete is told of a staged object that nothing will use again. It must not block.
	Delete func(object int64)
}

// Lanes are the two lanes of one log. They are safe for concurrent use.
type Lanes struct {
	// stagingTime is how long a staged batch usually waits.
	stagingTime time.Duration
	wake        work.Signal

	mu     sync.Mutex
	budget budget
	stager stager
	// excess is how many bytes the node has lately taken beyond quietRate, as of excessAt.
	excess   float64
	excessAt time.Time
	// queue has the batches that wait for the budget, those of the lightest senders first.
	queue       []*Batch
	queuedBytes int64
	// expireAt is when to look for batches that have been in the queue too long.
	expireAt time.Time
	ended    error
}

// New returns lanes that do nothing until [Lanes.Run]. budget is the bytes a second that all the nodes of the cluster
// together may put in the catalog.
func New(budget int64, s Staging) *Lanes {
	stagingTime := s.BatchInterval/2 + usualPutTime
	return &Lanes{stagingTime: stagingTime, wake: work.NewSignal(), budget: newBudget(float64(budget), stagingTime), stager: stager{Staging: s}}
}

// Choose gives a batch its lane, or a place in the queue for one. It does not block. The caller must not change data
// until [Batch.Wait] has returned, and may then change only the batch's base offset and leader epoch.
func (l *Lanes) Choose(from *Sender, data []byte) *Batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, sender := time.Now(), from.usageIn(l)
	b := &Batch{lanes: l, sender: sender, data: data, Arrived: now, err: l.ended}
	b.weight = sender.add(now, b.size())
	quiet := l.noteIntake(now, b.size())
	switch {
	case l.ended != nil:
	case quiet:
		l.budget.spend(now, b.size())
	case l.isBulk(now, sender), sender.lastObject != 0 && sender.lastObject == l.stager.filling():
		l.stage(now, b)
	case (len(l.queue) == 0 || b.weight < l.queue[0].weight) && l.budget.hasRoom(now, b.size()):
		l.budget.spend(now, b.size())
	default:
		l.enqueue(now, b)
	}
	return b
}

// noteIntake counts a batch, and reports whether the node is quiet even with that batch.
func (l *Lanes) noteIntake(now time.Time, bytes int64) (quiet bool) {
	rate := min(quietRate, l.budget.rate(now))
	l.excess = max(l.excess-rate*now.Sub(l.excessAt).Seconds(), 0) + float64(bytes)
	quiet = l.excess <= rate
	l.excess, l.excessAt = min(l.excess, 2*rate), now
	return quiet
}

func (l *Lanes) isBulk(now time.Time, sender *usage) bool {
	return sender.window.at(now) >= min(max(l.budget.capacity(now), leastBulkBytes), mostBulkBytes)
}

// IsBulk reports whether a sender's batches are being staged because it has so much in flight.
func (l *Lanes) IsBulk(from *Sender) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.isBulk(time.Now(), from.usageIn(l))
}

func (l *Lanes) stage(now time.Time, b *Batch) {
	l.budget.noteUnavoidable(now, batchOverhead)
	changed := l.stager.add(now, b)
	if changed {
		l.wake.Notify()
	}
	b.sender.lastObject = b.object.number
}

// enqueue stages the heaviest senders' batches if the queue has more than the budget carries in stagingTime.
func (l *Lanes) enqueue(now time.Time, b *Batch) {
	at := sort.Search(len(l.queue), func(i int) bool { return l.queue[i].weight > b.weight })
	b.chosen, b.queued = make(chan struct{}), true
	l.queue, l.queuedBytes = slices.Insert(l.queue, at, b), l.queuedBytes+b.size()
	for limit := l.budget.capacity(now); float64(l.queuedBytes) > limit; {
		heaviest := l.queue[len(l.queue)-1]
		l.queue[len(l.queue)-1], l.queue = nil, l.queue[:len(l.queue)-1]
		l.stage(now, heaviest)
		l.dequeued(heaviest)
	}
	if at == 0 {
		l.wake.Notify()
	}
}

// dequeued must be called once a batch that was in the queue has its lane.
func (l *Lanes) dequeued(b *Batch) {
	l.queuedBytes, b.queued = l.queuedBytes-b.size(), false
	close(b.chosen)
}

// serveQueue gives lanes to the batches that can have one now, and returns when to call it again, or zero.
func (l *Lanes) serveQueue(now time.Time) (next time.Time) {
	for len(l.queue) > 0 && l.budget.hasRoom(now, l.queue[0].size()) {
		l.budget.spend(now, l.queue[0].size())
		l.dequeued(l.queue[0])
		l.queue[0], l.queue = nil, l.queue[1:]
	}
	if !now.Before(l.expireAt) {
		l.expireAt = now.Add(l.stagingTime / 4)
		l.queue = slices.DeleteFunc(l.queue, func(b *Batch) bool {
			expired := now.Sub(b.Arrived) >= l.stagingTime
			if expired {
				l.stage(now, b)
				l.dequeued(b)
			}
			return expired
		})
	}
	if len(l.queue) == 0 {
		return time.Time{}
	}
	return now.Add(max(min(l.budget.untilRoomFor(now, l.queue[0].size()), l.expireAt.Sub(now)), leastPause))
}

// Run serves the queue and stores staged objects until ctx ends. Every batch that has no lane by then fails.
func (l *Lanes) Run(ctx context.Context) {
	var puts sync.WaitGroup
	defer puts.Wait()
	timer := time.NewTimer(time.Hour)
	for ctx.Err() == nil {
		l.mu.Lock()
		now := time.Now()
		queueDue := l.serveQueue(now)
		o, objectDue := l.stager.next(now)
		l.mu.Unlock()
		if o != nil {
			puts.Go(func() { l.put(ctx, o) })
			continue
		}
		timer.Stop()
		if due := work.Earliest(now, queueDue, objectDue); !due.IsZero() {
			timer.Reset(due.Sub(now))
		}
		select {
		case <-l.wake:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	l.end(context.Cause(ctx))
}

func (l *Lanes) put(ctx context.Context, o *object) {
	err := l.stager.Put(ctx, o.number, o.parts)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stager.stored(o, err)
	l.wake.Notify()
}

func (l *Lanes) end(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = cause
	for _, b := range l.queue {
		b.err = cause
		l.dequeued(b)
	}
	l.queue = nil
	l.stager.failWaiting(cause)
}

// TimeInsert runs an attempt to insert an entry. The budget shrinks while inserts are slow.
func (l *Lanes) TimeInsert(insert func() error) error {
	l.mu.Lock()
	began := time.Now()
	l.budget.inserts.begin(began)
	l.mu.Unlock()
	err := insert()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.budget.inserts.end(began, time.Now())
	l.budget.noteUnavoidable(time.Now(), rowOverhead)
	return err
}

// Throttle shrinks the budget as far as slow inserts can, or ends that.
func (l *Lanes) Throttle(throttled bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.budget.throttled = throttled
}

// Share takes the other nodes' rates, as their [Lanes.Rates] gave them, and sets this node's part of the budget.
func (l *Lanes) Share(others []int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.budget.divide(others)
}

// Rates returns the bytes a second that the node has lately put in the catalog, and how many it may put there now.
func (l *Lanes) Rates() (used, allowed int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	return int64(l.budget.used.rate(now)), int64(l.budget.rate(now))
}
