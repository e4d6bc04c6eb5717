package state

import (
	"errors"
	"fmt"
	"math"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/batch"
)

// ErrTransaction rejects a transactional batch outside a transaction, or a plain batch inside one.
var ErrTransaction = errors.New("the batch does not fit its producer's transaction")

// none stands for a missing offset.
const none = -1

// FirstOpen is where the oldest open transaction begins, or [math.MaxInt64].
func (s *State) FirstOpen() int64 {
	first := int64(math.MaxInt64)
	for _, offset := range s.open {
		first = min(first, offset)
	}
	return first
}

// Open reports where a producer's open transaction begins, and its epoch.
func (s *State) Open(producerID int64) (first int64, epoch int16, open bool) {
	if first, open := s.open[producerID]; open {
		return first, s.producers[producerID].epoch, true
	}
	return 0, 0, false
}

func (s *State) openFrom(producerID int64) int64 {
	if first, open := s.open[producerID]; open {
		return first
	}
	return none
}

// LastEndedTransaction returns the number of the producer's last transaction that the stream knows to have ended, or 0.
func (s *State) LastEndedTransaction(producerID int64) int64 {
	if p := s.findProducer(producerID); p != nil {
		return p.ended
	}
	return 0
}

// TakeAborted returns the transactions that have been aborted since it was last called.
func (s *State) TakeAborted() (aborted []catalog.Aborted) {
	aborted, s.aborted = s.aborted, nil
	return aborted
}

// CheckTransaction decides whether b may be appended next. The batch may open the transaction with the given number,
// unless that transaction's marker has already been written.
func (s *State) CheckTransaction(b batch.Batch, number int64) error {
	id := b.ProducerID()
	_, epoch, open := s.Open(id)
	switch {
	case !b.Transactional() && open:
		return fmt.Errorf("%w: producer %d has one open, and the batch is not transactional", ErrTransaction, id)
	case !b.Transactional(), open && epoch == b.ProducerEpoch():
		return nil
	case number <= s.LastEndedTransaction(id):
		return fmt.Errorf("%w: producer %d has none open in this partition", ErrTransaction, id)
	}
	return nil
}

func (s *State) applyTransactional(b batch.Batch, p *producer) {
	id := b.ProducerID()
	first, open := s.open[id]
	switch {
	case b.Control():
		delete(s.open, id)
		p.lastMarker = b.BaseOffset()
		if open && b.Aborts() {
			s.aborted = append(s.aborted, catalog.Aborted{
				ProducerID: id, First: first, Marker: b.BaseOffset(), Stable: min(s.FirstOpen(), b.NextOffset()),
			})
		}
	case !open:
		s.begin(id, b.BaseOffset())
	}
}

func (s *State) begin(producerID, offset int64) {
	if s.open == nil {
		s.open = map[int64]int64{}
	}
	s.open[producerID] = offset
}
