package core

import (
	"errors"
	"fmt"
	"time"

	"github.com/pico/pico/internal/batch"
)

func (s *stream) isEarly(w Writer, now func() time.Time) bool {
	last, _, err := s.admitted.CheckWriter(w.Name, w.Epoch, w.Sequence, now().UnixMilli())
	if last.Epoch != w.Epoch {
		last.Sequence = -1
	}
	return errors.Is(err, ErrSequence) && w.Sequence-turnWindow <= last.Sequence && !s.admitted.Closed
}

// checkAppend decides whether the append comes next in the stream, is a repeat, or must be refused.
func (s *stream) checkAppend(a Append, now func() time.Time) (Receipt, error) {
	end, b, closed := s.admitted.End, batch.Batch(a.Batch), s.admitted.Closed
	receipt := Receipt{Offset: end, Next: end, Start: s.visible.Start, Closed: closed}
	if a.ending != nil {
		receipt.Duplicate = !s.needsMarker(a.ending)
		return receipt, nil
	}
	producerErr := s.checkProducer(a, &receipt, now)
	switch {
	case receipt.Duplicate:
		return receipt, nil
	case closed && (len(b) > 0 || a.Writer.Name != ""):
		return receipt, ErrClosed
	case producerErr != nil:
		return receipt, producerErr
	case a.Match != nil && *a.Match != end, a.KeepOffsets && len(b) > 0 && b.BaseOffset() < end:
		return receipt, fmt.Errorf("%w: at %d", ErrMismatch, end)
	case a.Order != "" && a.Order <= s.admitted.Order && !closed:
		return receipt, fmt.Errorf("%w: %q does not sort after %q", ErrOrder, a.Order, s.admitted.Order)
	}
	receipt.Duplicate = closed
	return receipt, nil
}

// checkProducer checks the sequence of a named writer or an idempotent producer, and notes a repeat in the receipt.
func (s *stream) checkProducer(a Append, receipt *Receipt, now func() time.Time) error {
	if w := a.Writer; w.Name != "" {
		last, duplicate, err := s.admitted.CheckWriter(w.Name, w.Epoch, w.Sequence, now().UnixMilli())
		receipt.Writer, receipt.Duplicate = Writer{w.Name, last.Epoch, last.Sequence}, duplicate
		if duplicate && last.Sequence == w.Sequence {
			receipt.Offset, receipt.Next = last.Offset, last.Next
		}
		return err
	}
	if len(a.Batch) == 0 || a.KeepOffsets {
		return nil
	}
	if a.MayStart != nil && s.admitted.IsUnknownMidSequence(a.Batch) {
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
