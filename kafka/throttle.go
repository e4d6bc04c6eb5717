package kafka

import (
	"hash/maphash"
	"maps"
	"sync"
	"time"

	"github.com/pico/pico/broker/auth"
)

const (
	// quotaBurst is how much of a quota that has not been used can be used at once: Kafka's window.
	quotaBurst = 10 * time.Second
	// maxThrottle keeps a muted connection from being taken for an idle one.
	maxThrottle = idleTime / 2
	// maxMeters bounds the clients whose use is counted apart. Any more share one meter.
	maxMeters = 100_000
)

// usage is what this node's clients have used of their quotas. Each meter is the time up to which
// its quota is spent.
type usage struct {
	mutex   sync.Mutex
	meters  map[uint64]time.Time
	sweptAt time.Time
}

type meter struct {
	quota   string
	sharers auth.Entity
	// ofToken keeps a token from spending the quota of a user or a certificate that has its name.
	ofToken bool
}

// meterSeed is for keys that are small whatever a client calls itself.
var meterSeed = maphash.MakeSeed()

// spend returns how long the client must wait to be back within its quota.
func (u *usage) spend(m meter, seconds float64, now time.Time) time.Duration {
	key, oldest := maphash.Comparable(meterSeed, m), now.Add(-quotaBurst)
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if u.sweptAt.Before(oldest) {
		maps.DeleteFunc(u.meters, func(_ uint64, spent time.Time) bool { return spent.Before(oldest) })
		u.sweptAt = now
	}
	if u.meters == nil {
		u.meters = map[uint64]time.Time{}
	}
	if _, known := u.meters[key]; !known && len(u.meters) >= maxMeters {
		key = 0
	}
	wait := max(u.meters[key].Sub(now), -quotaBurst) + time.Duration(min(seconds, maxThrottle.Seconds()+quotaBurst.Seconds())*float64(time.Second))
	wait = min(wait, maxThrottle)
	u.meters[key] = now.Add(wait)
	return max(wait, 0)
}

// throttle counts bytes against a client's quota, and returns the milliseconds for its response.
// As on Kafka the response goes at once, and nothing more is read from the connection meanwhile.
func (c *conn) throttle(quota, clientID string, bytes int) int32 {
	perSecond, sharers := c.guard.Quotas().Rate(quota, c.principal.Name(), clientID)
	if perSecond == 0 {
		return 0
	}
	now := time.Now()
	wait := c.usage.spend(meter{quota, sharers, sharers.User != auth.EntityPart{} && c.principal.IsToken()}, float64(bytes)/perSecond, now)
	if until := now.Add(wait).UnixNano(); wait > 0 && until > c.mutedUntil.Load() {
		c.mutedUntil.Store(until)
	}
	return int32(wait.Milliseconds())
}

// fetchAllowance keeps one response from costing more than a burst.
func (c *conn) fetchAllowance() int {
	if perSecond, _ := c.guard.Quotas().Rate(auth.ConsumerByteRate, c.principal.Name(), c.clientID); perSecond > 0 {
		return int(min(perSecond*quotaBurst.Seconds(), maxResponseRecordBytes))
	}
	return maxResponseRecordBytes
}

func (c *conn) awaitUnmuted() {
	if until := c.mutedUntil.Swap(0); until != 0 {
		select {
		case <-time.After(time.Until(time.Unix(0, until))):
		case <-c.listening.Done():
		}
	}
}
