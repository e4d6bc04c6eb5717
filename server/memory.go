package server

import (
	"cmp"
	"fmt"

	"github.com/pico/pico/internal/budget"
)

const (
	// MinMemoryBytes is the least memory that a node can be given.
	MinMemoryBytes = 256 << 20
	// workingBytes is the least that the chosen sizes must leave, for requests, a checkpoint, upkeep and the runtime.
	workingBytes = 160 << 20
	// outsideGoBytes is for the pages of the binary, and for SQLite.
	outsideGoBytes = 48 << 20
	// One part in slackShare is for the collector's running behind its limit.
	slackShare = 32
)

// Memory divides a node's memory. In the argument of [PlanMemory] a size is 0 if the operator has not chosen it.
type Memory struct {
	// Total is for the whole process.
	Total                        int64
	LogCache, BlockCache, KeyMap int64

	// [PlanMemory] sets these three for [core.Node], and Budgets for the other layers.
	Spare, Layouts, Chunks int64
	Budgets                budget.Scale
}

// PlanMemory fills in the sizes that the operator has left out. defaultTotal may be 0 if it is not known.
//
// A directory's caches stop growing early, since the kernel's page cache does their work with whatever memory is free.
func PlanMemory(m Memory, defaultTotal int64, data Data) (Memory, error) {
	chosen := m.LogCache + m.BlockCache + m.KeyMap
	needed := (chosen + workingBytes) * slackShare / (slackShare - 1)
	if m.Total != 0 && m.Total < needed {
		return m, fmt.Errorf("--memory must be at least %dMiB, since the values of --wal-cache-size, --block-cache-size and --key-map-size "+
			"add up to %dMiB; raise --memory, or lower them", needed>>20+1, chosen>>20)
	}
	m.Total = cmp.Or(m.Total, max(cmp.Or(defaultTotal, budget.ReferenceBytes), MinMemoryBytes, needed))
	// The other sizes are shares of the whole, unless the chosen ones leave too little for that.
	rest := min(m.Total, (m.Total-m.Total/slackShare-chosen)/4*5)
	if m.LogCache == 0 {
		m.LogCache = min(rest/4, 128<<20)
		m.Spare = rest/4 - m.LogCache
	}
	blockCache := min(rest/8, 64<<20)
	if data.InBucket() {
		blockCache = max(blockCache, rest/16)
	}
	m.BlockCache, m.KeyMap = cmp.Or(m.BlockCache, blockCache), cmp.Or(m.KeyMap, rest/8)
	m.Layouts, m.Chunks, m.Budgets = rest/64, min(rest/16, 128<<20), budget.Scale(rest)
	return m, nil
}

// GoBytes is the limit for Go's collector.
func (m Memory) GoBytes() int64 { return m.Total - outsideGoBytes - m.Total/slackShare }
