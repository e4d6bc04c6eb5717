package broker

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/retry"
)

const (
	// While a reader waits, the pause between two updates is pausePerWork times as long as the
	// last update took, and at least shortestPause.
	shortestPause = 250 * time.Millisecond
	pausePerWork  = 10
	// indexIdleTimeout is how long the node keeps the topic's index after the last read.
	indexIdleTimeout = 5 * time.Minute

	offsetsBatchBytes = 512 << 10
	// offsetsSegmentBytes is small so that the topic is compacted early, as its owner reads all of it after each start.
	offsetsSegmentBytes = 16 << 20
	// offsetsStoreTimeout limits one read of the topic, or one append.
	offsetsStoreTimeout = 30 * time.Second
)

// An OffsetsSource passes every record that __consumer_offsets should hold to visit, a page at a time, and returns
// visit's error. A record with a nil value means that its key is to stay as it is.
type OffsetsSource func(ctx context.Context, visit func([]core.Record) error) error

// offsetsTopic fills __consumer_offsets for the lag monitors that read it.
//
// Invariants: the database holds the committed offsets, and a commit writes nothing to the topic. The topic is an
// ordinary compacted topic, so a reader's position means the same after a restart or a failover, and a reader
// that was away learns of everything that changed meanwhile.
//
// The topic's owner updates the topic only when somebody reads it. An update reads the topic into an
// [offsetsIndex], compares the index with the database, and appends the differences.
type offsetsTopic struct {
	engine   *core.Engine
	topics   *Topics
	logger   *slog.Logger
	source   atomic.Pointer[OffsetsSource]
	updates  *sharedCall[struct{}]
	failures rate.Sometimes

	mutex sync.Mutex
	// index is nil while nobody reads. Only the running update may use what it points to.
	index     *offsetsIndex
	dropIndex *time.Timer
	// The next update for waiting readers is due at nextUpdate. After staleAt, a read first waits for an update.
	nextUpdate, staleAt time.Time
	watchers            int
	stopPolling         context.CancelFunc
}

// update returns once the topic has every commit that was acknowledged before the call.
func (o *offsetsTopic) update(ctx context.Context) error {
	_, err := o.updates.do(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, o.runUpdate(ctx) })
	return err
}

func (o *offsetsTopic) runUpdate(ctx context.Context) error {
	o.mutex.Lock()
	source, index := o.source.Load(), o.index
	if o.dropIndex != nil {
		o.dropIndex.Stop()
	}
	o.mutex.Unlock()
	if source == nil {
		return nil
	}
	index, err := o.readTopic(ctx, index)
	began := time.Now()
	if err == nil {
		err = index.update(ctx, *source)
	}

	o.mutex.Lock()
	defer o.mutex.Unlock()
	pause := shortestPause
	o.staleAt = time.Time{}
	if err == nil {
		pause = max(pause, pausePerWork*(time.Since(began)-index.appendTime))
		o.staleAt = time.Now().Add(2 * pause)
	}
	o.index, o.nextUpdate = index, time.Now().Add(pause)
	o.dropIndex = time.AfterFunc(pause+indexIdleTimeout, func() {
		o.mutex.Lock()
		defer o.mutex.Unlock()
		o.index = nil
	})
	return err
}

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
	o.watchers++
	if o.watchers == 1 {
		var polling context.Context
		polling, o.stopPolling = context.WithCancel(context.Background())
		go o.poll(polling)
	}
	return sync.OnceFunc(func() {
		o.mutex.Lock()
		defer o.mutex.Unlock()
		o.watchers--
		if o.watchers == 0 {
			o.stopPolling()
		}
	})
}

func (o *offsetsTopic) poll(ctx context.Context) {
	for {
		o.mutex.Lock()
		wait := max(time.Until(o.nextUpdate), shortestPause/10)
		o.mutex.Unlock()
		if retry.Sleep(ctx, wait) != nil {
			return
		}
		if err := o.update(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, core.ErrNotOwner) {
			o.failures.Do(func() { o.logger.Warn("cannot bring __consumer_offsets up to date for its readers", "error", err) })
		}
	}
}

// offsetsIndex records what __consumer_offsets holds: a hash of each key's latest value.
type offsetsIndex struct {
	engine *core.Engine
	stream core.StreamID
	// The index covers the records from start up to next, and is valid only while this node holds lease.
	lease       catalog.Lease
	start, next int64

	seed   maphash.Seed
	values map[string]valueHash
	round  int // counts the updates
	// appendTime is how long the last update waited for the log.
	appendTime time.Duration
}

