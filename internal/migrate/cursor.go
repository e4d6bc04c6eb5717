package migrate

import (
	"cmp"
	"context"
	"fmt"
	"slices"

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
	// start is the first offset of interest, and next where to fetch.
	start, next int64

	batches []judged
	// records has the rest of the batch that was opened.
	records []record
	ended   bool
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
	if len(c.records) == 0 && len(c.batches) == 0 && !c.ended {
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

func (c *cursor) fetch(ctx context.Context) error {
	request := newFetch(cursorBytes)
	request.IsolationLevel = 1
	addFetch(request, c.detail.Topic, c.detail.ID, c.index, c.next)
	answer, err := request.RequestWith(ctx, c.side.raw.Broker(int(c.detail.Partitions[c.index].Leader)))
	if err == nil && (len(answer.Topics) == 0 || len(answer.Topics[0].Partitions) == 0) {
		err = cmp.Or(kerr.ErrorForCode(answer.ErrorCode), error(kerr.ThrottlingQuotaExceeded))
	}
	if err == nil {
		err = c.take(&answer.Topics[0].Partitions[0])
	}
	if err != nil && passing(err) { // its leader may have changed
		if found, _ := c.side.ListTopics(ctx, c.detail.Topic); found[c.detail.Topic].ID == c.detail.ID && found.Error() == nil {
			c.detail = found[c.detail.Topic]
		}
	}
	return err
}

func (c *cursor) take(answer *kmsg.FetchResponseTopicPartition) error {
	batches, err := batch.Whole(answer.RecordBatches)
	if err = cmp.Or(kerr.ErrorForCode(answer.ErrorCode), err); err != nil {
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
		c.batches, c.next = append(c.batches, judged{b, b.Transactional() && aborting[b.ProducerID()]}), b.NextOffset()
	}
	c.ended = len(batches) == 0
	return nil
}
