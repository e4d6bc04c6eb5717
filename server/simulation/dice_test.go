package simulation

import (
	"math/rand/v2"
	"sync"
	"time"
)

// dice is a random source that is safe for concurrent use. A goroutine that draws often has its own, so that
// scheduling has less effect on what the other goroutines draw.
type dice struct{ *rand.Rand }

type lockedSource struct {
	mu sync.Mutex
	rand.Source
}

func (s *lockedSource) Uint64() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.Source.Uint64()
}

func newDice(seed uint64) dice { return dice{rand.New(&lockedSource{Source: rand.NewPCG(seed, 0)})} }

func (d dice) fork() dice { return newDice(d.Uint64()) }

func (d dice) chance(odds float64) bool { return d.Float64() < odds }

func (d dice) upTo(most time.Duration) time.Duration { return time.Duration(d.Int64N(int64(most))) }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }
