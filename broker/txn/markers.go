package txn

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/wake"
)

// markerTimeout limits one attempt to write a transaction's markers. The sweeper makes the next attempt.
const markerTimeout = 30 * time.Second

// The hints that nodes send each other about a transactional id.
const (
	hintDecided   cluster.Subject = "decided"
	hintCompleted cluster.Subject = "completed"
)

// markerWriter writes the markers of decided transactions to the partitions that this node owns.
type markerWriter struct {
	Config
	tasks       *background
	completions *completionWaiters

	mutex   sync.Mutex
	writing map[transactionKey]bool
	latest  map[string]chan struct{} // by transactional id; closed when the write that started last has ended
}

type transactionKey struct {
	id     string
	number int64
}

// start writes this node's markers in the background, if t is decided and they are not being written already. With
// hintOthers, it asks the owners of the other partitions to write theirs.
func (w *markerWriter) start(t Transaction, hintOthers bool) {
	if !t.State.Decided() {
		return
	}
	var own []core.StreamID
	hinted := map[int32]bool{}
	for _, stream := range t.Streams {
		if owner, found := w.Broker.Cluster().OwnerOfStream(stream); owner.Local {
			own = append(own, stream)
		} else if found && hintOthers && !hinted[owner.ID] {
			hinted[owner.ID] = true
			w.hint(owner.ID, hintDecided, t.ID)
		}
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	key := transactionKey{t.ID, t.Number}
	if len(own) == 0 || w.writing[key] {
		return
	}
	done := make(chan struct{})
	started := w.tasks.start(func(ctx context.Context) {
		if err := w.write(ctx, t, own); err != nil && !errors.Is(err, core.ErrNotOwner) && ctx.Err() == nil {
			w.Logger.Warn("Cannot write all of a transaction's markers; retrying", "id", t.ID, "error", err)
		}
		w.mutex.Lock()
		defer w.mutex.Unlock()
		delete(w.writing, key)
		if w.latest[t.ID] == done {
			delete(w.latest, t.ID)
		}
		close(done)
	})
	if started {
		w.writing[key], w.latest[t.ID] = true, done
	}
}

func (w *markerWriter) write(ctx context.Context, t Transaction, streams []core.StreamID) (failure error) {
	writeCtx, cancel := context.WithTimeout(ctx, markerTimeout)
	defer cancel()
	end := core.Ending{ProducerID: t.Marking.ID, Epoch: t.Marking.Epoch, Commit: t.State == PrepareCommit, Number: t.Number, Decision: t.Decision}
	var marked []core.StreamID
	for i, err := range w.Broker.EndTransaction(writeCtx, streams, end) {
		if err == nil || errors.Is(err, core.ErrNotFound) {
			marked = append(marked, streams[i])
		} else {
			failure = cmp.Or(failure, err)
		}
	}
	if len(marked) == 0 {
		return failure
	}
	complete, err := w.Store.RemoveMarked(ctx, t, marked)
	if complete {
		w.completions.notify(t.ID)
		w.hint(cluster.NoNode, hintCompleted, t.ID)
	}
	return cmp.Or(err, failure)
}

// wait waits for the markers that this node is writing for an id. It returns [ErrEnding] if ctx ends first.
func (w *markerWriter) wait(ctx context.Context, id string) error {
	w.mutex.Lock()
	done := w.latest[id]
	w.mutex.Unlock()
	if done != nil {
		select {
		case <-done:
		case <-ctx.Done():
			return ErrEnding
		}
	}
	return nil
}

func (w *markerWriter) hint(node int32, subject cluster.Subject, id string) {
	w.Broker.Cluster().SendHint(cluster.Hint{To: node, Subject: subject, Key: hex.EncodeToString([]byte(id))})
}

// completionWaiters holds the calls that are waiting for a node of the cluster to complete a transaction.
type completionWaiters struct {
	mutex sync.Mutex
	byID  map[string][]chan struct{}
}

func (w *completionWaiters) add(id string, signal chan struct{}) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.byID[id] = append(w.byID[id], signal)
}

func (w *completionWaiters) remove(id string, signal chan struct{}) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.byID[id] = slices.DeleteFunc(w.byID[id], func(other chan struct{}) bool { return other == signal })
	if len(w.byID[id]) == 0 {
		delete(w.byID, id)
	}
}

func (w *completionWaiters) notify(id string) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for _, signal := range w.byID[id] {
		wake.Notify(signal)
	}
}
