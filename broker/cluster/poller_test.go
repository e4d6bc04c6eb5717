package cluster

import (
	"testing"
	"time"

	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
)

func TestANodeLearnsTheInlineRatesOfTheOtherNodesThatRun(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		db := newDatabase()
		nodes := startNodes(t, db, 3)
		db.change(func() { checktest.Equal(t, "the rates that node 2 has", db.toldRates[2], []int64{1000, 3000}) })
		nodes[2].Close(t.Context(), false)
		time.Sleep(2 * nodeTimeout)
		db.change(func() { checktest.Equal(t, "the rates once node 3 is silent", db.toldRates[2], []int64{1000}) })
	})
}

func TestANodeCopiesItsLogWhenAHeartbeatFails(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		db := newDatabase()
		startNodes(t, db, 1)
		db.change(func() {
			checktest.Equal(t, "told to copy while the database answers", db.toldToCopy[1], false)
			db.away = true
		})
		time.Sleep(1100 * time.Millisecond)
		db.change(func() { checktest.Equal(t, "told to copy", db.toldToCopy[1], true) })
	})
}
