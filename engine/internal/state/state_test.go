package state

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strconv"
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
		"repeat":                    {history{produced(2, 0, 0, 1), produced(1, 0, 0, 3)}, produced(1, 0, 0, 3), nil, &Written{lastSequence: 2, Offset: 1, Next: 4}},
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
	if _, err := Decode(0, slices.Concat([]byte{6}, data[1:])); !errors.Is(err, errors.ErrUnsupported) {
		t.Fatalf("version 3: got %v", err)
	}
	if err := s.Apply(nil, []byte{18}, 0); !errors.Is(err, errors.ErrUnsupported) {
		t.Fatalf("an unknown change: got %v", err)
	}
}

func TestWritersSurviveACheckpoint(t *testing.T) {
	var s State
	mark := WriterAppend{Epoch: 2, Sequence: 5, Offset: 7, Next: 9}
	if err := s.Apply(nil, Change{Order: "b", Writer: "w", WriterAppend: mark}.Encode(), 1000); err != nil {
		t.Fatal(err)
	}
	data := s.Encode()
	for size := 1; size < len(data); size++ {
		if _, err := Decode(0, data[:size]); err == nil {
			t.Fatalf("%d of %d bytes were accepted", size, len(data))
		}
	}
	s, err := Decode(0, data)
	if err != nil || s.Order != "b" {
		t.Fatalf("got %+v, %v", s, err)
	}
	for _, c := range []struct {
		epoch, sequence int64
		duplicate       bool
		want            error
	}{
		{2, 6, false, nil}, {2, 5, true, nil}, {2, 0, true, nil}, {2, 7, false, ErrSequence},
		{3, 0, false, nil}, {3, 6, false, ErrSequence}, {1, 6, false, ErrStaleProducer},
	} {
		if last, duplicate, err := s.CheckWriter("w", c.epoch, c.sequence, 0); last != mark || duplicate != c.duplicate || !errors.Is(err, c.want) {
			t.Errorf("%+v: got %+v, %t, %v", c, last, duplicate, err)
		}
	}
}

func TestAWritersNameIsFreeAsSoonAsItsTimeIsUp(t *testing.T) {
	var s State
	s.rememberWriter("w", WriterAppend{Sequence: 3}, 0)
	for now, want := range map[int64]bool{writerLife.Milliseconds() - 1: true, writerLife.Milliseconds(): false} {
		if _, duplicate, err := s.CheckWriter("w", 0, 0, now); duplicate != want || err != nil {
			t.Errorf("at %d: got %t, %v", now, duplicate, err)
		}
	}
}

func TestTheOldestWritersAreForgotten(t *testing.T) {
	var s State
	for i := range int64(2 * maxWriters) {
		s.rememberWriter(strconv.FormatInt(i, 10), WriterAppend{Next: i}, 0)
	}
	for name, want := range map[int]bool{0: false, maxWriters - 1: false, maxWriters: true, 2*maxWriters - 1: true} {
		if _, known, _ := s.CheckWriter(strconv.Itoa(name), 0, 0, 0); known != want {
			t.Errorf("writer %d is known: %t", name, known)
		}
	}
	if s.expireWriters(writerLife.Milliseconds()); len(s.writers) > 0 {
		t.Errorf("%d writers outlived their time", len(s.writers))
	}
}

func TestTheOldestProducersAreForgottenUnlessInATransaction(t *testing.T) {
	var s State
	for id := range int64(maxProducers + 2) {
		s.remember(produced(id, 0, 0, 1), id)
	}
	s.begin(0, 0)
	s.Expire(0)
	for id, want := range map[int64]bool{0: true, 1: false, 2: true, maxProducers + 1: true} {
		if known := s.producers[id] != nil; known != want {
			t.Errorf("producer %d is known: %t", id, known)
		}
	}
}

// FuzzState decodes a state, and applies a log entry's changes to it.
func FuzzState(f *testing.F) {
	seed := State{Order: "a"}
	if err := seed.Apply(produced(7, 0, 0, 2), nil, 1000); err != nil {
		f.Fatal(err)
	}
	f.Add(seed.Encode(), []byte{2})
	f.Fuzz(func(t *testing.T, data, changes []byte) {
		s, err := Decode(2, data)
		if err != nil {
			return
		}
		_, _ = s.Check(produced(7, 0, 2, 1))
		_ = s.Apply(nil, changes, 2000)
		again, err := Decode(2, s.Encode())
		if err != nil || !bytes.Equal(again.Encode(), s.Encode()) {
			t.Fatalf("% x came back as % x, %v", s.Encode(), again.Encode(), err)
		}
	})
}
