package consumer

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pico/pico/broker/topic"
)

// Assignor is a way to share partitions among members.
type Assignor string

// The assignors.
const (
	// Uniform evens out the members' numbers of partitions, and moves as few as it can.
	Uniform Assignor = "uniform"
	// Range cuts each topic into consecutive runs, so that members with the same
	// subscription get the same indexes of topics of the same size.
	Range Assignor = "range"
)

// Exists reports whether there is such an assignor.
func (a Assignor) Exists() bool { return a == Uniform || a == Range }

// Computing targets takes time in proportion to the group. So that thousands of
// members can join at once, a group with more than largeGroup members and partitions
// together does it at most once in each assignmentInterval.
const (
	largeGroup         = 2000
	assignmentInterval = time.Second
)

// Assignor is the one that most members ask for.
func (g *Group) Assignor() Assignor {
	if g.votes[Range] > g.votes[Uniform] {
		return Range
	}
	return Uniform
}

func (g *Group) assignIfDue(now time.Time) {
	large := len(g.members)+g.topics.partitions > largeGroup
	if g.assignmentEpoch == g.epoch || large && now.Before(g.assignedAt.Add(assignmentInterval)) {
		return
	}
	members, assign := slices.SortedFunc(maps.Values(g.members), compareMembers), assignUniformly
	if g.Assignor() == Range {
		assign = assignRanges
	}
	for i, partitions := range assign(members, poolsOf(members)) {
		if m, target := members[i], NewAssignment(partitions); !same(m.Target, target) {
			g.bytes += partitionBytes * (len(target) - len(m.Target))
			m.Target, g.touched[m.ID] = target, true
		}
	}
	g.assignmentEpoch, g.assignedAt, g.changed = g.epoch, now, true
}

// compareMembers puts static members first, in an order that outlasts their restarts.
func compareMembers(a, b *member) int {
	if (a.InstanceID == "") != (b.InstanceID == "") {
		return cmp.Compare(b.InstanceID, a.InstanceID)
	}
	return cmp.Or(cmp.Compare(a.InstanceID, b.InstanceID), cmp.Compare(a.ID, b.ID))
}

// pool is some topics that have the same subscribers, so that any of its partitions
// is as good as another. Most groups have one.
type pool struct {
	topics  []Topic
	members []int // ascending indexes
}

// poolsOf returns the pools with the fewest members first.
func poolsOf(members []*member) []*pool {
	var interests []*interest
	subscribers := map[*interest][]int{}
	for i, m := range members {
		if subscribers[m.interest] == nil {
			interests = append(interests, m.interest)
		}
		subscribers[m.interest] = append(subscribers[m.interest], i)
	}
	// Each interest splits every pool in two: the topics that it has, and the rest.
	type lineage struct {
		parent   *lineage
		interest *interest
	}
	lineages, topics := map[topic.ID]*lineage{}, map[topic.ID]Topic{}
	for _, in := range interests {
		children := map[*lineage]*lineage{}
		for _, t := range in.topics {
			parent := lineages[t.ID]
			if children[parent] == nil {
				children[parent] = &lineage{parent, in}
			}
			lineages[t.ID] = children[parent]
			if t.Partitions > topics[t.ID].Partitions { // interests may have been looked up at different times
				topics[t.ID] = t
			}
		}
	}
	var pools []*pool
	byLineage := map[*lineage]*pool{}
	for _, t := range slices.SortedFunc(maps.Values(topics), compareTopics) {
		p := byLineage[lineages[t.ID]]
		if p == nil {
			p = &pool{}
			for l := lineages[t.ID]; l != nil; l = l.parent {
				p.members = append(p.members, subscribers[l.interest]...)
			}
			slices.Sort(p.members)
			byLineage[lineages[t.ID]], pools = p, append(pools, p)
		}
		p.topics = append(p.topics, t)
	}
	slices.SortStableFunc(pools, func(a, b *pool) int { return len(a.members) - len(b.members) })
	return pools
}

// assignRanges gives the first members one more, where a topic does not divide evenly.
func assignRanges(members []*member, pools []*pool) [][]Partition {
	targets := make([][]Partition, len(members))
	for _, p := range pools {
		for _, t := range p.topics {
			next := int32(0)
			for i := 0; next < t.Partitions; i++ {
				left := int32(len(p.members) - i)
				for end := next + (t.Partitions-next+left-1)/left; next < end; next++ {
					targets[p.members[i]] = append(targets[p.members[i]], t.partition(next))
				}
			}
		}
	}
	return targets
}
