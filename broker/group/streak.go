package group

import (
	"time"

	"github.com/pico/pico/engine/core"
)

const (
	// streakGap is the longest pause between two commits of a streak.
	streakGap = 250 * time.Millisecond
	// maxStreakPartitions bounds a streak's memory.
	maxStreakPartitions = 1024
)

// A streak is commits of one group in quick succession, as from a consumer that commits after every poll. A group
// stays in memory during a streak, even with no member, and the store is told which commits only overwrite earlier ones.
type streak struct {
	// until is when the streak ends, unless another commit comes.
	until time.Time
	// streams has the partitions of all its commits but the first.
	streams map[core.StreamID]struct{}
}

// overwrites returns the value for [Change.Overwrites], and forgets a streak that has ended.
func (s *streak) overwrites(c *Change) int {
	if !c.Time.Before(s.until) {
		*s = streak{}
	}
	if !c.onlyCommits() {
		return 0
	}
	for _, o := range c.Offsets {
		if _, known := s.streams[o.Stream]; !known {
			return 0
		}
	}
	return len(s.streams)
}

// extend is called after each write. Any other write than a successful commit ends the streak.
func (s *streak) extend(c *Change, err error) {
	if err != nil || !c.onlyCommits() {
		*s = streak{}
		return
	}
	if isFirst := s.until.IsZero(); !isFirst && c.Overwrites == 0 {
		s.addStreams(c.Offsets)
	}
	s.until = time.Now().Add(streakGap)
}

func (s *streak) addStreams(offsets []Offset) {
	if len(s.streams)+len(offsets) > maxStreakPartitions {
		s.streams = nil
		return
	}
	if s.streams == nil {
		s.streams = make(map[core.StreamID]struct{}, len(offsets))
	}
	for _, o := range offsets {
		s.streams[o.Stream] = struct{}{}
	}
}
