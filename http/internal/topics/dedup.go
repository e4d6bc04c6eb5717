package topics

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"hash/maphash"
	"iter"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/web"
	"github.com/pico/pico/internal/batch"
)

// Dedup stores each request of an exactly-once producer once.
//
// The invariant: a request is acknowledged as a duplicate only if it is proved to have the same content as the original.
// The engine alone cannot prove that. It treats any append with a used sequence as a duplicate, and knows the offset
// only of a writer's last append. So there are two proofs:
//
//   - The node remembers the fingerprints of the requests that it stored recently. That needs no
//     read, and still works after the records have been trimmed or compacted away.
//   - Otherwise, as after a restart, the node reads the original. If that is not the writer's last
//     append, the node searches for its tag.
//
// If neither proof succeeds, the request is rejected.
type Dedup struct {
	broker *broker.Broker
	memory web.Memory
	// stored has the requests that this node stored.
	stored   recentPartitions
	attempts attemptLocks
}

// Once is an exactly-once request.
type Once struct {
	body        *web.Body
	records     iter.Seq[batch.Record]
	append      core.Append
	fingerprint fingerprint
}

// Once describes a request to the topic. The append must have a writer.
func (t Topic) Once(body *web.Body, records iter.Seq[batch.Record], a core.Append) Once {
	return Once{body: body, records: records, append: a, fingerprint: t.fingerprint(records, a)}
}

// searchBytes limits how far back the search for an original goes.
const searchBytes = 256 << 20

// tagOf returns the producer fields that tag the batch of a writer's append. Kafka's format ignores the sequence of a
// batch with no producer id, so that field holds a hash of the writer's name, epoch and sequence. The hash is stored,
// and must never change. It is never 0 or -1, which Kafka clients put there.
func tagOf(w core.Writer) *batch.Producer {
	if w.Name == "" {
		return nil
	}
	hash := fnv.New64a()
	_, _ = fmt.Fprintf(hash, "%d %d %s", w.Epoch, w.Sequence, w.Name) // it never fails
	return &batch.Producer{ID: -1, Epoch: -1, Sequence: 1 + int32(hash.Sum64()%math.MaxInt32)}
}

// Append is [Partition.Append] for a request that has a writer. It rejects a request with a used sequence, unless the
// request is proved to be a duplicate.
func (d *Dedup) Append(ctx context.Context, p Partition, once Once) (Receipt, error) {
	// A client that hangs up will retry its request, so the outcome is still worth knowing.
	receipt, err := p.Append(context.WithoutCancel(ctx), once.body, once.records, once.append)
	if err != nil {
		return receipt, err
	}
	if !receipt.Duplicate {
		d.stored.put(once.fingerprint, p.Index)
		return receipt, nil
	}
	const advice = "Give each new request to a partition the next sequence, and raise the epoch to start again at 0"
	sequence := once.append.Writer.Sequence
	err = d.compare(ctx, p, once, receipt)
	switch {
	case errors.Is(err, errSequenceReused):
		err = fmt.Errorf("%w: %d, in partition %d; nothing was stored. %s", err, sequence, p.Index, advice)
	case errors.Is(err, errSequenceTooOld):
		err = fmt.Errorf("%w: %d, in partition %d; nothing was stored now. If this request is a retry, its records were stored earlier. %s",
			err, sequence, p.Index, advice)
	}
	return receipt, err
}

// compare returns nil if a request whose sequence has been used is proved to be a duplicate.
func (d *Dedup) compare(ctx context.Context, p Partition, once Once, receipt Receipt) error {
	if index, found := d.stored.get(once.fingerprint); found && index == p.Index {
		return nil
	}
	switch err := d.compareWithOriginal(ctx, p, once.records, once.append, receipt); {
	case err == nil, errors.Is(err, errSequenceReused), errors.Is(err, errSequenceTooOld),
		errors.Is(err, core.ErrNotFound), errors.Is(err, core.ErrDamaged):
		return err
	default:
		// Do not wrap the cause: its status would say "not written" about records that may have been.
		return fmt.Errorf("%w: the request cannot be compared with the one that it repeats: %s", core.ErrUnknownOutcome, err.Error())
	}
}

