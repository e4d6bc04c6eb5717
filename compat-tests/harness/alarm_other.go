//go:build !linux

package harness

import "time"

// An alarm uses Go's own timers, which can be a millisecond late.
type alarm struct{}

func newAlarm() (alarm, error) { return alarm{}, nil }

func (alarm) sleepUntil(due time.Time) error {
	time.Sleep(time.Until(due))
	return nil
}

func (alarm) close() {}
