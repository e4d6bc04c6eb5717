package core

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/internal/batch"
)

// Requests that a writer sends side by side arrive in any order, so one that is
// at most turnWindow ahead waits turnPatience for those before it.
const (
	turnWindow   = 64
	turnPatience = 500 * time.Millisecond
)

// refuse turns away an append that there is no room for. A repeat of one that
// is in the log needs none, and "not written" would be untrue of it.
func (t *tenure) refuse(ctx context.Context, id StreamID, a Append, refusal error) Pending {
	if s, err := t.lockStream(ctx, id); err == nil {
		defer s.mu.Unlock()
		if receipt, _ := s.judge(a); receipt.Duplicate {
			return Pending{receipt: receipt, settled: s.settled, tenure: t}
		}
	}
	if err := t.ended(); err != nil {
		refusal = err
	}
	return Pending{err: refusal}
}

func (t *tenure) admit(ctx context.Context, id StreamID, a Append, cost int64) (p Pending, admitted bool) {
	s, err := t.lockInTurn(ctx, id, a.Writer)
	if err != nil {
		return Pending{err: err}, false
	}
	p, admitted = t.order(s, a, cost)
	s.mu.Unlock()
	// These two would be untrue if the stream had gone on elsewhere. A mirror only asks for the end again.
	if t.Shared && !a.KeepOffsets && (errors.Is(p.err, ErrMismatch) || errors.Is(p.err, ErrSequence)) {
		if err := t.checkLive(ctx); err != nil {
			return Pending{err: err}, false
		}
	}
	return p, admitted
}

// order gives the append its place. The caller has locked s.
func (t *tenure) order(s *stream, a Append, cost int64) (_ Pending, admitted bool) {
	receipt, err := s.judge(a)
	if errors.Is(err, ErrUnknownProducer) {
		return Pending{err: err}, false // the caller must know at once, to hold back the batches that follow
	}
	if err != nil || receipt.Duplicate {
		// The verdict rests on appends that a crash could still undo.
		return Pending{receipt: receipt, err: err, settled: s.settled, tenure: t}, false
	}
	if b := batch.Batch(a.Batch); len(b) > 0 {
		if !a.KeepOffsets {
			b.SetBaseOffset(s.admitted.End)
			b.SetLeaderEpoch(a.EpochBase + s.epoch)
		}
		receipt.Offset, receipt.Next = b.BaseOffset(), b.NextOffset()
	}
	receipt.Closed, receipt.Writer = a.Close, a.Writer
	mark := state.Mark{Epoch: a.Writer.Epoch, Sequence: a.Writer.Sequence, Offset: receipt.Offset, Next: receipt.Next}
	change := state.Change{Close: a.Close, Order: a.Order, Writer: a.Writer.Name, Mark: mark}
	if a.ending != nil {
		change.Producer, change.Ended = a.ending.ProducerID, a.ending.Number
	}
	changes := change.Encode()
	e, err := t.pipeline.join(s, addition{batch: a.Batch, changes: changes, end: receipt.Next, cost: cost, more: a.More})
	if err != nil {
		return Pending{err: err}, false
	}
	_ = s.admitted.Apply(a.Batch, changes, e.Time) // check has read the batch
	if s.settled = e.done; len(a.Batch) > 0 && batch.Batch(a.Batch).Transactional() {
		s.ledger.note(&s.admitted)
	}
	if a.Writer.Name != "" && s.writerMoved != nil {
		close(s.writerMoved)
		s.writerMoved = nil
	}
	return Pending{receipt: receipt, settled: e.done, tenure: t}, true
}

// lockInTurn is lockStream, once it is w's turn or too late for that.
func (t *tenure) lockInTurn(ctx context.Context, id StreamID, w Writer) (*stream, error) {
	var late <-chan time.Time
	for patient := w.Name != ""; ; {
		s, err := t.lockStream(ctx, id)
		if err != nil || !patient || !s.early(w) {
			return s, err
		}
		if late == nil {
			late = time.After(turnPatience)
		}
		if s.writerMoved == nil {
			s.writerMoved = make(chan struct{})
		}
		moved := s.writerMoved
		s.mu.Unlock()
		select {
		case <-moved:
		case <-late:
			patient = false
		case <-ctx.Done():
			return nil, unavailable(ctx.Err())
		}
	}
}

func (s *stream) early(w Writer) bool {
	last, _, err := s.admitted.CheckWriter(w.Name, w.Epoch, w.Sequence)
	if last.Epoch != w.Epoch {
		last.Sequence = -1
	}
	return errors.Is(err, ErrSequence) && w.Sequence-turnWindow <= last.Sequence && !s.admitted.Closed
}

// judge decides whether the append comes next.
func (s *stream) judge(a Append) (Receipt, error) {
	end, b, closed := s.admitted.End, batch.Batch(a.Batch), s.admitted.Closed
	receipt := Receipt{Offset: end, Next: end, Start: s.visible.Start, Closed: closed}
	if a.ending != nil {
		receipt.Duplicate = !s.needs(a.ending)
		return receipt, nil
	}
	outOfTurn := s.judgeProducer(a, &receipt)
	switch {
	case receipt.Duplicate:
		return receipt, nil
	case closed && (len(b) > 0 || a.Writer.Name != ""):
		return receipt, ErrClosed
	case outOfTurn != nil:
		return receipt, outOfTurn
	case a.Match != nil && *a.Match != end, a.KeepOffsets && len(b) > 0 && b.BaseOffset() < end:
		return receipt, fmt.Errorf("%w: at %d", ErrMismatch, end)
	case a.Order != "" && a.Order <= s.admitted.Order && !closed:
		return receipt, fmt.Errorf("%w: %q does not sort after %q", ErrOrder, a.Order, s.admitted.Order)
	}
	receipt.Duplicate = closed
	return receipt, nil
}

// judgeProducer notes in the receipt whether the append is a repeat.
func (s *stream) judgeProducer(a Append, receipt *Receipt) error {
	if w := a.Writer; w.Name != "" {
		last, duplicate, err := s.admitted.CheckWriter(w.Name, w.Epoch, w.Sequence)
		receipt.Writer, receipt.Duplicate = Writer{w.Name, last.Epoch, last.Sequence}, duplicate
		if duplicate && last.Sequence == w.Sequence {
			receipt.Offset, receipt.Next = last.Offset, last.Next
		}
		return err
	}
	if len(a.Batch) == 0 || a.KeepOffsets {
		return nil
	}
	if a.MayStart != nil && s.admitted.StartsMidway(a.Batch) {
		if !a.MayStart() {
			return ErrUnknownProducer
		}
		return s.admitted.CheckTransaction(a.Batch, a.Transaction)
	}
	written, err := s.admitted.Check(a.Batch)
	if written != nil {
		receipt.Offset, receipt.Next, receipt.Timestamp, receipt.Duplicate = written.Offset, written.Next, written.MaxTimestamp, true
	}
	if written != nil || err != nil {
		return err
	}
	return s.admitted.CheckTransaction(a.Batch, a.Transaction)
}
