package group

import (
	"sync"
	"time"

	"github.com/pico/pico/engine/catalog"
)

// tenures records since when each shard's groups have been served without a break.
//
// Groups load on first use, but their sessions run from that time, as if all had
// been loaded then. Otherwise a member that died during a restart would hold up
// its group for a whole session, however much later the group was next used.
type tenures struct {
	mutex  sync.Mutex
	shards [catalog.Shards]tenure
}

type tenure struct {
	epoch int32
	start time.Time
}

// start is when the lease's tenure began, which is now if the lease is new.
func (t *tenures) start(lease catalog.Lease) time.Time {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	current := &t.shards[lease.Shard]
	if current.start.IsZero() || current.epoch != lease.Epoch {
		*current = tenure{epoch: lease.Epoch, start: time.Now()}
	}
	return current.start
}

// interrupt notes that some member's heartbeats have been refused or forgotten.
func (t *tenures) interrupt(shard int) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.shards[shard] = tenure{}
}
