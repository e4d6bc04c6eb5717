package harness

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// An alarm is a timerfd. The timers of an idle Go program can be a millisecond late, and a
// goroutine in nanosleep can keep the others from running.
type alarm struct {
	descriptor int
	file       *os.File
}

func newAlarm() (alarm, error) {
	descriptor, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return alarm{}, err
	}
	return alarm{descriptor, os.NewFile(uintptr(descriptor), "timerfd")}, nil
}

func (a alarm) sleepUntil(due time.Time) error {
	left := time.Until(due)
	if left <= 0 {
		return nil
	}
	err := unix.TimerfdSettime(a.descriptor, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(left.Nanoseconds())}, nil)
	if err != nil {
		return err
	}
	var expirations [8]byte
	_, err = a.file.Read(expirations[:])
	return err
}

func (a alarm) close() { _ = a.file.Close() }
