package consumer

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/pico/pico/broker/group/classic"
)

// Subscription is the topics that a member asks for.
type Subscription struct {
	Names   []string // valid UTF-8, sorted, with none repeated
	Pattern string   // a regular expression for whole names, unless it is empty
}

// NormalizeNames puts names in the form that a [Subscription] needs, in place. Nil stays nil.
func NormalizeNames(names []string) []string {
	for i, name := range names {
		names[i] = strings.ToValidUTF8(name, "\uFFFD")
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (s Subscription) equal(other Subscription) bool {
	return s.Pattern == other.Pattern && same(s.Names, other.Names)
}

type digest [sha256.Size]byte

func (s Subscription) digest() digest {
	return sha256.Sum256(fmt.Appendf(nil, "%q%q", s.Pattern, s.Names))
}

// sharedSubscription is a subscription with its topics, shared by all the members that have it. Most groups have one.
type sharedSubscription struct {
	Subscription
	key     digest
	topics  []Topic // sorted by id
	members int
}

func (s *sharedSubscription) covers(p Partition) bool {
	_, found := slices.BinarySearchFunc(s.topics, Topic{ID: p.TopicID}, compareTopics)
	return found
}

// Subscriptions holds the distinct subscriptions of a group's members, and their topics, which the caller looks up.
type Subscriptions struct {
	byDigest   map[digest]*sharedSubscription
	topics     classic.Tally[Topic] // how many subscriptions include each topic
	hash       uint64               // of the topics; it is stored, so the way to compute it must not change
	partitions int                  // in all the topics
	bytes      int
}

// All lists the subscriptions.
func (s *Subscriptions) All() (all []Subscription) {
	for _, shared := range s.byDigest {
		all = append(all, shared.Subscription)
	}
	return all
}

// Has reports whether any member has the subscription. If not, a request that makes it must include its topics.
func (s *Subscriptions) Has(subscription Subscription) bool {
	return s.byDigest[subscription.digest()] != nil
}

// SetTopics sets the topics, with no id repeated, of one of [Subscriptions.All]. If they have changed, the next
// heartbeat raises the group's epoch.
func (s *Subscriptions) SetTopics(of Subscription, topics []Topic) {
	s.setTopics(s.byDigest[of.digest()], topics)
}

// Subscribed returns a test of whether any member reads a topic.
func (s *Subscriptions) Subscribed() func(topic string) bool {
	names := map[string]bool{}
	for t := range s.topics {
		names[t.Name] = true
	}
	for _, shared := range s.byDigest {
		for _, name := range shared.Names { // the topic may have been created since the last look-up
			names[name] = true
		}
	}
	return func(topic string) bool { return names[topic] }
}

// subscribe gives m a subscription, and returns the shared copy. It uses topics only for a new subscription.
func (s *Subscriptions) subscribe(m *member, to Subscription, topics []Topic) Subscription {
	if m.shared == nil || !m.shared.equal(to) {
		s.unsubscribe(m)
		key := to.digest()
		if s.byDigest[key] == nil {
			s.byDigest[key] = &sharedSubscription{Subscription: to, key: key}
			s.bytes += to.bytes()
			s.setTopics(s.byDigest[key], topics)
		}
		m.shared = s.byDigest[key]
		m.shared.members++
	}
	return m.shared.Subscription
}

func (s *Subscriptions) unsubscribe(m *member) {
	if m.shared == nil {
		return
	}
	m.shared.members--
	if m.shared.members == 0 {
		s.setTopics(m.shared, nil)
		s.bytes -= m.shared.bytes()
		delete(s.byDigest, m.shared.key)
	}
	m.shared = nil
}

func (s *Subscriptions) setTopics(shared *sharedSubscription, topics []Topic) {
	s.count(topics, 1)
	s.count(shared.topics, -1)
	shared.topics = slices.SortedFunc(slices.Values(topics), compareTopics)
}

func (s *Subscriptions) count(topics []Topic, sign int) {
	s.bytes += sign * topicBytes * len(topics)
	for _, t := range topics {
		before := len(s.topics)
		s.topics.Add(t, sign)
		if len(s.topics) != before { // the topic has entered or left the set
			sum := sha256.Sum256(binary.BigEndian.AppendUint32(t.ID[:], uint32(t.Partitions)))
			s.hash ^= binary.BigEndian.Uint64(sum[:])
			s.partitions += sign * int(t.Partitions)
		}
	}
}

// maxPatternSteps limits the size of a compiled pattern. Nested repeats can expand to millions of steps.
const maxPatternSteps = 50_000

// Matcher returns a test of whether a whole name matches a pattern, in RE2's syntax.
func Matcher(pattern string) (func(name string) bool, error) {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err == nil && steps(parsed) > maxPatternSteps {
		return nil, fmt.Errorf("%w: it is too large", ErrInvalidPattern)
	}
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidPattern, err)
	}
	// Wrapping the pattern in ^ and $ would not do: a \Q with no \E would quote the $.
	compiled.Longest()
	return func(name string) bool {
		match := compiled.FindStringIndex(name)
		return match != nil && match[1]-match[0] == len(name)
	}, nil
}

func steps(re *syntax.Regexp) int {
	total := 1
	if re.Op == syntax.OpLiteral {
		total = len(re.Rune)
	}
	for _, sub := range re.Sub {
		total += steps(sub)
	}
	return total * max(re.Min, re.Max, 1)
}
