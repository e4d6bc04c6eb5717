package streams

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
	s := &Service{spools: spool.NewSpace(0, 0, slog.New(slog.DiscardHandler))}
	for _, failure := range []error{core.ErrDamaged, fmt.Errorf("%w: %w", core.ErrDamaged, io.EOF)} {
		err := s.deliver(io.Discard, &Page{claim: claim{budget: newBudget(0)}}, func(out *bufio.Writer, _ *Page) error {
			Put(out, "the first record")
			return failure
		})
		if !errors.Is(err, failure) {
			t.Errorf("got %v, want %v", err, failure)
		}
	}
}
