package security

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/wire"
)

// describedQuotaBytes is about what an entity takes in a response, besides its names.
const describedQuotaBytes = 256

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
