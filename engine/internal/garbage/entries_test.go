package garbage

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
)

// scriptedTables gives each prune the same result, with a turn that rises by step.
type scriptedTables struct {
	catalog.Entries
	result  catalog.Pruned
	step    int64
	deletes int
}

func (s *scriptedTables) PruneEntries(context.Context) (catalog.Pruned, error) {
	s.result.Turn += s.step
	return s.result, nil
}

func (s *scriptedTables) DeleteEntries(context.Context) error {
	s.deletes++
	return nil
}

func TestThePrunerActsOnlyOnceOneTableHasGrownForLong(t *testing.T) {
	for name, c := range map[string]struct {
		tables             scriptedTables
		deletes, throttles bool
	}{
		"a log is stuck":            {tables: scriptedTables{result: catalog.Pruned{NoTableFree: true}}, deletes: true},
		"a dump has every table":    {tables: scriptedTables{result: catalog.Pruned{NoTableFree: true, Blocked: true}}, throttles: true},
		"one table is locked":       {tables: scriptedTables{result: catalog.Pruned{Blocked: true}}},
		"other nodes pass the turn": {tables: scriptedTables{result: catalog.Pruned{NoTableFree: true}, step: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			bubbletest.Run(t, func(t *testing.T) {
				var throttled bool
				p := Pruner{Catalog: &c.tables, Logger: slog.New(slog.DiscardHandler), Wake: work.NewSignal(), Throttle: func(on bool) { throttled = on }}
				pruneFor := func(length time.Duration) {
					for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(pruneInterval) {
						checktest.NoError(t, p.prune(t.Context()))
					}
				}
				pruneFor(longestTurn)
				checktest.Equal(t, "acted early", c.tables.deletes > 0 || throttled, false)
				pruneFor(time.Minute)
				checktest.Equal(t, "deleted", c.tables.deletes > 0, c.deletes)
				checktest.Equal(t, "throttled", throttled, c.throttles)
				c.tables.result = catalog.Pruned{}
				pruneFor(pruneInterval)
				checktest.Equal(t, "throttled afterwards", throttled, false)
			})
		})
	}
}
