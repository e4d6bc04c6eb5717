package group

import (
	"sync"
	"time"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/catalog"
)

// shards knows which shards this node owns, and since when it has served each shard's groups without a break.
//
// A group is loaded on first use, but its members' sessions run from that earlier time. Otherwise a member that died
// during a restart would hold up its group for a whole session, however much later the group was next used.
type shards struct {
	broker Broker

	mutex  sync.Mutex
	served [catalog.Shards]servedPeriod
}

type servedPeriod struct {
	epoch int32 // of the lease
	since time.Time
}

// lease returns the lease on a group's shard, or an error if this node does not coordinate the group.
func (s *shards) lease(groupID string) (catalog.Lease, error) {
	lease, err := s.broker.Lease(cluster.ShardOf(groupID))
	return lease, publicError(err)
}

// noteLeases starts the clock of every shard that this node has gained.
func (s *shards) noteLeases() {
	for shard := range catalog.Shards {
		if lease, err := s.broker.Lease(shard); err == nil {
			s.servedSince(lease)
		}
	}
}

// servedSince returns when the shard's clock started. It starts the clock if the lease is new.
func (s *shards) servedSince(lease catalog.Lease) time.Time {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	period := &s.served[lease.Shard]
	if period.since.IsZero() || period.epoch != lease.Epoch {
		*period = servedPeriod{epoch: lease.Epoch, since: time.Now()}
	}
	return period.since
}

// resetClock is for a group whose heartbeats were rejected or forgotten. Its members get a whole session again.
func (s *shards) resetClock(groupID string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.served[cluster.ShardOf(groupID)] = servedPeriod{}
}
