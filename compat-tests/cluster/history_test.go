package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// A sighting is a value at an offset.
type sighting struct {
	offset int64
	value  string
}

type outcome int

const (
	committed outcome = iota + 1
	aborted
	unknown
)

// history is what clients were told. A transaction writes its one value to every partition.
type history struct {
	acknowledged, tailed [partitions][]sighting
	polled               [partitions][]string
	outcomes             map[string]outcome
}

func newHistory() history { return history{outcomes: map[string]outcome{}} }

func values(sightings []sighting) (all []string) {
	for _, s := range sightings {
		all = append(all, s.value)
	}
	return all
}

// verify returns the first breach of Pico's promises, given the committed records that are stored.
func (h history) verify(stored [partitions][]sighting) error {
	places := map[string]int{}
	for partition, all := range stored {
		if err := h.verifyPartition(partition, all); err != nil {
			return fmt.Errorf("partition %d: %w", partition, err)
		}
		for _, s := range all {
			places[s.value]++
		}
	}
	for value, told := range h.outcomes {
		if count := places[value]; count > 0 && (told == aborted || count != partitions) {
			return fmt.Errorf("torn or aborted: %q is in %d partitions", value, count)
		}
	}
	return nil
}

func (h history) verifyPartition(partition int, stored []sighting) error {
	next, unacknowledged := map[string]int{}, map[sighting]bool{}
	for _, s := range stored {
		var writer string
		var number int
		_, _ = fmt.Sscan(s.value, &writer, &number) // what it cannot read was not acknowledged
		if number < next[writer] {
			return fmt.Errorf("repeated or out of order: %+v", s)
		}
		next[writer], unacknowledged[s] = number+1, true
	}
	for _, s := range h.acknowledged[partition] {
		if !unacknowledged[s] {
			return fmt.Errorf("lost or moved: %+v", s)
		}
		delete(unacknowledged, s)
	}
	for s := range unacknowledged {
		if h.outcomes[s.value] == 0 {
			return fmt.Errorf("invented: %+v", s)
		}
	}
	if !slices.Equal(h.tailed[partition], stored) || !slices.Equal(h.polled[partition], values(stored)) {
		return fmt.Errorf("the readers saw other records: %d and %d, of %d", len(h.tailed[partition]), len(h.polled[partition]), len(stored))
	}
	return nil
}

func TestHistoryFindsEachBreach(t *testing.T) {
	for want, spoil := range map[string]func(*history, *[]sighting){
		"<nil>":    func(*history, *[]sighting) {},
		"repeated": func(_ *history, s *[]sighting) { *s = append(*s, sighting{9, "a 1"}) },
		"order":    func(_ *history, s *[]sighting) { (*s)[0].value, (*s)[1].value = "a 1", "a 0" },
		"lost":     func(_ *history, s *[]sighting) { *s = (*s)[1:] },
		"moved":    func(_ *history, s *[]sighting) { (*s)[1].offset++ },
		"invented": func(_ *history, s *[]sighting) { *s = append(*s, sighting{9, "b 0"}) },
		"aborted":  func(h *history, _ *[]sighting) { h.outcomes["txn 0"] = aborted },
		"torn":     func(h *history, s *[]sighting) { *s, h.tailed[0], h.polled[0] = (*s)[:2], (*s)[:2], values((*s)[:2]) },
		"readers":  func(h *history, _ *[]sighting) { h.polled[0] = h.polled[0][1:] },
	} {
		h, sound := newHistory(), []sighting{{0, "a 0"}, {1, "a 1"}, {3, "txn 0"}}
		var stored [partitions][]sighting
		for p := range stored {
			stored[p], h.acknowledged[p], h.tailed[p], h.polled[p] = slices.Clone(sound), sound[:2], sound, values(sound)
		}
		h.outcomes["txn 0"] = unknown
		if spoil(&h, &stored[0]); !strings.Contains(fmt.Sprint(h.verify(stored)), want) {
			t.Errorf("got %v, want %s", h.verify(stored), want)
		}
	}
}
