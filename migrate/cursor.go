package migrate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/internal/batch"
)

const cursorBytes = 2 << 20

// A cursor reads a partition on one side up to its last stable offset, including aborted records.
type cursor struct {
	side   side
	detail kadm.TopicDetail
	index  int32
	// start is the first offset wanted, and next is where to fetch. end is the last stable offset from ListOffsets: an
	// empty response before it does not mean that the partition has ended.
	start, next, end int64
	fetchBytes       int64
	// wait is the maximum wait of a fetch before end.
	wait time.Duration
	// pastStable reads past an open transaction, and treats every transaction there as aborted.
	pastStable bool

	batches []fetchedBatch
	// records has the unread records of the current batch.
	records []record
	ended   bool
}

func (c clusters) sourceCursor(p *partition, start int64) *cursor {
	return c.source.newCursor(p.source, p.index, start, p.from)
}

func (c clusters) targetCursor(p *partition, start int64) *cursor {
	return c.target.newCursor(p.target, p.index, start, p.to)
}

func (s side) newCursor(detail kadm.TopicDetail, index int32, start int64, offsets span) *cursor {
	c := &cursor{side: s, detail: detail, index: index, start: start, next: start, end: offsets.stable, fetchBytes: cursorBytes, wait: dataWait}
	if offsets.stable < offsets.end { // a fetch from a gap before the open transaction would wait for nothing
		c.wait = fetchWait
	}
	return c
}

type fetchedBatch struct {
	batch.Batch
	aborted bool
}

type record struct {
	batch.Record
	producer        int64
	marker, aborted bool
}

// peekBatch returns the next batch. It returns nil in the middle of a batch, and at the end.
func (c *cursor) peekBatch(ctx context.Context) (*fetchedBatch, error) {
	for len(c.records) == 0 && len(c.batches) == 0 && !c.ended {
		if err := c.side.out.retry(ctx, retryTimeout, func() error { return c.side.failed("fetch", c.fetch(ctx)) }); err != nil {
			return nil, err
		}
	}
	if len(c.records) > 0 || len(c.batches) == 0 {
		return nil, nil
	}
	return &c.batches[0], nil
}

// peek returns the next record, or nil at the end.
func (c *cursor) peek(ctx context.Context) (*record, error) {
	for len(c.records) == 0 {
		b, err := c.peekBatch(ctx)
		if b == nil {
			return nil, err
		}
		for r, err := range b.Records() {
			if err != nil {
				return nil, fmt.Errorf("the batch at offset %d on %s: %w", b.BaseOffset(), c.side.name, err)
			}
			if r.Offset >= c.start {
				c.records = append(c.records, record{r, b.ProducerID(), b.Control(), b.aborted})
			}
		}
		c.batches = c.batches[1:]
	}
	return &c.records[0], nil
}

// eachCommitted visits the records that a read_committed consumer would get, up to the cursor's end.
func (c *cursor) eachCommitted(ctx context.Context, visit func(batch.Record) error) error {
	for len(c.records) > 0 || len(c.batches) > 0 || c.next < c.end {
		r, err := c.peek(ctx)
		if r == nil || r.Offset >= c.end {
			return err
		}
		c.records = c.records[1:]
		if !r.marker && !r.aborted {
			if err := visit(r.Record); err != nil {
				return err
			}
		}
	}
	return nil
}

// fetch may get nothing if the side is throttling. The client then waits before its next request.
func (c *cursor) fetch(ctx context.Context) error {
	response, throttled, err := c.ask(ctx, readCommitted)
	if err == nil {
		err = c.take(&response)
	}
	if err == nil && len(c.batches) == 0 && !c.ended && response.LastStableOffset < response.HighWatermark {
		// There may be only a gap, left by compaction, before a transaction that is open.
		stable := max(c.end, response.LastStableOffset)
		response, throttled, err = c.ask(ctx, readUncommitted)
		next, _ := batch.Whole(response.RecordBatches)
		c.ended = len(next) > 0 && next[0].BaseOffset() >= stable
	}
	if err == nil && len(c.batches) == 0 && !c.ended && !throttled {
		c.wait = dataWait
		err = fmt.Errorf("it returns no records for partition %d of %s at offset %d, which is before the end", c.index, c.detail.Topic, c.next)
	}
	if err != nil && retriable(err) { // its leader may have changed
		if found, _ := c.side.ListTopics(ctx, c.detail.Topic); found[c.detail.Topic].ID == c.detail.ID && found.Error() == nil {
			c.detail = found[c.detail.Topic]
		}
	}
	return err
}

func (c *cursor) ask(ctx context.Context, isolation int8) (response kmsg.FetchResponseTopicPartition, throttled bool, _ error) {
	request := newFetch(c.fetchBytes)
	request.IsolationLevel = isolation
	if c.pastStable {
		request.IsolationLevel = readUncommitted
	}
	if c.next < c.end {
		request.MaxWaitMillis = int32(c.wait.Milliseconds())
	}
	addFetch(request, c.detail.Topic, c.detail.ID, c.index, c.next)
	whole, err := request.RequestWith(ctx, c.side.raw.Broker(int(c.detail.Partitions[c.index].Leader)))
	if err != nil {
		return response, false, err
	}
	if len(whole.Topics) > 0 && len(whole.Topics[0].Partitions) > 0 { // a throttled Kafka leaves the partition out
		response = whole.Topics[0].Partitions[0]
	}
	return response, whole.ThrottleMillis > 0, kerr.ErrorForCode(cmp.Or(whole.ErrorCode, response.ErrorCode))
}

func (c *cursor) take(response *kmsg.FetchResponseTopicPartition) error {
	batches, err := batch.Whole(response.RecordBatches)
	if err != nil {
		return err
	}
	aborts := slices.SortedFunc(slices.Values(response.AbortedTransactions), func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	aborting := map[int64]bool{}
	for _, b := range batches {
		for ; len(aborts) > 0 && aborts[0].FirstOffset < b.NextOffset(); aborts = aborts[1:] {
			aborting[aborts[0].ProducerID] = true
		}
		if b.Control() {
			delete(aborting, b.ProducerID())
		}
		c.batches, c.next = append(c.batches, fetchedBatch{b, b.Transactional() && (c.pastStable || aborting[b.ProducerID()])}), b.NextOffset()
	}
	c.ended = len(batches) == 0 && c.next >= max(c.end, response.LastStableOffset)
	return nil
}
