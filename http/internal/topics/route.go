package topics

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/proxy"
)

// producerMemory is how long a partition remembers a producer, and so how long a retry can be recognized.
const producerMemory = 7 * 24 * time.Hour

// errGrown means that the topic has gained partitions since a request's partition was chosen.
var errGrown = errors.New("the topic has gained partitions")

// A Responder writes the response to an append, or returns the error to respond with.
type Responder func(Partition, Receipt, error) error

// Route serves an exactly-once request that names no partition.
//
// The request's partition depends on the topic's partition count, so two attempts at one request can go to different
// partitions, and can be in flight together. Three rules keep them from both being stored:
//
//  1. Before an owner stores an attempt, it asks for the original in each partition that a former count would choose.
//  2. The owner of such a partition answers only if it knows the asker's count, and only after the attempts that it is
//     storing have ended.
//  3. An owner stores an attempt only if the count that chose the partition is the latest count that the owner knows.
//
// So an attempt that was routed by the lower count is either found by rule 1, or routed again by rule 3. A topic that
// has not gained partitions recently has no partition to ask.
func (d *Dedup) Route(w http.ResponseWriter, r proxy.Request, t Topic, once Once, respond Responder) error {
	for {
		// The topic may have grown while the body was being read.
		current, err := t.reopen(r.Context())
		if err != nil {
			return err
		}
		err = routing{d, w, r, current, once, respond}.serve()
		if !errors.Is(err, errGrown) {
			return err
		}
	}
}

// routing is one try at serving a request, with one partition count.
type routing struct {
	dedup   *Dedup
	w       http.ResponseWriter
	request proxy.Request
	topic   Topic
	once    Once
	respond Responder
}

func (r routing) serve() error {
	chosen, choiceErr := r.topic.PartitionFor(r.once.records, r.once.append.Writer.Name)
	if choiceErr != nil {
		chosen.Index = -1 // keys that belong in different partitions may have belonged in one
	}
	// A node asks even if it will forward the request, because an owner of the last release would not ask.
	if err := r.askFormerPartitions(chosen.Index); !errors.Is(err, proxy.ErrNoOriginal) {
		return err
	}
	if choiceErr != nil {
		return choiceErr
	}
	// If the forwarded request named the partition, the owner would take that for the client's choice.
	forwarded := r.request
	forwarded.OwnerChooses = true
	return chosen.Serve(r.w, forwarded, func() error { return r.store(chosen) })
}

func (r routing) store(p Partition) error {
	ctx := r.request.Context()
	unlock, err := r.dedup.attempts.lock(ctx, r.once.fingerprint)
	if err != nil {
		return err
	}
	defer unlock()
	// If the partition moved away and back after the check below, its other owner may have answered for rule 2.
	epoch, err := p.handle.LeaderEpoch()
	if err != nil {
		return err
	}
	r.once.append.LeaderEpoch = &epoch
	latest, err := p.handle.OwnersTopic(ctx)
	if err != nil {
		return err
	}
	if latest.Partitions > r.topic.Partitions {
		return errGrown
	}
	receipt, err := r.dedup.Append(ctx, p, r.once)
	return r.respond(p, receipt, err)
}

// askFormerPartitions responds to the request if a former partition has its original, and returns
// [proxy.ErrNoOriginal] if none has. It skips the chosen partition, which recognizes a retry by itself.
func (r routing) askFormerPartitions(chosen int32) error {
	asked := []int32{chosen}
	for _, count := range r.topic.FormerCountsSince(time.Now().Add(-producerMemory)) {
		index, err := choosePartition(r.once.records, r.once.append.Writer.Name, count)
		if err != nil || slices.Contains(asked, index) { // with an error, that count stored nothing
			continue
		}
		asked = append(asked, index)
		p, err := r.topic.Partition(index)
		if err != nil {
			return err
		}
		err = p.router.FindOriginal(r.w, r.request, p.target(), func() error {
			return r.dedup.FindOriginal(r.request.Context(), p, r.once, r.topic.Partitions, r.respond)
		})
		if !errors.Is(err, proxy.ErrNoOriginal) {
			return err
		}
	}
	return proxy.ErrNoOriginal
}

// FindOriginal responds to a request as a duplicate if p has its original, and stores nothing. It returns
// [proxy.ErrNoOriginal] if p does not have the original, and will refuse any attempt that was routed by fewer than
// the given number of partitions. See [Dedup.Route].
func (d *Dedup) FindOriginal(ctx context.Context, p Partition, once Once, partitions int, respond Responder) error {
	unlock, err := d.attempts.lock(ctx, once.fingerprint)
	if err != nil {
		return err
	}
	defer unlock()
	latest, err := p.handle.OwnersTopic(ctx)
	if err != nil {
		return err
	}
	if latest.Partitions < partitions {
		return fmt.Errorf("%w: the owner of partition %d has not yet seen the topic's new partitions", core.ErrUnavailable, p.Index)
	}
	receipt, err := p.receiptOf(ctx, once.append.Writer)
	if err == nil {
		err = d.compare(ctx, p, once, receipt)
	}
	switch {
	case errors.Is(err, proxy.ErrNoOriginal), errors.Is(err, errSequenceReused): // each partition counts sequences separately
		return proxy.ErrNoOriginal
	case errors.Is(err, errSequenceTooOld):
		return fmt.Errorf("%w: partition %d has a request with sequence %d, whose records are gone or too far back to compare; "+
			"nothing was stored now. If this request is a retry, send it with ?partition=%[2]d. If it is new, raise the epoch",
			errPartitionChanged, p.Index, once.append.Writer.Sequence)
	}
	return respond(p, receipt, err)
}

// receiptOf returns the receipt that a repeat of the writer's append would get, or [proxy.ErrNoOriginal] if the writer
// has not used the sequence.
func (p Partition) receiptOf(ctx context.Context, w core.Writer) (Receipt, error) {
	// An append that cannot succeed is the safe way to ask. Its answer waits for the earlier appends to be durable, and
	// the engine confirms that it still owns the partition before it reports a gap in the sequence. An append with no
	// records must ask to close the partition, which the impossible Match prevents.
	ask := func(sequence int64) (Receipt, error) {
		writer := core.Writer{Name: w.Name, Epoch: w.Epoch, Sequence: sequence}
		return p.submit(ctx, core.Append{Writer: writer, Match: new(int64(-1)), Close: true}, 0)
	}
	// The writer's own sequence might be a little ahead of its turn, and the engine would then wait.
	receipt, err := ask(math.MaxInt64)
	switch last := receipt.Writer; {
	case !errors.Is(err, core.ErrSequence) && !errors.Is(err, core.ErrClosed):
		return receipt, err
	case last.Epoch < w.Epoch, last.Epoch == w.Epoch && last.Sequence < w.Sequence:
		return Receipt{}, proxy.ErrNoOriginal
	}
	return ask(w.Sequence)
}
