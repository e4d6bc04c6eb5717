package kafka

import (
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// maxRefusedBatches bounds what a node remembers. Past it, each new refusal replaces another.
const maxRefusedBatches = 20_000

// refusedBatches decides where a producer may start in a partition that does not know it.
//
// A first batch with a sequence above 0 has one of two causes. The producer's earlier batches may
// be in a topic that was deleted and made again, or so old that the partition has forgotten them,
// and then the producer must be able to go on. Or an earlier batch was refused and is about to be
// sent again, and then storing this batch would lose that one. [sequenceGate] tells the two apart
// on one connection. This does so for all connections and nodes.
//
// The node remembers the earliest batch that it has refused retriably for each producer and
// partition, and no later batch may start. A single node has seen every refusal, so it accepts any
// other batch at once. In a cluster another node may have refused the earlier batch. There the node
// refuses the first batch once, retriably, and accepts it when it comes back, because a client
// retries its oldest unacknowledged batch first.
type refusedBatches struct {
	inCluster bool

	mu       sync.Mutex
	earliest map[producerPartition]hold
}

// named returns the place under its topic's name, which stays the same when the topic is made
// again. The name is empty if the request gave an id that no topic has.
func (p place) named(t foundTopic) place {
	if p.topic = (topicRef{name: p.topic.name}); t.err == nil {
		p.topic.name = t.Name
	}
	return p
}

// record notes what came of a batch.
func (r *refusedBatches) record(p place, refused error) {
	if !p.idempotent {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	h, awaited := r.awaited(p)
	switch {
	case refused != nil && awaited && follows(p.first, h.sequence):
	case refused != nil && comesBack(p, refused):
		r.remember(p)
	default:
		delete(r.earliest, p.producerPartition)
	}
}

// comesBack reports whether a producer may send a refused batch's records again under the same
// sequences. The Java producer does that, in parts, with several records that are too large together.
func comesBack(p place, refused error) bool {
	return retriable(refused) || p.first != p.last && errors.Is(listedError(refused), kerr.MessageTooLarge)
}

func (r *refusedBatches) remember(p place) {
	if r.earliest == nil {
		r.earliest = map[producerPartition]hold{}
	}
	for other := range r.earliest {
		if len(r.earliest) < maxRefusedBatches {
			break
		}
		delete(r.earliest, other)
	}
	r.earliest[p.producerPartition] = holdOf(p)
}

// awaited returns the refused batch that the producer should send again, unless it has had long enough.
// In a cluster, a batch from before the topic was made may have been stored since, by another node in an earlier topic.
func (r *refusedBatches) awaited(p place) (hold, bool) {
	h, found := r.earliest[p.producerPartition]
	return h, found && h.epoch == p.epoch && time.Since(h.since) <= maxHoldTime && (!r.inCluster || h.topicID == p.topicID)
}

// mayStart reports whether the batch may be its producer's first in a partition.
func (r *refusedBatches) mayStart(p place) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if h, awaited := r.awaited(p); awaited {
		return p.first == h.sequence
	}
	// A batch that was sent to a deleted topic's id may have been for this topic.
	p.topic = topicRef{}
	h, awaited := r.awaited(p)
	return !r.inCluster && (!awaited || !follows(p.first, h.sequence))
}
