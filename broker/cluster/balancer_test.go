package cluster

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/pico/pico/engine/catalog"
)

func countByNode(owners []int, nodes int) []int {
	counts := make([]int, nodes)
	for _, owner := range owners {
		if owner >= 0 {
			counts[owner]++
		}
	}
	return counts
}

func TestShardsFollowTheWeightsWithTheFewestMoves(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	owners, weights := slices.Repeat([]int{-1}, catalog.Shards), append([]int{1}, make([]int, 59)...)
	for range 300 {
		weights[1+random.IntN(len(weights)-1)] = []int{0, 1, 1, 2, 7}[random.IntN(5)]
		placed, total := distribute(owners, weights), 0
		had, has := countByNode(owners, len(weights)), countByNode(placed, len(weights))
		for _, weight := range weights {
			total += weight
		}
		for node, weight := range weights {
			if share := catalog.Shards * weight / total; has[node] < share || has[node] > share+min(weight, 1) {
				t.Fatalf("node %d has %d shards, and its share is %d", node, has[node], share)
			}
		}
		for shard, from := range owners {
			if to := placed[shard]; from >= 0 && to != from && (has[from] >= had[from] || has[to] <= had[to]) {
				t.Fatalf("shard %d went from node %d to %d for nothing", shard, from, to)
			}
		}
		if again := distribute(placed, weights); !slices.Equal(again, placed) {
			t.Fatal("shards moved with no change of weights")
		}
		owners = placed
	}
}

func TestATopicsPartitionsSpreadAsNodesJoin(t *testing.T) {
	owners, weights := slices.Repeat([]int{-1}, catalog.Shards), []int{}
	for nodes := 1; nodes <= 6; nodes++ {
		weights = append(weights, 1)
		owners = distribute(owners, weights)
		const each = 6
		for first := range catalog.Shards - each*nodes {
			if counts := countByNode(owners[first:][:each*nodes], nodes); slices.Min(counts) < each-2 || slices.Max(counts) > each+2 {
				t.Fatalf("of %d partitions from shard %d on, the nodes have %v", each*nodes, first, counts)
			}
		}
	}
}