func (d *Dedup) compareWithOriginal(ctx context.Context, p Partition, records iter.Seq[batch.Record], a core.Append, receipt Receipt) error {
	var count int64
	for range records {
		count++
	}
	// Only a writer's last append can have closed the partition, and an append with no records always closes it.
	isLast := receipt.Writer == a.Writer
	switch {
	case a.Close && (!isLast || !receipt.Closed), isLast && count != receipt.Next-receipt.Offset:
		return errSequenceReused
	case count == 0:
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// Read as a trusted principal. The producer may lack the right to read, and learns only whether its two requests
	// match.
	handle, err := d.broker.Partition(auth.Trusted(), p.topic, p.Index)
	if err != nil {
		return err
	}
	memory := d.memory.Claim()
	defer memory.Release()
	if err := memory.Resize(ctx, stepBytes); err != nil {
		return err
	}
	var original batch.Batch
	if isLast {
		atOffset := func(b batch.Batch) bool { return b.BaseOffset() == receipt.Offset }
		original, err = findBatch(ctx, handle, max(receipt.Start, receipt.Next-1), receipt.Next, atOffset)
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

// findBatch searches back from end. It returns [errSequenceTooOld] if no batch matches.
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
				piece = rest
				if wanted(b) {
					found = b
					return 0, true, nil
				}
				if page.Next >= until && b.NextOffset() <= until { // count each batch once, in the window that fits
					searched += len(b)
				}
			}
		}
		return page.Next, searched > searchBytes, nil
	})
	if err == nil && found == nil || errors.Is(err, core.ErrOutOfRange) { // out of range means trimmed during the search
		return nil, errSequenceTooOld
	}
	return found, err
}

func compareRecords(original batch.Batch, sent iter.Seq[batch.Record], count int64) (damage error) {
	switch {
	case original.NextOffset()-original.BaseOffset() != count:
		return errSequenceReused
	case int64(original.Count()) < count: // compaction has removed some records
		return errSequenceTooOld
	}
	stored := digest(func(yield func(batch.Record) bool) {
		for record, err := range original.Records() {
			damage = err
			if err != nil || !yield(record) {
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

// A node remembers at least recentRequests requests, and at most twice as many.
const recentRequests = 50_000

var digestSeed = maphash.MakeSeed()

// A fingerprint identifies an exactly-once request. It is valid only within one process.
type fingerprint uint64

func (t Topic) fingerprint(records iter.Seq[batch.Record], a core.Append) fingerprint {
	type request struct {
		topic   topic.ID
		writer  core.Writer
		closes  bool
		records uint64
	}
	return fingerprint(maphash.Comparable(digestSeed, request{t.ID, a.Writer, a.Close, digest(records)}))
}

// digest hashes the records' keys, values and headers. It distinguishes null from empty. It ignores the order of
// headers with different names, because a JSON encoder may change that order.
func digest(records iter.Seq[batch.Record]) uint64 {
	var hash maphash.Hash
	hash.SetSeed(digestSeed)
	put := func(field []byte) {
		length := len(field)
		if field == nil {
			length = -1
		}
		maphash.WriteComparable(&hash, length)
		_, _ = hash.Write(field) // it never fails
	}
	for record := range records {
		put(record.Key)
		put(record.Value)
		maphash.WriteComparable(&hash, len(record.Headers))
		headers := slices.Clone(record.Headers)
		slices.SortStableFunc(headers, func(a, b batch.Header) int { return strings.Compare(a.Key, b.Key) })
		for _, header := range headers {
			maphash.WriteComparable(&hash, header.Key)
			put(header.Value)
		}
	}
	return hash.Sum64()
}

// recentPartitions maps recent requests to their partitions. It is safe for concurrent use.
type recentPartitions struct {
	mu           sync.Mutex
	newer, older map[fingerprint]int32
}

func (r *recentPartitions) put(request fingerprint, partition int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.newer == nil || len(r.newer) == recentRequests {
		r.newer, r.older = map[fingerprint]int32{}, r.newer
	}
	r.newer[request] = partition
}

func (r *recentPartitions) get(request fingerprint) (partition int32, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	partition, found = r.newer[request]
	if !found {
		partition, found = r.older[request]
	}
	return partition, found
}
