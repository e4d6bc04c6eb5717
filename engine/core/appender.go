package core

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/pico/pico/engine/internal/disk"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/internal/batch"
)

// A [Writer]'s parallel appends arrive in any order. So one whose sequence
// is at most turnWindow ahead waits up to turnTimeout for those before it.
const (
	turnWindow  = 64
	turnTimeout = 500 * time.Millisecond
)

// An appender admits appends: it finds room for each, and gives it its offsets and its place in the log.
type appender struct {
	life      *lifetime
	streams   *streamTable
	memory    *memory
	disks     disk.Disks
	pipeline  *pipeline
	inCluster bool
}

func (w *appender) submit(ctx context.Context, id StreamID, a Append) Pending {
	if a.Log != 0 && a.Log != w.life.log {
		return Pending{err: ErrLogChanged}
	}
	cost := w.memory.cost(len(a.Batch) + len(a.Writer.Name) + len(a.Order))
	if err := w.reserve(ctx, cost, a.ending != nil); err != nil {
		return w.refuse(ctx, id, a, err)
	}
	a.Batch = bytes.Clone(a.Batch)
	p, admitted := w.admit(ctx, id, a, cost)
	if !admitted {
		w.memory.release(cost)
	}
	return p
}

// reserve acquires an append's memory, and checks that the disks have room for it.
func (w *appender) reserve(ctx context.Context, cost int64, isMarker bool) error {
	// While the log is failing, a quick "not written" serves a client better than a long wait for "outcome unknown".
	if err := w.life.retrier.Failing(work.Log); err != nil {
		return err
	}
	// A transaction marker skips the disk check, because it is small and consumers wait for it.
	if err := w.memory.acquire(ctx, cost); err != nil || isMarker {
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

// refuse turns away an append for which there is no room, unless it repeats one that is already
// in the log. A repeat needs no room, and "not written" would be false.
func (w *appender) refuse(ctx context.Context, id StreamID, a Append, refusal error) Pending {
	if s, err := w.streams.lock(ctx, id); err == nil {
		defer s.mu.Unlock()
		if receipt, _ := s.checkAppend(a); receipt.Duplicate {
			return Pending{receipt: receipt, durable: s.durable, life: w.life}
		}
	}
	return Pending{err: cmp.Or(w.life.ended(), refusal)}
}

func (w *appender) admit(ctx context.Context, id StreamID, a Append, cost int64) (p Pending, admitted bool) {
	s, err := w.lockInTurn(ctx, id, a.Writer)
	if err != nil {
		return Pending{err: err}, false
	}
	p, admitted = w.admitLocked(s, a, cost)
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

// admitLocked gives the append its offsets, and adds it to the log's open entry.
func (w *appender) admitLocked(s *stream, a Append, cost int64) (_ Pending, admitted bool) {
	receipt, err := s.checkAppend(a)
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
	if a.ending != nil {
		change.Producer, change.Ended = a.ending.ProducerID, a.ending.Number
	}
	changes := change.Encode()
	e, err := w.pipeline.join(s, addition{batch: a.Batch, changes: changes, end: receipt.Next, cost: cost, more: a.More})
	if err != nil {
		return Pending{err: err}, false
	}
	_ = s.admitted.Apply(a.Batch, changes, e.Time) // it fails only for a batch that Append.check has refused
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
	for mayWait := writer.Name != ""; ; {
		s, err := w.streams.lock(ctx, id)
		if err != nil || !mayWait || !s.isEarly(writer) {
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
			mayWait = false
		case <-ctx.Done():
			return nil, work.Unavailable(ctx.Err())
		}
	}
}
