package broker

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/topic"
)

// These limit the topics made over HTTP in Kafka's list of all topics, which is one response.
// Many releases of sarama refuse a list of over 131,070 topics, and librdkafka, sarama and
// franz-go refuse a response of about 100 MB.
const (
	maxListedHTTPTopics     = 100_000
	maxListedHTTPPartitions = 1_000_000
)

const (
	namesPerPage = 5000
	// pageTimeout bounds one query of work that makes many.
	pageTimeout = 5 * time.Second
)

// TopicName is what a search needs to know of a topic.
type TopicName struct {
	// Number is that of the topic's first stream, so a newer topic has a higher one.
	Number int64
	Name   string
	Origin topic.Origin
}

// httpListing is topics that were made over HTTP, the oldest first.
type httpListing struct {
	topics     []*Topic
	partitions int
	// leftOut is the first topic for which there was no room, or nil.
	leftOut *Topic
}

// ForKafka is what a Kafka client gets when it asks for all topics. Of those that it may describe,
// it has every one made through Kafka, and the oldest of those made over HTTP that Kafka can spell.
// So a new topic never takes the place of one that was listed.
func (b *Listings) ForKafka(ctx context.Context, who auth.Principal) ([]*Topic, error) {
	visible := func(name string) bool { return who.May(auth.Describe, auth.Topic(name)) }
	hidden := func(t *Topic) bool { return !visible(t.Name) }
	query, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	topics, err := b.config.Catalog.Topics(query, topic.OriginKafka, math.MaxInt32)
	if err != nil {
		return nil, catalogError(err)
	}
	shared, err := b.listings.do(ctx, func(ctx context.Context) (listing httpListing, err error) {
		err = b.extendListing(ctx, &listing, 0, func(string) bool { return true })
		return listing, err
	})
	if err != nil {
		return nil, err
	}
	own := httpListing{topics: slices.DeleteFunc(slices.Clone(shared.topics), hidden), leftOut: shared.leftOut}
	// Topics that the client cannot see must not use up its room.
	if shared.leftOut != nil && len(own.topics) < len(shared.topics) {
		for _, t := range own.topics {
			own.partitions += t.Partitions
		}
		if err := b.extendListing(ctx, &own, shared.leftOut.number()-1, visible); err != nil {
			return nil, err
		}
	}
	if own.leftOut != nil {
		b.fullListings.Do(func() {
			b.config.Logger.Warn("Kafka's list of all topics is full, and leaves out the newest topics made over HTTP; clients still reach them by name",
				"listed", len(own.topics), "first_left_out", own.leftOut.Name)
		})
	}
	return append(slices.DeleteFunc(topics, hidden), own.topics...), nil
}

// extendListing adds the visible topics after a number, until the listing is full.
func (b *Broker) extendListing(ctx context.Context, listing *httpListing, after int64, visible func(name string) bool) error {
	listing.leftOut = nil
	for more := true; more; {
		page, err := b.searchPage(ctx, after, func(n TopicName) bool { return n.Origin == topic.OriginHTTP && visible(n.Name) })
		if err != nil {
			return err
		}
		for _, t := range page.topics {
			if t.Expiry.Kind != topic.Never && t.Deadline <= time.Now().UnixMilli() {
				continue
			}
			if len(listing.topics) == maxListedHTTPTopics || listing.partitions+t.Partitions > maxListedHTTPPartitions {
				listing.leftOut = t
				return nil
			}
			listing.topics, listing.partitions = append(listing.topics, t), listing.partitions+t.Partitions
		}
		after, more = page.last, page.more
	}
	return nil
}

// searchedPage is what one step through all the topics has found.
type searchedPage struct {
	topics []*Topic
	last   int64 // the number of the last topic that was looked at
	more   bool
}

// searchPage looks at the next topics after a number, and loads the wanted ones that Kafka can spell.
func (b *Broker) searchPage(ctx context.Context, after int64, wanted func(TopicName) bool) (searchedPage, error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	names, err := b.config.Catalog.TopicNames(ctx, after, namesPerPage)
	page := searchedPage{last: after, more: len(names) == namesPerPage}
	var numbers []int64
	for _, n := range names {
		if page.last = n.Number; topic.CheckKafkaName(n.Name) == nil && wanted(n) {
			numbers = append(numbers, n.Number)
		}
	}
	if err == nil && len(numbers) > 0 {
		page.topics, err = b.config.Catalog.TopicsByNumber(ctx, numbers)
	}
	return page, catalogError(err)
}

func (t *Topic) number() int64 { return int64(t.Streams[0]) }
