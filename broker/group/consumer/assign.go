package consumer

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"

	"github.com/pico/pico/broker/topic"
)

// Assignor is a way to share partitions among members.
type Assignor string

// The assignors.
const (
	// Uniform evens out the members' numbers of partitions, and moves as few as it can.
	Uniform Assignor = "uniform"
	// Range cuts each topic into consecutive ranges. Members with the same subscription get the same indexes in every
	// topic of the same size.
	Range Assignor = "range"
)

// Exists reports whether there is such an assignor.
func (a Assignor) Exists() bool { return a == Uniform || a == Range }

// compareMembers puts static members first, in an order that their restarts do not change.
func compareMembers(a, b *member) int {
	if (a.InstanceID == "") != (b.InstanceID == "") {
		return cmp.Compare(b.InstanceID, a.InstanceID)
	}
	return cmp.Or(cmp.Compare(a.InstanceID, b.InstanceID), cmp.Compare(a.ID, b.ID))
}

// pool is a set of topics that have the same subscribers, so its partitions are interchangeable. Most groups have one.
type pool struct {
	topics  []Topic
	members []int // indexes into the sorted members, ascending
}

// poolsOf returns the pools with the fewest members first.
func poolsOf(members []*member) []*pool {
	var subscriptions []*sharedSubscription
	subscribers := map[*sharedSubscription][]int{}
	for i, m := range members {
		if subscribers[m.shared] == nil {
			subscriptions = append(subscriptions, m.shared)
		}
		subscribers[m.shared] = append(subscribers[m.shared], i)
	}
	// Each subscription splits every pool in two: the topics that it includes, and the rest. A topic's lineage is the
	// chain of subscriptions that include it, so topics with the same lineage form a pool.
	type lineage struct {
		parent       *lineage
		subscription *sharedSubscription
	}
	lineages, topics := map[topic.ID]*lineage{}, map[topic.ID]Topic{}
	for _, s := range subscriptions {
		children := map[*lineage]*lineage{}
		for _, t := range s.topics {
			parent := lineages[t.ID]
			if children[parent] == nil {
				children[parent] = &lineage{parent, s}
			}
			lineages[t.ID] = children[parent]
			if t.Partitions > topics[t.ID].Partitions { // subscriptions may have been looked up at different times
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
				p.members = append(p.members, subscribers[l.subscription]...)
			}
			slices.Sort(p.members)
			byLineage[lineages[t.ID]], pools = p, append(pools, p)
		}
		p.topics = append(p.topics, t)
	}
	slices.SortStableFunc(pools, func(a, b *pool) int { return len(a.members) - len(b.members) })
	return pools
}

// assignRanges gives the first members one more partition each, where a topic does not divide evenly.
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

// maxLevelingRounds limits the work when subscriptions overlap in a long chain, along which surplus partitions spread
// slowly. A single pool needs only one round.
const maxLevelingRounds = 32

// assignUniformly lets members keep their targets, and gives each unassigned partition to the subscriber that has the
// fewest. It then moves partitions for as long as a subscriber has at least two fewer than a partition's holder.
func assignUniformly(members []*member, pools []*pool) [][]Partition {
	loads := make([]int, len(members))
	divisions := keepTargets(members, pools, loads)
	for _, d := range divisions {
		d.assignRest(loads)
	}
	for round, moved := 0, true; moved && round < maxLevelingRounds; round++ {
		moved = false
		for _, d := range divisions {
			moved = d.level(loads) || moved
		}
	}
	targets := make([][]Partition, len(members))
	for _, d := range divisions {
		for seat, i := range d.members {
			targets[i] = append(targets[i], d.bySeat[seat]...)
		}
	}
	return targets
}

// division is how a pool's partitions are divided. A seat is an index into the pool's members.
type division struct {
	*pool
	bySeat     [][]Partition
	unassigned []Partition
}

// keepTargets starts each division with the partitions of the old targets that their members still subscribe to.
func keepTargets(members []*member, pools []*pool, loads []int) []*division {
	type claims struct {
		*division
		taken []bool // by partition
	}
	divisions, topics := make([]*division, len(pools)), map[topic.ID]claims{}
	for i, p := range pools {
		divisions[i] = &division{pool: p, bySeat: make([][]Partition, len(p.members))}
		for _, t := range p.topics {
			topics[t.ID] = claims{divisions[i], make([]bool, t.Partitions)}
		}
	}
	for i, m := range members {
		for _, p := range m.Target {
			t := topics[p.TopicID]
			if int(p.Index) >= len(t.taken) {
				continue
			}
			if seat, subscribed := slices.BinarySearch(t.members, i); subscribed {
				t.bySeat[seat], t.taken[p.Index] = append(t.bySeat[seat], p), true
				loads[i]++
			}
		}
	}
	for _, d := range divisions {
		for _, t := range d.topics {
			for index, taken := range topics[t.ID].taken {
				if !taken {
					d.unassigned = append(d.unassigned, t.partition(int32(index)))
				}
			}
		}
	}
	return divisions
}

func (d *division) assignRest(loads []int) {
	lightest := d.queue(func(seat int) (int, bool) { return loads[d.members[seat]], true })
	for _, p := range d.unassigned {
		d.give(lightest, p, loads)
	}
}

// level moves partitions from the heaviest seats to the lightest. No seat both loses and gains, so neither heap has to
// be updated for changes in the other.
func (d *division) level(loads []int) (moved bool) {
	lightest := d.queue(func(seat int) (int, bool) { return loads[d.members[seat]], true })
	heaviest := d.queue(func(seat int) (int, bool) { return -loads[d.members[seat]], len(d.bySeat[seat]) > 0 })
	for heaviest.Len() > 0 && -(*heaviest)[0].rank > (*lightest)[0].rank+1 {
		seat := heaviest.next()
		last := len(d.bySeat[seat]) - 1
		d.give(lightest, d.bySeat[seat][last], loads)
		d.bySeat[seat] = d.bySeat[seat][:last]
		loads[d.members[seat]]--
		for heaviest.Len() > 0 && len(d.bySeat[(*heaviest)[0].seat]) == 0 {
			heap.Pop(heaviest)
		}
		moved = true
	}
	return moved
}

func (d *division) give(lightest *seatQueue, p Partition, loads []int) {
	seat := lightest.next()
	d.bySeat[seat] = append(d.bySeat[seat], p)
	loads[d.members[seat]]++
}

func (d *division) queue(rank func(seat int) (_ int, include bool)) *seatQueue {
	q := make(seatQueue, 0, len(d.members))
	for seat := range d.members {
		if rank, include := rank(seat); include {
			q = append(q, rankedSeat{rank, seat})
		}
	}
	heap.Init(&q)
	return &q
}

type rankedSeat struct{ rank, seat int }

// seatQueue is a heap, with the lowest rank first.
type seatQueue []rankedSeat

// next returns the first seat, and raises its rank by one.
func (q *seatQueue) next() int {
	seat := (*q)[0].seat
	(*q)[0].rank++
	heap.Fix(q, 0)
	return seat
}

func (q *seatQueue) Len() int { return len(*q) }

func (q *seatQueue) Less(i, j int) bool {
	a, b := (*q)[i], (*q)[j]
	return cmp.Or(a.rank-b.rank, a.seat-b.seat) < 0
}

func (q *seatQueue) Swap(i, j int) { (*q)[i], (*q)[j] = (*q)[j], (*q)[i] }

func (q *seatQueue) Push(seat any) { *q = append(*q, seat.(rankedSeat)) }

func (q *seatQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
