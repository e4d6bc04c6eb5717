package broker

import (
	"context"
	"math"
	"slices"

	"github.com/maypok86/otter/v2"

	"github.com/pico/pico/broker/topic"
)

const searchCacheBytes = 128 << 20

// A Match is a topic that a search has found.
type Match struct {
	ID         topic.ID
	Name       string
	Partitions int32
	number     int64
}

// search is how far a search has come. Its matches are shared, and never change.
type search struct {
	matches []Match
	last    int64 // the number of the last topic that it has looked at
	// forgotten is the broker's count from before the matches were read.
	forgotten int64
}

func newSearchCache() *otter.Cache[string, search] {
	return otter.Must(&otter.Options[string, search]{
		MaximumWeight: searchCacheBytes,
		Weigher: func(key string, s search) uint32 {
			bytes := 200 + len(key)
			for _, m := range s.matches {
				bytes += 48 + len(m.Name)
			}
			return uint32(min(bytes, math.MaxUint32))
		},
	})
}

// Matching finds every topic that Kafka can spell and whose name matches, with no limit and
// no check of rights. The result is shared, and must not be changed.
//
// Calls with the same key must match the same names. Each goes on where the last one stopped, even
// if that one failed, so a repeated search reads only its matches and the topics that are new.
func (b *Listings) Matching(ctx context.Context, key string, matches func(name string) bool) ([]Match, error) {
	forgotten := b.forgotten.Load()
	s, known := b.searches.GetIfPresent(key)
	defer func() { b.searches.Set(key, s) }()
	if known && s.forgotten != forgotten { // a topic has been deleted, or has grown
		var current []Match
		for chunk := range slices.Chunk(s.matches, namesPerPage) {
			numbers := make([]int64, len(chunk))
			for i, m := range chunk {
				numbers[i] = m.number
			}
			topics, err := b.config.Catalog.TopicsByNumber(ctx, numbers)
			if err != nil {
				return nil, catalogError(err)
			}
			current = appendMatches(current, topics)
		}
		s.matches = current
	}
	s.matches, s.forgotten = slices.Clip(s.matches), forgotten
	for more := true; more; {
		page, err := b.searchPage(ctx, s.last, func(n TopicName) bool { return matches(n.Name) })
		if err != nil {
			return nil, err
		}
		s.matches, s.last, more = appendMatches(s.matches, page.topics), page.last, page.more
	}
	return s.matches, nil
}

func appendMatches(matches []Match, topics []*Topic) []Match {
	for _, t := range topics {
		matches = append(matches, Match{ID: t.ID, Name: t.Name, Partitions: int32(t.Partitions), number: t.number()})
	}
	return matches
}
