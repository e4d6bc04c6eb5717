package web

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"testing"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/spool"
)

func TestAPageThatCannotBeEncodedDoesNotPassForWhole(t *testing.T) {
	spools := spool.NewSpace(0, 0, slog.New(slog.DiscardHandler))
	for _, failure := range []error{core.ErrDamaged, fmt.Errorf("%w: %w", core.ErrDamaged, io.EOF)} {
		err := Deliver(io.Discard, spools, new(NewMemory(0).Claim()), func(out *bufio.Writer, _ *Claim) error {
			Put(out, "the first record")
			return failure
		})
		if !errors.Is(err, failure) {
			t.Errorf("got %v, want %v", err, failure)
		}
	}
}
