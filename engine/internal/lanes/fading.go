package lanes

import (
	"math"
	"time"
)

// fadeTime is the time in which a [fading] value falls to 1/e of itself.
const fadeTime = time.Second

// A fading value falls exponentially from when it was last set.
type fading struct {
	value float64
	setAt time.Time
}

// remaining is the part of a value that is left at now.
func (f *fading) remaining(now time.Time) float64 {
	return math.Exp(-now.Sub(f.setAt).Seconds() / fadeTime.Seconds())
}

func (f *fading) at(now time.Time) float64 { return f.value * f.remaining(now) }

func (f *fading) set(now time.Time, value float64) { f.value, f.setAt = value, now }

func (f *fading) add(now time.Time, amount float64) { f.set(now, f.at(now)+amount) }

// rate is the recent amount per second.
func (f *fading) rate(now time.Time) float64 { return f.at(now) / fadeTime.Seconds() }
