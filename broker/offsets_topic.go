package broker

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/pico/pico/engine/core"
)

// Committed offsets are in the catalog, and a commit writes nothing to __consumer_offsets. The
// node that leads that topic brings it up to date only for a reader, by appending the differences
// between the catalog and what the topic holds. The topic is otherwise an ordinary compacted one,
// so a reader's position means the same after a restart or a failover, and a reader that was
// away is told of whatever changed meanwhile.

const (
	// While a reader waits, the pause between two updates is pausePerWork times as long as the
	// last one took, and at least shortestPause.
	shortestPause = 250 * time.Millisecond
	pausePerWork  = 10
	// keptAfterReading is how long the node remembers what the topic holds once nobody reads.
	keptAfterReading = 5 * time.Minute
)

// An OffsetsSource lists all that __consumer_offsets should hold, a page at a time, and returns
// visit's error. A record with a nil value stands for a key that is to stay as it is.
type OffsetsSource func(ctx context.Context, visit func([]core.Record) error) error

// offsetsTopic decides when the topic is updated.
type offsetsTopic struct {
	broker   *Broker
	updates  *sharedCall[struct{}]
	failures rate.Sometimes

	mutex  sync.Mutex
	source OffsetsSource
	// copy is nil while nobody reads. Only the running update may use what it points to.
	copy    *offsetsCopy
	release *time.Timer
	// The next update for waiting readers is due at nextUpdate. After staleAt, a read waits for one.
	nextUpdate, staleAt time.Time
	watchers            int
	stopPolling         context.CancelFunc
}

func newOffsetsTopic(b *Broker) *offsetsTopic {
	return &offsetsTopic{broker: b, updates: newSharedCall[struct{}](), failures: rate.Sometimes{Interval: time.Minute}}
}

// PublishOffsets says where the records of __consumer_offsets come from.
func (b *Broker) PublishOffsets(source OffsetsSource) {
	b.offsets.mutex.Lock()
	defer b.offsets.mutex.Unlock()
	b.offsets.source = source
}

// update returns once the topic has every commit that was answered before the call.
func (o *offsetsTopic) update(ctx context.Context) error {
	_, err := o.updates.do(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, o.runUpdate(ctx) })
	return err
}

func (o *offsetsTopic) runUpdate(ctx context.Context) error {
	o.mutex.Lock()
	source, held := o.source, o.copy
	if o.release != nil {
		o.release.Stop()
	}
	o.mutex.Unlock()
	if source == nil {
		return nil
	}
	held, err := o.broker.readOffsetsTopic(ctx, held)
	began := time.Now()
	if err == nil {
		err = held.update(ctx, source)
	}

	o.mutex.Lock()
	defer o.mutex.Unlock()
	pause := shortestPause
	if o.staleAt = (time.Time{}); err == nil {
		pause = max(pause, pausePerWork*(time.Since(began)-held.appendTime))
		o.staleAt = time.Now().Add(2 * pause)
	}
	o.copy, o.nextUpdate = held, time.Now().Add(pause)
	o.release = time.AfterFunc(pause+keptAfterReading, func() {
		o.mutex.Lock()
		defer o.mutex.Unlock()
		o.copy = nil
	})
	return err
}

// updateIfStale is update, unless there has just been one.
func (o *offsetsTopic) updateIfStale(ctx context.Context) error {
	o.mutex.Lock()
	fresh := time.Now().Before(o.staleAt)
	o.mutex.Unlock()
	if fresh {
		return nil
	}
	return o.update(ctx)
}

// watch keeps the topic up to date until stop is called.
func (o *offsetsTopic) watch() (stop func()) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if o.watchers++; o.watchers == 1 {
		var polling context.Context
		polling, o.stopPolling = context.WithCancel(context.Background())
		go o.poll(polling)
	}
	return sync.OnceFunc(func() {
		o.mutex.Lock()
		defer o.mutex.Unlock()
		if o.watchers--; o.watchers == 0 {
			o.stopPolling()
		}
	})
}

func (o *offsetsTopic) poll(ctx context.Context) {
	for {
		o.mutex.Lock()
		wait := max(time.Until(o.nextUpdate), shortestPause/10)
		o.mutex.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		if err := o.update(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, core.ErrNotOwner) {
			o.failures.Do(func() {
				o.broker.config.Logger.Warn("cannot bring __consumer_offsets up to date for its readers", "error", err)
			})
		}
	}
}