type valueHash struct {
	hash  uint64
	round int // the last round in which the source had the key
}

// readTopic brings an index, which may be nil, up to the topic's end. Even after an error, the next call can resume
// from the index that it returns.
func (o *offsetsTopic) readTopic(ctx context.Context, index *offsetsIndex) (*offsetsIndex, error) {
	opening, cancel := context.WithTimeout(ctx, offsetsStoreTimeout)
	defer cancel()
	t, err := o.topics.byName(opening, topic.ConsumerOffsets)
	if err != nil {
		return index, err
	}
	stream := t.Streams[0]
	lease, err := o.engine.Lease(t.Shard(0))
	if err != nil {
		return nil, err
	}
	info, err := o.engine.Stat(opening, stream)
	if err != nil {
		return index, err
	}
	if index == nil || index.lease != lease || index.start != info.Start {
		index = &offsetsIndex{
			engine: o.engine, stream: stream, lease: lease, start: info.Start, next: info.Start,
			seed: maphash.MakeSeed(), values: map[string]valueHash{},
		}
	}
	if _, chosen := t.Configs[config.SegmentBytes]; !chosen && info.End > 0 {
		_, err = o.topics.Alter(opening, auth.Trusted(), t, false, func(spec *topic.Spec) (err error) {
			edit := config.Edit{Name: config.SegmentBytes, Value: strconv.Itoa(offsetsSegmentBytes)}
			spec.Configs, err = config.Topics.Edit(spec.Configs, []config.Edit{edit})
			return err
		})
	}
	for err == nil && index.next < info.End {
		err = index.readPage(ctx)
	}
	return index, err
}

func (c *offsetsIndex) readPage(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, offsetsStoreTimeout)
	defer cancel()
	page, err := c.engine.Read(ctx, c.stream, core.Read{From: c.next, MaxBytes: 4 << 20, AtLeastOne: true})
	if err != nil {
		return err
	}
	for record, err := range page.Records(c.next) {
		if err != nil {
			return err
		}
		c.apply(record)
	}
	c.next = page.Next
	if page.Bytes == 0 { // only a gap is left
		c.next = page.End
	}
	return nil
}

func (c *offsetsIndex) apply(record core.Record) {
	if record.Value == nil {
		delete(c.values, string(record.Key))
	} else {
		c.values[string(record.Key)] = valueHash{maphash.Bytes(c.seed, record.Value), c.round}
	}
}

// update appends what the source has and the topic lacks, and a tombstone for each key that has gone.
func (c *offsetsIndex) update(ctx context.Context, source OffsetsSource) error {
	c.round, c.appendTime = c.round+1, 0
	err := source(ctx, func(page []core.Record) error {
		return c.append(ctx, slices.DeleteFunc(page, func(record core.Record) (unchanged bool) {
			known, found := c.values[string(record.Key)]
			if found {
				c.values[string(record.Key)] = valueHash{known.hash, c.round}
			}
			return record.Value == nil || found && known.hash == maphash.Bytes(c.seed, record.Value)
		}))
	})
	if err != nil {
		return err
	}
	var tombstones []core.Record
	for key, known := range c.values {
		if known.round != c.round {
			tombstones = append(tombstones, core.Record{Key: []byte(key), Timestamp: time.Now().UnixMilli()})
		}
	}
	return c.append(ctx, tombstones)
}

// append writes only if the topic ends where the index does. So if an append's outcome is unknown and it takes effect
// late, the next update reads those records before it adds any.
func (c *offsetsIndex) append(ctx context.Context, records []core.Record) error {
	began := time.Now()
	defer func() { c.appendTime += time.Since(began) }()
	for len(records) > 0 {
		var count, bytes int
		for ; count < len(records) && bytes < offsetsBatchBytes; count++ {
			bytes += len(records[count].Key) + len(records[count].Value)
		}
		writing, cancel := context.WithTimeout(ctx, offsetsStoreTimeout)
		_, err := c.engine.Append(writing, c.stream, core.Append{Batch: core.NewBatch(records[:count]...), Match: new(c.next)})
		cancel()
		if err != nil {
			// The cause is not wrapped, as a reader would misread it: for example, that its own offset is out of range.
			return fmt.Errorf("%w: write to %s: %s", core.ErrUnavailable, topic.ConsumerOffsets, err.Error())
		}
		for _, record := range records[:count] {
			c.apply(record)
		}
		records, c.next = records[count:], c.next+int64(count)
	}
	return nil
}
