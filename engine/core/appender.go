package core

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/pico/pico/engine/internal/disk"
	"github.com/pico/pico/engine/internal/journal"
	"github.com/pico/pico/engine/internal/lanes"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/engine/internal/trail"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/internal/batch"
)

// A [Writer]'s parallel appends arrive in any order. So one whose sequence
// is at most turnWindow ahead waits up to turnTimeout for those before it.
const (
	turnWindow  = 64
	turnTimeout = 500 * time.Millisecond
	// maxTurnTimeouts is how often that wait begins again because a writer's append is still waiting for its lane.
	maxTurnTimeouts = 10
)

// An appender admits appends: it finds room for each, and gives it its offsets and its place in the log.
type appender struct {
	life      *lifetime
	streams   *streamTable
	memory    *memory
	disks     disk.Disks
	pipeline  *pipeline
	inCluster bool
	journal   *journal.Journal
	// formatRaised is set once every node can read a decision in a marker.
	formatRaised *atomic.Bool
	// These are nil unless the log has them.
	lanes *lanes.Lanes
	trail *trail.Trail
}

func (w *appender) submit(ctx context.Context, id StreamID, a Append) Pending {
	if a.Log != 0 && a.Log != w.life.log {
		return Pending{err: ErrLogChanged}
	}
	if a.Prepared != nil {
		waited, err := a.Prepared.wait(ctx)
		return w.admitOrRefuse(ctx, id, a, a.Prepared, waited, err)
	}
	if w.lanes != nil && len(a.Batch) > 0 && a.ending == nil {
		return w.submitThroughLane(ctx, id, a)
	}
	p, err := w.prepare(ctx, nil, a)
	if err != nil {
		return w.refuse(ctx, id, a, err)
	}
	defer p.Discard()
	return w.admitOrRefuse(ctx, id, a, &p, 0, nil)
}

// submitThroughLane is for a caller that has not prepared its batch. The stream stands for the batch's sender.
func (w *appender) submitThroughLane(ctx context.Context, id StreamID, a Append) Pending {
	s, err := w.streams.lock(ctx, id)
	if err != nil {
		return Pending{err: err}
	}
	s.mu.Unlock()
	p, err := w.prepare(ctx, &s.sender, a)
	if err != nil {
		return w.refuse(ctx, id, a, err)
	}
	defer p.Discard()
	var writers int32
	if a.Writer.Name != "" {
		writers = 1
	}
	s.writersAwaitingLanes.Add(writers)
	waited, err := p.wait(ctx)
	s.writersAwaitingLanes.Add(-writers)
	return w.admitOrRefuse(ctx, id, a, &p, waited, err)
}

// admitOrRefuse takes a prepared batch, and the result of the wait for its lane.
func (w *appender) admitOrRefuse(ctx context.Context, id StreamID, a Append, p *Prepared, waited time.Duration, laneErr error) Pending {
	a.Batch = p.batch
	if laneErr != nil {
		return w.refuse(ctx, id, a, laneErr)
	}
	pending, admitted := w.admit(ctx, id, a, addition{cost: p.cost, lane: p.lane, waited: waited})
	p.spent = admitted
	return pending
}

// checkLog returns an error while the log cannot be written, or what it has written cannot be acknowledged.
func (w *appender) checkLog() error {
	return cmp.Or(w.life.retrier.Failing(work.Log), w.trail.CheckLag(), w.journal.Lease.CheckRenewing())
}

// reserve acquires an append's memory, and checks that the disks have room for it. from may be nil.
func (w *appender) reserve(ctx context.Context, cost int64, from *Sender, isMarker bool) error {
	// While the log is failing, a quick "not written" serves a client better than a long wait for "outcome unknown".
	if err := w.checkLog(); err != nil {
		return err
	}
	isLight := func() bool { return w.lanes != nil && (from == nil || !w.lanes.IsBulk(from)) }
	// A transaction marker skips the disk check, because it is small and consumers wait for it.
	if err := w.memory.acquire(ctx, cost, isLight); err != nil || isMarker {
		return err
	}
	uncheckpointed := w.memory.held.Load()
	err := w.disks.RoomForAppends(uncheckpointed)
	if err != nil && w.disks.CheckFull() == nil {
		// After a checkpoint the earlier appends need no more room.
		if flushErr := w.pipeline.flush(ctx); flushErr == nil {
			uncheckpointed = w.memory.held.Load()
			err = w.disks.RoomForAppends(uncheckpointed)
		}
	}
	if err != nil {
		w.disks.NoteRefusal(uncheckpointed)
		w.memory.release(cost)
	}
	return work.Unavailable(err)
}

// refuse turns away an append that has no room or no lane, unless it repeats one that is already
// in the log. A repeat needs neither, and "not written" would be false.
func (w *appender) refuse(ctx context.Context, id StreamID, a Append, refusal error) Pending {
	if s, err := w.streams.lock(ctx, id); err == nil {
		defer s.mu.Unlock()
		if receipt, _ := s.checkAppend(a, w.pipeline.now); receipt.Duplicate {
			return Pending{receipt: receipt, durable: s.durable, life: w.life}
		}
	}
	return Pending{err: cmp.Or(w.life.ended(), refusal)}
}

