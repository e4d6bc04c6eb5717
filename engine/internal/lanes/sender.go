package lanes

import (
	"sync/atomic"
	"time"
)

// A Sender is where batches come from, such as one client's connection. The zero value is ready to use, with any log.
type Sender struct{ current atomic.Pointer[usage] }

// usage is what a sender has sent to one log. Except for inFlight, the lock of the log's lanes guards it.
type usage struct {
	lanes *Lanes
	// inFlight is the bytes that have had no answer.
	inFlight atomic.Int64
	// window is the recent peak of inFlight. Many answers come at once, so inFlight itself often falls to 0.
	window fading
	sent   fading
	// lastObject is the number of the object that has the sender's last staged batch.
	lastObject int64
}

// usageIn starts afresh with each new log, since the last log may have left batches unanswered.
func (s *Sender) usageIn(l *Lanes) *usage {
	u := s.current.Load()
	if u == nil || u.lanes != l {
		u = &usage{lanes: l}
		s.current.Store(u)
	}
	return u
}

// add counts a batch, and returns how much the sender has lately sent.
func (u *usage) add(now time.Time, bytes int64) (sent float64) {
	u.window.set(now, max(u.window.at(now), float64(u.inFlight.Add(bytes))))
	u.sent.add(now, float64(bytes))
	return u.sent.value
}
