package security

import (
	"hash/maphash"
	"maps"
	"sync"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/kafka/internal/wire"
)

const (
	// quotaBurst is how much unused quota a client can save up and use at once. It is Kafka's quota window.
	quotaBurst = 10 * time.Second
	// maxThrottle keeps a muted connection from being closed as idle.
	maxThrottle = wire.IdleTime / 2
	// maxMeters limits how many clients are metered separately. Any more share one meter.
	maxMeters = 100_000
)

// Throttle holds this node's clients to their quotas. It is safe for concurrent use.
type Throttle struct {
	guard *auth.Guard
	seed  maphash.Seed

	mu sync.Mutex
	// spentUntil has, for each meter, the time up to which its quota is spent. The key is a hash, so that
	// it is small however long the client's name is.
	spentUntil map[uint64]time.Time
	sweptAt    time.Time
}

type meter struct {
	quota   string
	sharers auth.Entity
	// ofToken keeps a token from spending the quota of a user or a certificate with the same name.
	ofToken bool
}

// NewThrottle returns a Throttle for the quotas that guard has.
func NewThrottle(guard *auth.Guard) *Throttle {
	return &Throttle{guard: guard, seed: maphash.MakeSeed(), spentUntil: map[uint64]time.Time{}}
}

// Spend counts bytes against a client's quota, and returns the throttle time for its response, in milliseconds.
// As on Kafka the response is sent at once, and nothing more is read from the connection for that time.
func (t *Throttle) Spend(c *wire.Call, quota string, bytes int) int32 {
	perSecond, sharers := t.guard.Quotas().Rate(quota, c.Principal.Name(), c.ClientID)
	if perSecond == 0 {
		return 0
	}
	now := time.Now()
	wait := t.advance(meter{quota, sharers, sharers.User != auth.EntityPart{} && c.Principal.IsToken()}, float64(bytes)/perSecond, now)
	if wait > 0 {
		c.Mute(now.Add(wait))
	}
	return int32(wait.Milliseconds())
}

// Burst returns how many bytes a client may use at once, up to limit.
func (t *Throttle) Burst(c *wire.Call, quota string, limit int) int {
	if perSecond, _ := t.guard.Quotas().Rate(quota, c.Principal.Name(), c.ClientID); perSecond > 0 {
		return int(min(perSecond*quotaBurst.Seconds(), float64(limit)))
	}
	return limit
}

// advance spends some seconds' worth of a quota, and returns how long the client must wait to be within it again.
func (t *Throttle) advance(m meter, seconds float64, now time.Time) time.Duration {
	key, oldest := maphash.Comparable(t.seed, m), now.Add(-quotaBurst)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sweptAt.Before(oldest) {
		maps.DeleteFunc(t.spentUntil, func(_ uint64, spent time.Time) bool { return spent.Before(oldest) })
		t.sweptAt = now
	}
	if _, known := t.spentUntil[key]; !known && len(t.spentUntil) >= maxMeters {
		key = 0
	}
	cost := time.Duration(min(seconds, (maxThrottle+quotaBurst).Seconds()) * float64(time.Second))
	wait := min(max(t.spentUntil[key].Sub(now), -quotaBurst)+cost, maxThrottle)
	t.spentUntil[key] = now.Add(wait)
	return max(wait, 0)
}
