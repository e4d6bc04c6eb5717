package metrics

import (
	"cmp"
	"sort"
	"sync/atomic"
	"time"

	"github.com/pico/pico/client/adminapi"
	"github.com/pico/pico/engine/core"
)

// ackSeconds is finer than [seconds], as the waits crowd around a store's batchInterval, whatever that is.
var ackSeconds = [...]float64{
	.00025, .0005, .00075, .001, .0015, .002, .003, .004, .005, .0075, .01, .0125, .015, .02, .03, .04, .05, .06, .08,
	.1, .125, .15, .2, .25, .3, .4, .5, .75, 1, 1.5, 2, 3, 5, 10, 30,
}

type logTotals struct {
	batches, bytes, nanoseconds atomic.Int64
	// writes has a count for each of [ackSeconds], and one for all above.
	writes [len(ackSeconds) + 1]atomic.Int64
}

// CountWrite is for [core.Config.OnWrite].
func (n *Node) CountWrite(w core.Write) {
	n.log.batches.Add(w.Batches)
	n.log.bytes.Add(w.Bytes)
	n.log.nanoseconds.Add(w.Took.Nanoseconds())
	n.log.writes[sort.SearchFloat64s(ackSeconds[:], w.Took.Seconds())].Add(1)
}

// CountSent counts bytes that a reader has got.
func (n *Node) CountSent(bytes int) { n.sent.Add(int64(bytes)) }

// LatencyBounds has the upper bounds of all but the last of [adminapi.Activity.LatencyCounts].
func LatencyBounds() []float64 { return ackSeconds[:] }

// Activity is the node's totals.
func (n *Node) Activity() adminapi.Activity {
	a := adminapi.Activity{
		StartedMs: n.started.UnixMilli(), UptimeMs: time.Since(n.started).Milliseconds(), WrittenBytes: n.log.bytes.Load(), ReadBytes: n.sent.Load(),
		Requests: n.requests.load(), Chargeable: n.chargeable.load(),
	}
	for i := range n.log.writes {
		a.LatencyCounts = append(a.LatencyCounts, n.log.writes[i].Load())
	}
	if w := n.watched.Load(); w != nil {
		if err := cmp.Or(w.Engine.Ready(), w.Ready()); err != nil {
			a.Trouble = err.Error()
		}
	}
	return a
}
