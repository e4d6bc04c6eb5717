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

// A cursor reads one side's partition up to its last stable offset, aborted records too.
type cursor struct {
	*Migration
	side   side
	detail kadm.TopicDetail
	index  int32
	// start is the first offset of interest, and next where to fetch. end is the last stable offset that
	// ListOffsets gave, before which no empty answer is taken for the end.
	start, next, end int64
	fetchBytes       int64
	// wait is for a fetch before the end.
	wait time.Duration
	// pastStable reads behind an open transaction, and there takes every transaction for aborted.
	pastStable bool

	batches []judged
	// records has the rest of the batch that was opened.
	records []record
	ended   bool
}

func (m *Migration) sourceCursor(p *partition, start int64) *cursor {
	return m.newCursor(m.source, p.source, p.index, start, p.from)
}

func (m *Migration) targetCursor(p *partition, start int64) *cursor {
	return m.newCursor(m.target, p.target, p.index, start, p.to)
}

func (m *Migration) newCursor(s side, detail kadm.TopicDetail, index int32, start int64, offsets span) *cursor {
	c := &cursor{Migration: m, side: s, detail: detail, index: index, start: start, next: start, end: offsets.stable, fetchBytes: cursorBytes, wait: dataWait}
	if offsets.stable < offsets.end { // a fetch from a gap before the open transaction would wait in vain
		c.wait = fetchWait
	}
	return c
}

type judged struct {
	batch.Batch
	aborted bool
}

type record struct {
	batch.Record
	producer        int64
	marker, aborted bool
}

// peekBatch returns nil inside a batch, and at the end.
func (c *cursor) peekBatch(ctx context.Context) (*judged, error) {
	for len(c.records) == 0 && len(c.batches) == 0 && !c.ended {
		if err := c.persist(ctx, patience, func() error { return c.side.failed("fetch", c.fetch(ctx)) }); err != nil {
			return nil, err
		}
	}
	if len(c.records) > 0 || len(c.batches) == 0 {
		return nil, nil
	}
	return &c.batches[0], nil
}

// peek returns nil at the end.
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

// eachCommitted visits the records that a reader of committed ones gets, up to the cursor's end.
func (c *cursor) eachCommitted(ctx context.Context, visit func(batch.Record) error) error {
	for len(c.records) > 0 || len(c.batches) > 0 || c.next < c.end {
		r, err := c.peek(ctx)
		if r == nil || r.Offset >= c.end {
			return err
		}
		if c.records = c.records[1:]; !r.marker && !r.aborted {
			if err := visit(r.Record); err != nil {
				return err
			}
		}
	}
	return nil
}

// fetch may get nothing, if the side's quota is spent. The client then waits before its next request.
func (c *cursor) fetch(ctx context.Context) error {
	answer, throttled, err := c.ask(ctx, readCommitted)
	if err == nil {
		err = c.take(&answer)
	}
	if err == nil && len(c.batches) == 0 && !c.ended && answer.LastStableOffset < answer.HighWatermark {
		// There may be only a gap, left by compaction, before a transaction that is open.
		stable := max(c.end, answer.LastStableOffset)
		answer, throttled, err = c.ask(ctx, readUncommitted)
		next, _ := batch.Whole(answer.RecordBatches)
		c.ended = len(next) > 0 && next[0].BaseOffset() >= stable
	}
	if err == nil && len(c.batches) == 0 && !c.ended && !throttled {
		c.wait = dataWait
		err = fmt.Errorf("it gives nothing for partition %d of %s at offset %d, which is before the end", c.index, c.detail.Topic, c.next)
	}
	if err != nil && passing(err) { // its leader may have changed
		if found, _ := c.side.ListTopics(ctx, c.detail.Topic); found[c.detail.Topic].ID == c.detail.ID && found.Error() == nil {
			c.detail = found[c.detail.Topic]
		}
	}
	return err
}

func (c *cursor) ask(ctx context.Context, isolation int8) (answer kmsg.FetchResponseTopicPartition, throttled bool, _ error) {
	request := newFetch(c.fetchBytes)
	if request.IsolationLevel = isolation; c.pastStable {
		request.IsolationLevel = readUncommitted
	}
	if c.next < c.end {
		request.MaxWaitMillis = int32(c.wait.Milliseconds())
	}
	addFetch(request, c.detail.Topic, c.detail.ID, c.index, c.next)
	whole, err := request.RequestWith(ctx, c.side.raw.Broker(int(c.detail.Partitions[c.index].Leader)))
	if err != nil {
		return answer, false, err
	}
	if len(whole.Topics) > 0 && len(whole.Topics[0].Partitions) > 0 { // a throttled Kafka leaves the partition out
		answer = whole.Topics[0].Partitions[0]
	}
	return answer, whole.ThrottleMillis > 0, kerr.ErrorForCode(cmp.Or(whole.ErrorCode, answer.ErrorCode))
}

func (c *cursor) take(answer *kmsg.FetchResponseTopicPartition) error {
	batches, err := batch.Whole(answer.RecordBatches)
	if err != nil {
		return err
	}
	aborts := slices.SortedFunc(slices.Values(answer.AbortedTransactions), func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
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
		c.batches, c.next = append(c.batches, judged{b, b.Transactional() && (c.pastStable || aborting[b.ProducerID()])}), b.NextOffset()
	}
	c.ended = len(batches) == 0 && c.next >= max(c.end, answer.LastStableOffset)
	return nil
}
