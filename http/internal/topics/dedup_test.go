package topics

import (
	"testing"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

func TestATagIsAsTheStoredFormatSays(t *testing.T) {
	want := batch.Producer{ID: -1, Epoch: -1, Sequence: 791672317}
	if got := tagOf(core.Writer{Name: "till-1", Epoch: 2, Sequence: 30}); *got != want {
		t.Fatalf("got %+v, want %+v", *got, want)
	}
}
