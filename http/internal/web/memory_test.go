package web

import (
	"errors"
	"testing"
	"time"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/bubbletest"
)

func TestWaitForMemoryEnds(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		b := NewMemory(100)
		large, small, late := b.Claim(), b.Claim(), b.Claim()
		if err := errors.Join(large.Resize(t.Context(), 500), small.Resize(t.Context(), 100)); err != nil {
			t.Fatalf("an overdraft must leave the budget to others: %v", err)
		}
		began := time.Now()
		if err := late.Resize(t.Context(), 1); !errors.Is(err, core.ErrUnavailable) || time.Since(began) != memoryTimeout {
			t.Errorf("got %v after %s", err, time.Since(began))
		}
	})
}
