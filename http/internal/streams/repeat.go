package streams

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/auth"
	"github.com/pico/pico/internal/batch"
)

// CheckRepeat refuses an append that has the sequence of its producer's last one, and other content.
// The receipt says where the last one is. Records that have since been trimmed or compacted away
// cannot be compared, and count as the same.
func (p Partition) CheckRepeat(ctx context.Context, records iter.Seq[batch.Record], a engine.Append, receipt Receipt) error {
	sent := slices.Collect(records)
	same := int64(len(sent)) == receipt.Next-receipt.Offset && (receipt.Closed || !a.Close)
	var err error
	if same && len(sent) > 0 {
		same, err = p.stores(ctx, receipt.Offset, sent)
	}
	switch {
	case errors.Is(err, engine.ErrNotFound), errors.Is(err, engine.ErrDamaged):
		return err
	case err != nil:
		// The cause is only quoted, or the answer would say "not written" of records that may be.
		return fmt.Errorf("%w: the request cannot be compared with the one that it repeats: %s", engine.ErrUnknownOutcome, err.Error())
	case !same:
		return fmt.Errorf("%w: %d, in partition %d; nothing was stored. Give each new request to a partition the next sequence, "+
			"and raise the epoch to start again at 0", errSequenceReused, a.Writer.Sequence, p.Index)
	}
	return nil
}

// stores reports whether the records that remain of the batch at an offset are those that were sent.
func (p Partition) stores(ctx context.Context, offset int64, sent []batch.Record) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// A producer need not have the right to read, and learns only whether its request is the same.
	handle, err := p.service.config.Broker.Partition(auth.Trusted(), p.topic, p.Index)
	if err != nil {
		return false, err
	}
	last := offset + int64(len(sent)) - 1
	page, err := handle.Read(ctx, engine.Read{From: last, AtLeastOne: true})
	if errors.Is(err, engine.ErrOutOfRange) && last < page.Start {
		return true, nil
	}
	if err != nil || len(page.Batches) == 0 {
		return true, err
	}
	for record, err := range batch.Batch(page.Batches[0]).Records() {
		if err != nil {
			return false, fmt.Errorf("%w: %w", engine.ErrDamaged, err)
		}
		if offset <= record.Offset && record.Offset <= last && !sameContent(record, sent[record.Offset-offset]) {
			return false, nil
		}
	}
	return true, nil
}

// sameContent ignores the order of headers with different names, which a JSON encoder may change.
func sameContent(a, b batch.Record) bool {
	byName := func(headers []batch.Header) []batch.Header {
		return slices.SortedStableFunc(slices.Values(headers), func(x, y batch.Header) int { return strings.Compare(x.Key, y.Key) })
	}
	return sameBytes(a.Key, b.Key) && sameBytes(a.Value, b.Value) &&
		slices.EqualFunc(byName(a.Headers), byName(b.Headers), func(x, y batch.Header) bool { return x.Key == y.Key && sameBytes(x.Value, y.Value) })
}

// sameBytes tells null from empty.
func sameBytes(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }
