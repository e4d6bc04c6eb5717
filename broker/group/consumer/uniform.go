package consumer

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/pico/pico/broker/topic"
)

// maxLevelingRounds bounds the work on subscriptions that overlap in a long chain,
// along which a surplus spreads slowly. One pool needs one round.
const maxLevelingRounds = 32

// assignUniformly lets members keep their targets, hands each loose partition to the
// subscriber that has the fewest, and then moves partitions for as long as one can
// go to a subscriber that has at least two fewer than its owner.
func assignUniformly(members []*member, pools []*pool) [][]Partition {
	loads := make([]int, len(members))
	shares := keptShares(members, pools, loads)
	for _, s := range shares {
		s.handOutLoose(loads)
	}
	for round, moved := 0, true; moved && round < maxLevelingRounds; round++ {
		moved = false
		for _, s := range shares {
			moved = s.level(loads) || moved
		}
	}
	targets := make([][]Partition, len(members))
	for _, s := range shares {
		for seat, i := range s.members {
			targets[i] = append(targets[i], s.bySeat[seat]...)
		}
	}
	return targets
}

// share is how a pool is divided. A seat is an index into its members.
type share struct {
	*pool
	bySeat [][]Partition
	loose  []Partition
}

// keptShares leaves members those of their targets that they still subscribe to.
func keptShares(members []*member, pools []*pool, loads []int) []*share {
	type claims struct {
		*share
		taken []bool // by partition
	}
	shares, topics := make([]*share, len(pools)), map[topic.ID]claims{}
	for i, p := range pools {
		shares[i] = &share{pool: p, bySeat: make([][]Partition, len(p.members))}
		for _, t := range p.topics {
			topics[t.ID] = claims{shares[i], make([]bool, t.Partitions)}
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
	for _, s := range shares {
		for _, t := range s.topics {
			for index, taken := range topics[t.ID].taken {
				if !taken {
					s.loose = append(s.loose, t.partition(int32(index)))
				}
			}
		}
	}
	return shares
}

func (s *share) handOutLoose(loads []int) {
	lightest := s.queue(func(seat int) (int, bool) { return loads[s.members[seat]], true })
	for _, p := range s.loose {
		s.give(lightest, p, loads)
	}
}

// level never has a seat both give and take, so neither queue needs to hear of what
// the other does.
func (s *share) level(loads []int) (moved bool) {
	lightest := s.queue(func(seat int) (int, bool) { return loads[s.members[seat]], true })
	heaviest := s.queue(func(seat int) (int, bool) { return -loads[s.members[seat]], len(s.bySeat[seat]) > 0 })
	for heaviest.Len() > 0 && -(*heaviest)[0].rank > (*lightest)[0].rank+1 {
		seat := heaviest.next()
		last := len(s.bySeat[seat]) - 1
		s.give(lightest, s.bySeat[seat][last], loads)
		s.bySeat[seat] = s.bySeat[seat][:last]
		loads[s.members[seat]]--
		for heaviest.Len() > 0 && len(s.bySeat[(*heaviest)[0].seat]) == 0 {
			heap.Pop(heaviest)
		}
		moved = true
	}
	return moved
}

func (s *share) give(lightest *seatQueue, p Partition, loads []int) {
	seat := lightest.next()
	s.bySeat[seat] = append(s.bySeat[seat], p)
	loads[s.members[seat]]++
}

func (s *share) queue(rank func(seat int) (_ int, include bool)) *seatQueue {
	q := make(seatQueue, 0, len(s.members))
	for seat := range s.members {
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
