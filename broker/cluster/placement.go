package cluster

import (
	"cmp"
	"slices"
)

// distribute gives each shard to a node, in proportion to the weights. Owners has the index
// of each shard's node, or -1. With no weight at all, nothing moves.
//
// It moves as few as it can: only those of a node that has too many, to one that has too few.
// A topic's partitions are in consecutive shards, so it also spaces each node's evenly. Every
// node earns credit at its rate as the shards go by, and one with more credit takes the next.
func distribute(owners, weights []int) []int {
	quotas := quotasOf(owners, weights)
	if quotas == nil {
		return owners
	}
	placed, lacks, ahead := slices.Clone(owners), slices.Clone(quotas), make([]int, len(weights))
	for _, owner := range owners {
		if owner >= 0 {
			lacks[owner]--
			ahead[owner]++
		}
	}
	credits := make([]int, len(weights))
	for shard, owner := range owners {
		taker := -1
		for node, quota := range quotas {
			if credits[node] += quota; lacks[node] > 0 && (taker < 0 || credits[node] > credits[taker]) {
				taker = node
			}
		}
		if owner < 0 || lacks[owner] < 0 && (credits[taker] > credits[owner] || ahead[owner] == -lacks[owner]) {
			placed[shard] = taker
			lacks[taker]--
		}
		if credits[placed[shard]] -= len(owners); owner >= 0 {
			if ahead[owner]--; placed[shard] != owner {
				lacks[owner]++
			}
		}
	}
	return placed
}

// quotasOf rounds up for the nodes that already have more than their share.
func quotasOf(owners, weights []int) []int {
	var total int
	var takers []int
	for node, weight := range weights {
		if total += weight; weight > 0 {
			takers = append(takers, node)
		}
	}
	if total == 0 {
		return nil
	}
	quotas, surplus, left := make([]int, len(weights)), make([]int, len(weights)), len(owners)
	for node, weight := range weights {
		quotas[node] = len(owners) * weight / total
		surplus[node], left = -quotas[node], left-quotas[node]
	}
	for _, owner := range owners {
		if owner >= 0 {
			surplus[owner]++
		}
	}
	slices.SortStableFunc(takers, func(a, b int) int { return cmp.Compare(surplus[b], surplus[a]) })
	for _, node := range takers[:left] {
		quotas[node]++
	}
	return quotas
}
