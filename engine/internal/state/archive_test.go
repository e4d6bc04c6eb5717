package state

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/propertytest"
)

// A storedState is a row and an archive, which change as a checkpoint changes them.
type storedState struct {
	end          int64
	row, archive []byte
	// written counts the bytes that checkpoints have stored.
	written int
}

func (c *storedState) whole() State {
	s := checktest.Must(Decode(c.end, c.row))
	if s.LacksArchive() {
		must(s.Attach(c.archive))
	}
	return s
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func (c *storedState) checkpoint(batches, changes []byte, now int64) {
	s := checktest.Must(Decode(c.end, c.row))
	due := s.ArchiveIsDue(len(c.row))
	if s.LacksArchive() && (due || s.NeedsArchiveFor(batches)) {
		must(s.Attach(c.archive))
	}
	must(s.Apply(batches, changes, now))
	s.Expire(now)
	if due {
		s.Archive(now, now)
	}
	if archive, changed := s.ChangedArchive(); changed {
		c.archive, c.written = archive, c.written+len(archive)
	}
	c.end, c.row = s.End, s.Encode()
	c.written += len(c.row)
}

// firstBatches has the first batch of each of count producers, from an id and an offset on.
func firstBatches(id, offset int64, count int) (batches []byte) {
	for i := range int64(count) {
		b := produced(id+i, 0, 0, 1)
		b.SetBaseOffset(offset + i)
		batches = append(batches, b...)
	}
	return batches
}

func TestArchivingChangesNoAnswer(t *testing.T) {
	const ids = 900
	var archived [2]bool
	propertytest.Check(t, func(t *rapid.T) {
		var plain, inMemory State
		var stored storedState
		for now := range int64(rapid.IntRange(1, 12).Draw(t, "spans")) {
			var batches, changes []byte
			first := rapid.Int64Range(0, ids).Draw(t, "first")
			for i := range rapid.SampledFrom([]int64{1, 20, 300}).Draw(t, "appends") {
				id := (first + i) % ids
				b := nextBatch(&plain, id, (id+now)%7)
				b.SetBaseOffset(plain.End)
				change := Change{Writer: fmt.Sprint(id % 90), WriterAppend: WriterAppend{Sequence: plain.End}}.Encode()
				must(errors.Join(plain.Apply(b, change, now), inMemory.Apply(b, change, now)))
				inMemory.Shrink(now)
				batches, changes = append(batches, b...), append(changes, change...)
			}
			stored.checkpoint(batches, changes, now)
		}
		for i, s := range []State{inMemory, stored.whole()} {
			archived[i] = archived[i] || s.archive.bytes > 0
			if got, want := answersOf(&s, ids), answersOf(&plain, ids); !slices.Equal(got, want) {
				t.Fatalf("state %d answers\n%v, want\n%v", i, got, want)
			}
		}
	})
	if archived != [2]bool{true, true} {
		t.Fatalf("archives were made: %v", archived)
	}
}

// nextBatch is one that the state accepts. Its kind makes it a marker, transactional, or the first of a new epoch.
func nextBatch(s *State, id, kind int64) batch.Batch {
	next := batch.Producer{ID: id}
	if p := s.producers[id]; p != nil {
		next.Epoch = p.epoch
		if len(p.recent) > 0 {
			next.Sequence = p.recent[len(p.recent)-1].lastSequence + 1
		}
	}
	switch _, _, open := s.Open(id); {
	case open:
		return batch.Marker(id, next.Epoch, kind%2 == 0, 0)
	case kind == 0:
		next.Epoch, next.Sequence = next.Epoch+1, 0
	case kind == 1:
		next.Transactional = true
	}
	return batch.Build(make([]batch.Record, 1), batch.Options{Producer: &next})
}

func answersOf(s *State, ids int64) []string {
	answers := []string{fmt.Sprint(s.Producers(), s.FirstOpen(), s.Expiry(), s.HasSequences(0))}
	for id := range ids {
		for sequence := range int32(3) {
			b := produced(id, 0, sequence, 1)
			duplicate, err := s.Check(b)
			answers = append(answers, fmt.Sprint(duplicate, err != nil, s.IsUnknownMidSequence(b)))
		}
		answers = append(answers, fmt.Sprint(s.LastOffset(fmt.Sprint(id))), fmt.Sprint(s.CheckWriter(fmt.Sprint(id), 0, 0, 0)))
	}
	return answers
}

func TestSilentProducersAreNotStoredAgainAndAgain(t *testing.T) {
	var stored storedState
	stored.checkpoint(firstBatches(0, 0, 10_000), nil, 0)
	first := stored.written
	for now := range int64(1000) {
		stored.checkpoint(firstBatches(20_000, stored.end, 1), nil, 1+now)
	}
	if later := stored.written - first; later > 3*first {
		t.Fatalf("the first checkpoint stored %d bytes, and the next thousand %d", first, later)
	}
}

func TestAnArchiveKeepsToTheLimitsAndExpires(t *testing.T) {
	var stored storedState
	const step = 10_000
	for now := range int64(12) {
		stored.checkpoint(firstBatches(now*step, stored.end, step), nil, now)
	}
	s := stored.whole()
	s.Archive(12, 12)
	if all := s.Producers(); len(all) != maxProducers || all[0].ID != 12*step-maxProducers {
		t.Fatalf("%d producers are left, from %d on", len(all), all[0].ID)
	}
	s = checktest.Must(Decode(s.End, s.Encode()))
	if s.Expire(s.Expiry() - 1); !s.LacksArchive() {
		t.Fatal("the archive has expired early")
	}
	s.Expire(s.Expiry())
	if archive, changed := s.ChangedArchive(); !changed || len(archive)+len(s.Encode()) > 0 || s.Expiry() != math.MaxInt64 {
		t.Fatalf("the archive has not expired: %+v", s)
	}
}

func TestAMissingOrDamagedArchiveIsAnError(t *testing.T) {
	var stored storedState
	stored.checkpoint(firstBatches(0, 0, 200), nil, 0)
	stored.checkpoint(nil, nil, 1)
	s := checktest.Must(Decode(stored.end, stored.row))
	if err := s.Apply(firstBatches(5, s.End, 1), nil, 2); !errors.Is(err, errNoArchive) {
		t.Fatalf("an archived producer was taken for a new one: %v", err)
	}
	for size := 1; size < len(stored.archive); size++ {
		if s.Attach(stored.archive[:size]) == nil {
			t.Fatalf("%d of %d bytes were accepted", size, len(stored.archive))
		}
	}
	for i := range stored.archive {
		damaged := slices.Clone(stored.archive)
		if damaged[i] ^= 0x90; s.Attach(damaged) == nil && len(s.Producers()) != 200 {
			t.Fatalf("with byte %d changed, there are %d producers", i, len(s.Producers()))
		}
	}
}
