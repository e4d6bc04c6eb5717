package streams

// The engine takes any append with a used sequence for a repeat, and knows only where a writer's last
// append is. So a request is acknowledged as a repeat only once it has proved to be the same as its original:
//
//   - The node remembers the fingerprints of the requests that it has stored lately. That needs no
//     read, and still holds once the records have been trimmed or compacted away.
//   - Otherwise, as after a restart, the original is read. One that is not the writer's last is found by its tag.
//
// A request that can be proved neither way is refused.

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"iter"
	"math"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

// searchBytes is how far back an original is looked for.
const searchBytes = 256 << 20

// tagOf is the producer of the batch of a writer's append. Kafka's format gives no meaning to
// the sequence of a batch that has no producer id, so that field holds a hash of the writer's name and numbers.
// The hash is stored, and must never change. It is never 0 or -1, which Kafka's clients put there.
func tagOf(w core.Writer) *batch.Producer {
	if w.Name == "" {
		return nil
	}
	hash := fnv.New64a()
	_, _ = fmt.Fprintf(hash, "%d %d %s", w.Epoch, w.Sequence, w.Name) // it never fails
	return &batch.Producer{ID: -1, Epoch: -1, Sequence: 1 + int32(hash.Sum64()%math.MaxInt32)}
}

// SameAsBefore returns the partition to which this node has lately sent the same request, or else what choose does.
// If the topic has got more partitions since, choose may give another, or find none for all the keys.
func (s Stream) SameAsBefore(request Fingerprint, choose func() (Partition, error)) (Partition, error) {
	if index, found := s.service.routed.find(request); found && int(index) < s.Partitions {
		return s.Partition(index)
	}
	chosen, err := choose()
	if err == nil {
		s.service.routed.note(request, chosen.Index)
	}
	return chosen, err
}

// AppendOnce is [Partition.Append] for a request that has a writer. It refuses a request that has
// a used sequence, unless that is known to be the same as the one that was stored.
func (p Partition) AppendOnce(ctx context.Context, body *Body, records iter.Seq[batch.Record], a core.Append, request Fingerprint) (Receipt, error) {
	// A client that hangs up will repeat its request, so the outcome is still worth knowing.
	receipt, err := p.Append(context.WithoutCancel(ctx), body, records, a)
	if err != nil {
		return receipt, err
	}
	if !receipt.Duplicate {
		p.service.stored.note(request, p.Index)
	} else if index, found := p.service.stored.find(request); !found || index != p.Index {
		err = p.checkRepeat(ctx, records, a, receipt)
	}
	return receipt, err
}

func (p Partition) checkRepeat(ctx context.Context, records iter.Seq[batch.Record], a core.Append, receipt Receipt) error {
	const advice = "Give each new request to a partition the next sequence, and raise the epoch to start again at 0"
	switch err := p.compareWithOriginal(ctx, records, a, receipt); {
	case err == nil, errors.Is(err, core.ErrNotFound), errors.Is(err, core.ErrDamaged):
		return err
	case errors.Is(err, errSequenceReused):
		return fmt.Errorf("%w: %d, in partition %d; nothing was stored. %s", err, a.Writer.Sequence, p.Index, advice)
	case errors.Is(err, errSequenceTooOld):
		return fmt.Errorf("%w: %d, in partition %d; nothing was stored now. If this request is a repeat, it has been stored. %s",
			err, a.Writer.Sequence, p.Index, advice)
	default:
		// The cause is only quoted, or the answer would say "not written" of records that may be.
		return fmt.Errorf("%w: the request cannot be compared with the one that it repeats: %s", core.ErrUnknownOutcome, err.Error())
	}
}

func (p Partition) compareWithOriginal(ctx context.Context, records iter.Seq[batch.Record], a core.Append, receipt Receipt) error {
	var count int64
	for range records {
		count++
	}
	// Only a writer's last append can have closed the partition, and one with no records does.
	isLast := receipt.Writer == a.Writer
	switch {
	case a.Close && (!isLast || !receipt.Closed), isLast && count != receipt.Next-receipt.Offset:
		return errSequenceReused
	case count == 0:
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// A producer need not have the right to read, and learns only whether its request is the same as its own earlier one.
	handle, err := p.service.config.Broker.Partition(auth.Trusted(), p.topic, p.Index)
	if err != nil {
		return err
	}
	memory := claim{budget: p.service.reads}
	defer memory.release()
	if err := memory.resize(ctx, stepBytes); err != nil {
		return err
	}
	var original batch.Batch
	if isLast {
		original, err = findBatch(ctx, handle, max(receipt.Start, receipt.Next-1), receipt.Next, func(b batch.Batch) bool { return b.BaseOffset() == receipt.Offset })
	} else {
		original, err = findTagged(ctx, handle, receipt.Start, a.Writer)
	}
	if err != nil {
		return err
	}
	return compareRecords(original, records, count)
}

func findTagged(ctx context.Context, handle broker.Partition, start int64, w core.Writer) (batch.Batch, error) {
	end, err := handle.LastOffset(ctx, w.Name)
	if err != nil {
		return nil, err
	}
	tag := tagOf(w)
	return findBatch(ctx, handle, start, end, func(b batch.Batch) bool { return b.ProducerID() == tag.ID && b.BaseSequence() == tag.Sequence })
}

// findBatch searches back from end. It returns [errSequenceTooOld] if no batch is wanted.
func findBatch(ctx context.Context, handle broker.Partition, start, end int64, wanted func(batch.Batch) bool) (found batch.Batch, _ error) {
	const firstWidth = 64
	searched := 0
	err := walkBack(start, end, firstWidth, func(from, until int64) (reached int64, done bool, _ error) {
		page, err := handle.Read(ctx, core.Read{From: from, MaxBytes: stepBytes, AtLeastOne: true})
		if err != nil {
			return 0, false, err
		}
		for _, piece := range page.Batches {
			for len(piece) > 0 {
				b, rest, err := batch.First(piece)
				if err != nil {
					return 0, false, fmt.Errorf("%w: %w", core.ErrDamaged, err)
				}
				if piece = rest; wanted(b) {
					found = b
					return 0, true, nil
				}
				if page.Next >= until && b.NextOffset() <= until { // no later window has it
					searched += len(b)
				}
			}
		}
		return page.Next, searched > searchBytes, nil
	})
	if err == nil && found == nil || errors.Is(err, core.ErrOutOfRange) { // it has been trimmed meanwhile
		return nil, errSequenceTooOld
	}
	return found, err
}

func compareRecords(original batch.Batch, sent iter.Seq[batch.Record], count int64) (damage error) {
	switch {
	case original.NextOffset()-original.BaseOffset() != count:
		return errSequenceReused
	case int64(original.Count()) < count: // compaction has taken some
		return errSequenceTooOld
	}
	stored := digest(func(yield func(batch.Record) bool) {
		for record, err := range original.Records() {
			if damage = err; err != nil || !yield(record) {
				return
			}
		}
	})
	switch {
	case damage != nil:
		return fmt.Errorf("%w: %w", core.ErrDamaged, damage)
	case stored != digest(sent):
		return errSequenceReused
	}
	return nil
}
