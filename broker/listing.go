package broker

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/time/rate"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/internal/budget"
)

const (
	// These limit the topics created over HTTP in Kafka's list of all topics, which must fit in one response.
	// Many releases of sarama reject a list of over 131,070 topics, and librdkafka, sarama and
	// franz-go reject a response of about 100 MB.
	maxListedHTTPTopics     = 100_000
	maxListedHTTPPartitions = 1_000_000

	namesPerPage = 5000
	// pageTimeout limits each query of a scan over all topics.
	pageTimeout      = 5 * time.Second
	searchCacheBytes = 128 << 20
)

// listingCatalog is the part of [Catalog] that [Listings] uses.
type listingCatalog interface {
	// Topics lists the oldest limit topics of one origin, oldest first. It skips expired topics.
	Topics(ctx context.Context, origin topic.Origin, limit int) ([]*Topic, error)
	// TopicsFrom lists up to limit topics from a name onward, in byte order. It skips expired topics.
	TopicsFrom(ctx context.Context, name string, limit int) ([]*Topic, error)
	// TopicNames lists up to limit topics numbered above after, oldest first. No topic appears later with a lower number.
	TopicNames(ctx context.Context, after int64, limit int) ([]TopicName, error)
	// TopicsByNumber takes numbers in ascending order, and skips the topics that have been deleted.
	TopicsByNumber(ctx context.Context, numbers []int64) ([]*Topic, error)
}

// TopicName is what a scan needs to know of a topic to decide whether to load it.
type TopicName struct {
	// Number is the id of the topic's first stream, so a newer topic has a higher number.
	Number int64
	Name   string
	Origin topic.Origin
}

// Listings lists and searches topics. There may be millions, so it reads them a page at a time.
type Listings struct {
	catalog listingCatalog
	// evictions rises whenever a topic is altered or deleted.
	evictions *atomic.Int64
	logger    *slog.Logger

	httpTopics   *sharedCall[httpListing]
	fullWarnings rate.Sometimes
	searches     *otter.Cache[string, search]
}

func newListings(catalog listingCatalog, evictions *atomic.Int64, scale budget.Scale, logger *slog.Logger) *Listings {
	searches := otter.Must(&otter.Options[string, search]{
		MaximumWeight: uint64(scale.Of(searchCacheBytes)),
		Weigher: func(key string, s search) uint32 {
			bytes := 200 + len(key)
			for _, m := range s.matches {
				bytes += 48 + len(m.Name)
			}
			return uint32(min(bytes, math.MaxUint32))
		},
	})
	return &Listings{
		catalog: catalog, evictions: evictions, logger: logger,
		httpTopics: newSharedCall[httpListing](), fullWarnings: rate.Sometimes{Interval: time.Hour}, searches: searches,
	}
}

// ByPrefix returns up to limit topics whose names have the prefix and sort above after, in name order, and whether
// more follow. It skips the internal topic, and the topics that who may not describe.
func (l *Listings) ByPrefix(ctx context.Context, who auth.Principal, prefix, after string, limit int) (listed []*Topic, more bool, _ error) {
	// A page needs room for the topic named after, the internal topic, and one topic to show that there are more.
	const spare = 3
	for pageLength := limit + spare; len(listed) <= limit; pageLength = max(pageLength, 1000) {
		from, found := who.FirstAllowedTopic(max(prefix, after))
		if !found || !strings.HasPrefix(from, prefix) {
			break
		}
		page, err := l.catalog.TopicsFrom(ctx, from, pageLength)
		if err != nil {
			return nil, false, catalogError(err)
		}
		for _, t := range page {
			if t.Name != after && !t.Internal() && strings.HasPrefix(t.Name, prefix) && who.May(auth.Describe, auth.Topic(t.Name)) {
				listed = append(listed, t)
			}
		}
		if len(page) < pageLength {
			break
		}
		after = page[len(page)-1].Name
	}
	return listed[:min(limit, len(listed))], len(listed) > limit, nil
}

// Inventory returns a page of the topics that sort above after, for a migration away from this cluster.
// A caller that may describe the cluster learns every name, as it could from Kafka's DescribeLogDirs.
func (l *Listings) Inventory(ctx context.Context, who auth.Principal, after string) (topic.Inventory, error) {
	const pageLength = 1000
	lister, _ := who.WithClusterRight(auth.Describe)
	topics, more, err := l.ByPrefix(ctx, lister, "", after, pageLength)
	page := topic.Inventory{More: more}
	for _, t := range topics {
		entry := topic.InventoryEntry{Name: t.Name, Hidden: true}
		if who.May(auth.Describe, auth.Topic(t.Name)) {
			entry = topic.InventoryEntry{Name: t.Name, Path: t.Path, ContentType: t.ContentType, Expiry: t.Expiry.Kind}
		}
		page.Topics = append(page.Topics, entry)
	}
	return page, err
}

// httpListing is topics that were created over HTTP, oldest first.
type httpListing struct {
	topics []*Topic
	// leftOut is the first topic for which there was no room, or nil.
	leftOut *Topic
}

