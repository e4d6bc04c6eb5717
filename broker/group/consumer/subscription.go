package consumer

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// Subscription is the topics that a member asks for.
type Subscription struct {
	Names   []string // valid UTF-8, sorted, with none repeated
	Pattern string   // a regular expression for whole names, unless it is empty
}

// NormalizeNames makes names fit for a [Subscription], in place. Nil stays nil.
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

// interest is a subscription and the topics that it comes to, shared by the members
// that have it. Most groups have one.
type interest struct {
	Subscription
	key     digest
	topics  []Topic // in the order of their ids
	members int
}

func (i *interest) covers(p Partition) bool {
	_, found := slices.BinarySearchFunc(i.topics, Topic{ID: p.TopicID}, compareTopics)
	return found
}

// topicSet is the topics of all interests.
type topicSet struct {
	interests  tally[Topic]
	hash       uint64 // it is stored, so the way to compute it must not change
	partitions int
}

func (s *topicSet) add(topics []Topic, sign int) {
	for _, t := range topics {
		before := len(s.interests)
		if s.interests.add(t, sign); len(s.interests) != before {
			sum := sha256.Sum256(binary.BigEndian.AppendUint32(t.ID[:], uint32(t.Partitions)))
			s.hash ^= binary.BigEndian.Uint64(sum[:])
			s.partitions += sign * int(t.Partitions)
		}
	}
}

// subscribe gives m a subscription, and returns the copy that members share. The
// topics count only if no other member has it.
func (r *roster) subscribe(m *member, s Subscription, topics []Topic) Subscription {
	if m.interest == nil || !m.interest.equal(s) {
		r.unsubscribe(m)
		key := s.digest()
		if r.interests[key] == nil {
			r.interests[key] = &interest{Subscription: s, key: key}
			r.bytes += s.bytes()
			r.setTopics(r.interests[key], topics)
		}
		m.interest = r.interests[key]
		m.interest.members++
	}
	return m.interest.Subscription
}

func (r *roster) unsubscribe(m *member) {
	if m.interest == nil {
		return
	}
	if m.interest.members--; m.interest.members == 0 {
		r.setTopics(m.interest, nil)
		r.bytes -= m.interest.bytes()
		delete(r.interests, m.interest.key)
	}
	m.interest = nil
}

func (r *roster) setTopics(i *interest, topics []Topic) {
	topics = slices.SortedFunc(slices.Values(topics), compareTopics)
	r.topics.add(topics, 1)
	r.topics.add(i.topics, -1)
	r.bytes += topicBytes * (len(topics) - len(i.topics))
	i.topics = topics
}

// Subscriptions lists the different subscriptions of the members.
func (g *Group) Subscriptions() (all []Subscription) {
	for _, i := range g.interests {
		all = append(all, i.Subscription)
	}
	return all
}

// Knows reports whether some member has the subscription. If none has, a request
// that makes it must bring its topics.
func (g *Group) Knows(s Subscription) bool { return g.interests[s.digest()] != nil }

// SetTopics says which topics one of [Group.Subscriptions] comes to now, with no id
// repeated. If that is news, the next heartbeat raises the group's epoch.
func (g *Group) SetTopics(s Subscription, topics []Topic) {
	g.setTopics(g.interests[s.digest()], topics)
}

// Subscribed returns a test of whether some member reads a topic.
func (g *Group) Subscribed() func(topic string) bool {
	names := map[string]bool{}
	for t := range g.topics.interests {
		names[t.Name] = true
	}
	for _, i := range g.interests {
		for _, name := range i.Names { // which may be newer than the group's topics
			names[name] = true
		}
	}
	return func(topic string) bool { return names[topic] }
}