func (w *appender) admit(ctx context.Context, id StreamID, a Append, added addition) (p Pending, admitted bool) {
	if err := w.awaitJournal(ctx, id); err != nil {
		return w.refuse(ctx, id, a, err), false
	}
	s, err := w.lockInTurn(ctx, id, a.Writer)
	if err != nil {
		return Pending{err: err}, false
	}
	p, admitted = w.admitLocked(s, a, added)
	s.mu.Unlock()
	// These two errors could be wrong if another node had taken the stream over. A
	// migration needs no check, since it only asks for the stream's end again.
	if w.inCluster && !a.KeepOffsets && (errors.Is(p.err, ErrMismatch) || errors.Is(p.err, ErrSequence)) {
		if err := w.life.checkLive(ctx); err != nil {
			return Pending{err: err}, false
		}
	}
	return p, admitted
}

// awaitJournal keeps a new stream's records from reaching the store before the stream's row does.
func (w *appender) awaitJournal(ctx context.Context, id StreamID) error {
	riding := w.lanes != nil // any other log can outlast the catalog
	if w.journal.HasStream(id, riding) {
		return nil
	}
	s, err := w.streams.lock(ctx, id) // a cut that begins after this has the stream
	if err != nil {
		return err
	}
	s.mu.Unlock()
	return work.Unavailable(w.journal.AwaitStream(ctx, id, riding))
}

// admitLocked gives the append its offsets, and adds it to the log's open entry. The caller has set the addition's
// cost and lane.
func (w *appender) admitLocked(s *stream, a Append, added addition) (_ Pending, admitted bool) {
	if a.LeaderEpoch != nil && *a.LeaderEpoch != a.EpochBase+s.epoch {
		return Pending{err: ErrNotOwner}, false
	}
	receipt, err := s.checkAppend(a, w.pipeline.now)
	if errors.Is(err, ErrUnknownProducer) {
		return Pending{err: err}, false // the caller must know at once, to hold back the batches that follow
	}
	if err != nil || receipt.Duplicate {
		// This answer depends on earlier appends, which a crash could still undo.
		return Pending{receipt: receipt, err: err, durable: s.durable, life: w.life}, false
	}
	if b := batch.Batch(a.Batch); len(b) > 0 {
		if !a.KeepOffsets {
			b.SetBaseOffset(s.admitted.End)
			b.SetLeaderEpoch(a.EpochBase + s.epoch)
		}
		receipt.Offset, receipt.Next = b.BaseOffset(), b.NextOffset()
	}
	receipt.Closed, receipt.Writer = a.Close, a.Writer
	last := state.WriterAppend{Epoch: a.Writer.Epoch, Sequence: a.Writer.Sequence, Offset: receipt.Offset, Next: receipt.Next}
	change := state.Change{Close: a.Close, Order: a.Order, Writer: a.Writer.Name, WriterAppend: last}
	s.noteTransaction(a, &change, w.formatRaised.Load())
	changes := change.Encode()
	added.batch, added.changes, added.end, added.more = a.Batch, changes, receipt.Next, a.More
	e, err := w.pipeline.join(s, added)
	if err != nil {
		return Pending{err: err}, false
	}
	_ = s.admitted.Apply(a.Batch, changes, e.Time) // it fails only for a batch that Append.check has refused
	s.admitted.Shrink(e.Time)
	s.durable = e.done
	if len(a.Batch) > 0 && batch.Batch(a.Batch).Transactional() {
		s.transactions.note(&s.admitted)
	}
	if a.Writer.Name != "" && s.writerMoved != nil {
		close(s.writerMoved)
		s.writerMoved = nil
	}
	return Pending{receipt: receipt, durable: e.done, life: w.life}, true
}

// lockInTurn locks a stream once it is the writer's turn, or once the wait for that has timed out.
func (w *appender) lockInTurn(ctx context.Context, id StreamID, writer Writer) (*stream, error) {
	var timeout <-chan time.Time
	for mayWait, timeouts := writer.Name != "", 0; ; {
		s, err := w.streams.lock(ctx, id)
		if err != nil || !mayWait || !s.isEarly(writer, w.pipeline.now) {
			return s, err
		}
		if timeout == nil {
			timeout = time.After(turnTimeout)
		}
		if s.writerMoved == nil {
			s.writerMoved = make(chan struct{})
		}
		moved := s.writerMoved
		s.mu.Unlock()
		select {
		case <-moved:
		case <-timeout:
			timeout, timeouts = nil, timeouts+1
			mayWait = s.writersAwaitingLanes.Load() > 0 && timeouts < maxTurnTimeouts
		case <-ctx.Done():
			return nil, work.Unavailable(ctx.Err())
		}
	}
}
