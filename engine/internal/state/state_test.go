package state

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/pico/pico/internal/batch"
)

func produced(id int64, epoch int16, sequence int32, count int) batch.Batch {
	return batch.Build(make([]batch.Record, count), batch.Options{Producer: &batch.Producer{ID: id, Epoch: epoch, Sequence: sequence}})
}

func after(t *testing.T, batches ...batch.Batch) State {
	t.Helper()
	var s State
	for _, b := range batches {
		b.SetBaseOffset(s.End)
		if err := s.Apply(b, nil, 1000); err != nil {
			t.Fatal(err)
		}
	}
	// What is checked must survive a checkpoint.
	decoded, err := Decode(s.End, s.Encode())
	if err != nil {
		t.Fatal(err)
	}
	return decoded
}

func TestCheck(t *testing.T) {
	type history = []batch.Batch
	for name, c := range map[string]struct {
		before    history
		next      batch.Batch
		want      error
		duplicate *Written
	}{
		"first at 0":                {nil, produced(1, 0, 0, 1), nil, nil},
		"first at 7, empty stream":  {nil, produced(1, 0, 7, 1), ErrSequence, nil},
		"first at 7, used stream":   {history{produced(2, 0, 0, 1)}, produced(1, 0, 7, 1), nil, nil},
		"next":                      {history{produced(1, 0, 0, 3)}, produced(1, 0, 3, 1), nil, nil},
		"gap":                       {history{produced(1, 0, 0, 3)}, produced(1, 0, 4, 1), ErrSequence, nil},
		"repeat":                    {history{produced(2, 0, 0, 1), produced(1, 0, 0, 3)}, produced(1, 0, 0, 3), nil, &Written{Offset: 1, Next: 4}},
		"overlap":                   {history{produced(1, 0, 0, 3)}, produced(1, 0, 0, 2), ErrSequence, nil},
		"new epoch at 0":            {history{produced(1, 0, 0, 1)}, produced(1, 1, 0, 1), nil, nil},
		"new epoch goes on":         {history{produced(1, 0, 0, 1)}, produced(1, 1, 1, 1), ErrSequence, nil},
		"old epoch":                 {history{produced(1, 0, 0, 1), produced(1, 1, 0, 1)}, produced(1, 0, 0, 1), ErrStaleProducer, nil},
		"a new epoch forgets":       {history{produced(1, 0, 0, 1), produced(1, 0, 1, 1), produced(1, 1, 0, 1)}, produced(1, 1, 1, 1), nil, nil},
		"wraps after a batch":       {history{produced(1, 0, math.MaxInt32, 1)}, produced(1, 0, 0, 1), nil, nil},
		"wraps inside a batch":      {history{produced(1, 0, math.MaxInt32, 3)}, produced(1, 0, 2, 1), nil, nil},
		"no producer, any sequence": {history{produced(-1, -1, -1, 1)}, produced(-1, -1, -1, 1), nil, nil},
	} {
		t.Run(name, func(t *testing.T) {
			s := after(t, c.before...)
			got, err := s.Check(c.next)
			if !errors.Is(err, c.want) || (got == nil) != (c.duplicate == nil) || got != nil && *got != *c.duplicate {
				t.Fatalf("got %+v, %v; want %+v, %v", got, err, c.duplicate, c.want)
			}
		})
	}
}

func TestAStateThatIsCutShortOrNewerIsAnError(t *testing.T) {
	s := after(t, produced(1<<48, 3, 0, 2), produced(5, 0, 0, 1))
	data := s.Encode()
	for size := 1; size < len(data); size++ {
		if _, err := Decode(0, data[:size]); err == nil {
			t.Fatalf("%d of %d bytes were accepted", size, len(data))
		}
	}
	if _, err := Decode(0, slices.Concat([]byte{4}, data[1:])); !errors.Is(err, errors.ErrUnsupported) {
		t.Fatalf("version 2: got %v", err)
	}
	if err := s.Apply(nil, []Change{9}, 0); !errors.Is(err, errors.ErrUnsupported) {
		t.Fatalf("an unknown change: got %v", err)
	}
}
