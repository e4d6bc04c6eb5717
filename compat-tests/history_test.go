package compat

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// observation says that a client found a producer's record at an offset. Sequences
// count from 0 for each producer in each partition.
type observation struct {
	producer int
	sequence int64
	offset   int64
}

// history is what clients learned of one partition, each list in the order of
// events. The producers went on until every record was acknowledged.
type history struct {
	acknowledged []observation
	tailed       []observation // by a consumer that ran all along
	stored       []observation // by a consumer that began at the end of the test
}

// verify returns the first breach of Pico's promises.
func (h history) verify() error {
	next := map[int]int64{}
	for i, s := range h.stored {
		if s.offset != int64(i) {
			return fmt.Errorf("offsets skip or go back: %+v is in place %d", s, i)
		}
		if s.sequence != next[s.producer] {
			return fmt.Errorf("lost, repeated or out of order: %+v is stored where sequence %d was due", s, next[s.producer])
		}
		next[s.producer]++
	}
	for _, s := range h.acknowledged {
		if s.offset < 0 || s.offset >= int64(len(h.stored)) {
			return fmt.Errorf("lost: %+v was acknowledged, but the partition ends at %d", s, len(h.stored))
		}
		if h.stored[s.offset] != s {
			return fmt.Errorf("moved: %+v was acknowledged, but %+v is stored", s, h.stored[s.offset])
		}
	}
	if len(h.acknowledged) != len(h.stored) {
		return fmt.Errorf("invented: %d records are stored, but %d were sent", len(h.stored), len(h.acknowledged))
	}
	for i, s := range h.tailed[:min(len(h.tailed), len(h.stored))] {
		if s != h.stored[i] {
			return fmt.Errorf("two values: the tail showed %+v, but %+v is stored", s, h.stored[i])
		}
	}
	if len(h.tailed) != len(h.stored) {
		return fmt.Errorf("the tail showed %d records of %d", len(h.tailed), len(h.stored))
	}
	return nil
}

func TestHistoryFindsEachBreach(t *testing.T) {
	for name, test := range map[string]struct {
		spoil func(*history)
		want  string
	}{
		"none":                {func(*history) {}, "<nil>"},
		"a hole":              {func(h *history) { h.stored[2].offset++ }, "offsets skip"},
		"a duplicate":         {func(h *history) { h.stored = append(h.stored, observation{0, 1, 3}) }, "repeated"},
		"a swap":              {func(h *history) { h.stored[0].sequence, h.stored[2].sequence = 1, 0 }, "out of order"},
		"a lost end":          {func(h *history) { h.stored = h.stored[:2] }, "lost:"},
		"a wrong offset":      {func(h *history) { h.acknowledged[1].offset = 0 }, "moved"},
		"a record never sent": {func(h *history) { h.stored = append(h.stored, observation{2, 0, 3}) }, "invented"},
		"a rewritten offset":  {func(h *history) { h.tailed[1].producer = 2 }, "two values"},
		"a tail that repeats": {func(h *history) { h.tailed = append(h.tailed, h.tailed[2]) }, "showed 4 records of 3"},
	} {
		sound := []observation{{0, 0, 0}, {1, 0, 1}, {0, 1, 2}}
		h := history{acknowledged: slices.Clone(sound), tailed: slices.Clone(sound), stored: sound}
		test.spoil(&h)
		if got := fmt.Sprint(h.verify()); !strings.Contains(got, test.want) {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}
