package harness

import (
	"bytes"
	"io"
	"time"
)

// parcelsInFlight is far more writes than loopback can make within a delay of milliseconds.
const parcelsInFlight = 4096

// A delayLine passes each write on after a delay. A write does not wait for the earlier ones to arrive.
type delayLine struct {
	delay   func() time.Duration
	parcels chan parcel
	stopped chan struct{}
	err     error // why it has stopped
}

type parcel struct {
	data []byte
	due  time.Time
}

func startDelayLine(to io.Writer, delay func() time.Duration) (*delayLine, error) {
	clock, err := newAlarm()
	if err != nil {
		return nil, err
	}
	line := &delayLine{delay: delay, parcels: make(chan parcel, parcelsInFlight), stopped: make(chan struct{})}
	go func() {
		defer close(line.stopped)
		defer clock.close()
		line.err = line.deliver(to, clock)
	}()
	return line, nil
}

func (d *delayLine) deliver(to io.Writer, clock alarm) error {
	for p := range d.parcels {
		if err := clock.sleepUntil(p.due); err != nil {
			return err
		}
		if _, err := to.Write(p.data); err != nil {
			return err
		}
	}
	return nil
}

func (d *delayLine) Write(data []byte) (int, error) {
	select {
	case d.parcels <- parcel{due: time.Now().Add(d.delay()), data: bytes.Clone(data)}:
		return len(data), nil
	case <-d.stopped:
		return 0, d.err
	}
}

// drain waits until all that was written has been passed on. No write may follow it.
func (d *delayLine) drain() {
	close(d.parcels)
	<-d.stopped
}
