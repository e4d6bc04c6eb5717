package security

import (
	"cmp"
	"context"
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/wire"
)

// describedQuotaBytes is about what an entity takes in a response, besides its names.
const describedQuotaBytes = 256

const (
	// quotaBurst is how much unused quota a client can save up and use at once. It is Kafka's quota window.
	quotaBurst = 10 * time.Second
	// maxThrottle keeps a muted connection from being closed as idle.
	maxThrottle = wire.IdleTime / 2
	// maxMeters limits how many clients are metered separately. Any more share one meter.
	maxMeters = 100_000
)

// AlterQuotasLayout is the layout of the AlterQuotas request.
var AlterQuotasLayout = wire.Object(
	wire.Objects(wire.Objects(wire.Text, wire.Text), wire.Objects(wire.Text, wire.Fixed(9))), wire.Fixed(1))

var (
	entityTypes = []string{"user", "client-id", "ip"}

	errRepeatedEntity = codes.New(kerr.InvalidRequest, "the request names this entity, or one of its quotas, more than once")
)

// partOf returns nil for a type that entities do not have.
func partOf(e *auth.Entity, entityType string) *auth.EntityPart {
	if i := slices.Index(entityTypes, entityType); i >= 0 {
		return []*auth.EntityPart{&e.User, &e.Client, &e.IP}[i]
	}
	return nil
}

// DescribeQuotas lists the entities that match a filter. v1 differs only in its encoding.
func (h Admin) DescribeQuotas(_ context.Context, c *wire.Call, req *kmsg.DescribeClientQuotasRequest) kmsg.Response {
	quotas, err := h.Guard.Quotas().List(c.Principal)
	err = cmp.Or(err, checkQuotaFilter(req.Components))
	if err != nil {
		return &kmsg.DescribeClientQuotasResponse{ErrorCode: codes.Of(c, err), ErrorMessage: codes.Message(err)}
	}
	response := &kmsg.DescribeClientQuotasResponse{Entries: []kmsg.DescribeClientQuotasResponseEntry{}}
	for _, q := range quotas {
		entry := describedQuota(q)
		misses := slices.ContainsFunc(req.Components, func(want kmsg.DescribeClientQuotasRequestComponent) bool {
			part := *partOf(&q.Entity, want.EntityType)
			return part == auth.EntityPart{} || want.MatchType != kmsg.QuotasMatchTypeAny && part.Name != wire.EmptyIfNull(want.Match) ||
				want.MatchType == kmsg.QuotasMatchTypeExact && part.Default
		})
		if misses || req.Strict && len(entry.Entity) != len(req.Components) {
			continue
		}
		response.Entries = append(response.Entries, entry)
		if !c.Reserve(describedQuotaBytes + len(q.Entity.User.Name) + len(q.Entity.Client.Name)) {
			return nil
		}
	}
	return response
}

func checkQuotaFilter(components []kmsg.DescribeClientQuotasRequestComponent) error {
	seen := map[string]bool{}
	for _, want := range components {
		switch {
		case want.EntityType != "" && !slices.Contains(entityTypes, want.EntityType):
			return codes.New(kerr.UnsupportedVersion, "a filter is by user, client-id or ip")
		case want.EntityType == "", seen[want.EntityType], want.EntityType == "ip" && len(components) > 1,
			want.MatchType < 0 || want.MatchType > kmsg.QuotasMatchTypeAny, (want.MatchType == kmsg.QuotasMatchTypeExact) != (want.Match != nil):
			return codes.New(kerr.InvalidRequest, "a filter has each type once, ip alone, and a name only to match exactly")
		}
		seen[want.EntityType] = true
	}
	return nil
}

func describedQuota(q auth.Quota) (entry kmsg.DescribeClientQuotasResponseEntry) {
	for _, entityType := range entityTypes {
		if part := *partOf(&q.Entity, entityType); part != (auth.EntityPart{}) {
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityType, Name: wire.NullIfEmpty(part.Name)})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(q.Values)) {
		entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: key, Value: q.Values[key]})
	}
	return entry
}

// AlterQuotas sets and removes quotas. Each entity's changes are atomic. v1 differs only in its encoding.
func (h Admin) AlterQuotas(ctx context.Context, c *wire.Call, req *kmsg.AlterClientQuotasRequest) kmsg.Response {
	edits, faults, seen := make([]auth.QuotaEdit, len(req.Entries)), make([]error, len(req.Entries)), map[auth.Entity]bool{}
	for i, asked := range req.Entries {
		edit, err := quotaEditOf(asked)
		switch {
		case err != nil:
			faults[i] = err
		case seen[edit.Entity]:
			faults[i] = errRepeatedEntity
		default:
			edits[i], seen[edit.Entity] = edit, true
		}
	}
	errs, err := h.Guard.Quotas().Edit(ctx, c.Principal, edits, req.ValidateOnly)
	response := kmsg.NewPtrAlterClientQuotasResponse()
	for i, own := range codes.EachOr(errs, err, len(edits)) {
		own = cmp.Or(err, faults[i], own)
		entry := kmsg.AlterClientQuotasResponseEntry{ErrorCode: codes.Of(c, own), ErrorMessage: codes.Message(own)}
		for _, part := range req.Entries[i].Entity {
			// As on Kafka, the last part of each type counts.
			sameType := func(earlier kmsg.AlterClientQuotasResponseEntryEntity) bool { return earlier.Type == part.Type }
			entry.Entity = slices.DeleteFunc(entry.Entity, sameType)
			entry.Entity = append(entry.Entity[:min(len(entry.Entity), len(entityTypes))], kmsg.AlterClientQuotasResponseEntryEntity(part))
		}
		response.Entries = append(response.Entries, entry)
	}
	return response
}

func quotaEditOf(asked kmsg.AlterClientQuotasRequestEntry) (auth.QuotaEdit, error) {
	edit := auth.QuotaEdit{Values: map[string]*float64{}}
	for _, named := range asked.Entity {
		part := partOf(&edit.Entity, named.Type)
		if part == nil || named.Name != nil && *named.Name == "" {
			return edit, codes.New(kerr.InvalidRequest, "an entity has some of user, client-id and ip, each with a name or null")
		}
		*part = auth.EntityPart{Default: named.Name == nil, Name: wire.EmptyIfNull(named.Name)}
	}
	for _, op := range asked.Ops {
		if _, repeated := edit.Values[op.Key]; repeated {
			return edit, errRepeatedEntity
		}
		edit.Values[op.Key] = nil
		if !op.Remove {
			edit.Values[op.Key] = &op.Value
		}
	}
	return edit, nil
}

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