// ForKafka returns what a Kafka client gets when it asks for all topics. Of the topics that who may describe, that is
// every topic created through Kafka, and as many as fit of the topics created over HTTP whose names are valid in Kafka.
// The oldest come first, so a new topic never pushes out a topic that was listed.
func (l *Listings) ForKafka(ctx context.Context, who auth.Principal) ([]*Topic, error) {
	visible := func(name string) bool { return who.May(auth.Describe, auth.Topic(name)) }
	hidden := func(t *Topic) bool { return !visible(t.Name) }
	query, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	topics, err := l.catalog.Topics(query, topic.OriginKafka, math.MaxInt32)
	if err != nil {
		return nil, catalogError(err)
	}
	shared, err := l.httpTopics.do(ctx, func(ctx context.Context) (httpListing, error) {
		return l.fill(ctx, nil, 0, func(string) bool { return true })
	})
	if err != nil {
		return nil, err
	}
	own := httpListing{slices.DeleteFunc(slices.Clone(shared.topics), hidden), shared.leftOut}
	// Topics that the client cannot see must not use up its room.
	if shared.leftOut != nil && len(own.topics) < len(shared.topics) {
		own, err = l.fill(ctx, own.topics, shared.leftOut.number()-1, visible)
		if err != nil {
			return nil, err
		}
	}
	if own.leftOut != nil {
		l.fullWarnings.Do(func() {
			l.logger.Warn("Kafka's list of all topics is full, and leaves out the newest topics made over HTTP; clients still reach them by name",
				"listed", len(own.topics), "first_left_out", own.leftOut.Name)
		})
	}
	return append(slices.DeleteFunc(topics, hidden), own.topics...), nil
}

// fill adds to topics the visible HTTP topics numbered above after, until the listing is full.
func (l *Listings) fill(ctx context.Context, topics []*Topic, after int64, visible func(name string) bool) (httpListing, error) {
	var partitions int
	for _, t := range topics {
		partitions += t.Partitions
	}
	for more := true; more; {
		page, err := l.scan(ctx, after, func(n TopicName) bool { return n.Origin == topic.OriginHTTP && visible(n.Name) })
		if err != nil {
			return httpListing{}, err
		}
		for _, t := range page.topics {
			if t.expired(time.Now()) {
				continue
			}
			if len(topics) == maxListedHTTPTopics || partitions+t.Partitions > maxListedHTTPPartitions {
				return httpListing{topics, t}, nil
			}
			topics, partitions = append(topics, t), partitions+t.Partitions
		}
		after, more = page.last, page.more
	}
	return httpListing{topics: topics}, nil
}

type scannedPage struct {
	topics []*Topic
	last   int64 // the number of the last topic that was looked at
	more   bool
}

// scan reads one page of the names numbered above after, and loads the wanted topics whose names are valid in Kafka.
func (l *Listings) scan(ctx context.Context, after int64, wanted func(TopicName) bool) (scannedPage, error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	names, err := l.catalog.TopicNames(ctx, after, namesPerPage)
	page := scannedPage{last: after, more: len(names) == namesPerPage}
	var numbers []int64
	for _, n := range names {
		page.last = n.Number
		if topic.CheckKafkaName(n.Name) == nil && wanted(n) {
			numbers = append(numbers, n.Number)
		}
	}
	if err == nil && len(numbers) > 0 {
		page.topics, err = l.catalog.TopicsByNumber(ctx, numbers)
	}
	return page, catalogError(err)
}

// A Match is a topic that [Listings.Matching] has found.
type Match struct {
	ID         topic.ID
	Name       string
	Partitions int32
	number     int64
}

// search is the progress of one key's scan. Its matches are shared, and never change.
type search struct {
	matches []Match
	last    int64 // the number of the last topic that was looked at
	// evictions is the value of Listings.evictions from before the matches were read.
	evictions int64
}

// Matching finds every topic whose name is valid in Kafka and matches, with no limit and no check of rights.
// The result is shared, and must not be changed.
//
// Calls with the same key must match the same names. Each call resumes where the last call stopped, even if
// that call failed, so a repeated search reads only its earlier matches and the topics that are new.
func (l *Listings) Matching(ctx context.Context, key string, matches func(name string) bool) ([]Match, error) {
	evictions := l.evictions.Load()
	s, known := l.searches.GetIfPresent(key)
	defer func() { l.searches.Set(key, s) }()
	if known && s.evictions != evictions { // a match may have been deleted, or have gained partitions
		var current []Match
		for chunk := range slices.Chunk(s.matches, namesPerPage) {
			numbers := make([]int64, len(chunk))
			for i, m := range chunk {
				numbers[i] = m.number
			}
			topics, err := l.catalog.TopicsByNumber(ctx, numbers)
			if err != nil {
				return nil, catalogError(err)
			}
			current = appendMatches(current, topics)
		}
		s.matches = current
	}
	s.matches, s.evictions = slices.Clip(s.matches), evictions
	for more := true; more; {
		page, err := l.scan(ctx, s.last, func(n TopicName) bool { return matches(n.Name) })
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
