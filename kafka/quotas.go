package kafka

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
)

// describedQuotaBytes is about what an entity takes in a response, besides its names.
const describedQuotaBytes = 256

var (
	entityTypes = []string{"user", "client-id", "ip"}

	errEntityType     = &refusal{kerr.InvalidRequest, "an entity has some of user, client-id and ip, each with a name or null"}
	errFilterType     = &refusal{kerr.UnsupportedVersion, "a filter is by user, client-id or ip"}
	errFilter         = &refusal{kerr.InvalidRequest, "a filter has each type once, ip alone, and a name only to match exactly"}
	errRepeatedEntity = &refusal{kerr.InvalidRequest, "the request names this entity, or one of its quotas, more than once"}
)

// partOf returns nil for a type that entities do not have.
func partOf(e *auth.Entity, entityType string) *auth.EntityPart {
	if i := slices.Index(entityTypes, entityType); i >= 0 {
		return []*auth.EntityPart{&e.User, &e.Client, &e.IP}[i]
	}
	return nil
}

// describeQuotas lists the entities that match a filter. v1 differs only in its encoding.
func (c *conn) describeQuotas(_ context.Context, req *kmsg.DescribeClientQuotasRequest) kmsg.Response {
	quotas, err := c.guard.Quotas().List(c.principal)
	if err = cmp.Or(err, checkQuotaFilter(req.Components)); err != nil {
		return &kmsg.DescribeClientQuotasResponse{ErrorCode: c.errorCode(kmsg.DescribeClientQuotas, err), ErrorMessage: errorMessage(err)}
	}
	response := &kmsg.DescribeClientQuotasResponse{Entries: []kmsg.DescribeClientQuotasResponseEntry{}}
	for _, q := range quotas {
		entry := describedQuota(q)
		misses := slices.ContainsFunc(req.Components, func(want kmsg.DescribeClientQuotasRequestComponent) bool {
			part := *partOf(&q.Entity, want.EntityType)
			return part == auth.EntityPart{} || want.MatchType != kmsg.QuotasMatchTypeAny && part.Name != emptyIfNull(want.Match) ||
				want.MatchType == kmsg.QuotasMatchTypeExact && part.Default
		})
		if misses || req.Strict && len(entry.Entity) != len(req.Components) {
			continue
		}
		if response.Entries = append(response.Entries, entry); !c.reserve(describedQuotaBytes + len(q.Entity.User.Name) + len(q.Entity.Client.Name)) {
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
			return errFilterType
		case want.EntityType == "", seen[want.EntityType], want.EntityType == "ip" && len(components) > 1,
			want.MatchType < 0 || want.MatchType > kmsg.QuotasMatchTypeAny, (want.MatchType == kmsg.QuotasMatchTypeExact) != (want.Match != nil):
			return errFilter
		}
		seen[want.EntityType] = true
	}
	return nil
}

func describedQuota(q auth.Quota) (entry kmsg.DescribeClientQuotasResponseEntry) {
	for _, entityType := range entityTypes {
		if part := *partOf(&q.Entity, entityType); part != (auth.EntityPart{}) {
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityType, Name: nullIfEmpty(part.Name)})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(q.Values)) {
		entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: key, Value: q.Values[key]})
	}
	return entry
}

// alterQuotas sets and removes each entity's, all or none. v1 differs only in its encoding.
func (c *conn) alterQuotas(ctx context.Context, req *kmsg.AlterClientQuotasRequest) kmsg.Response {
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
	errs, err := c.guard.Quotas().Edit(ctx, c.principal, edits, req.ValidateOnly)
	response := kmsg.NewPtrAlterClientQuotasResponse()
	for i, own := range eachOr(errs, err, len(edits)) {
		own = cmp.Or(err, faults[i], own)
		entry := kmsg.AlterClientQuotasResponseEntry{ErrorCode: c.errorCode(kmsg.AlterClientQuotas, own), ErrorMessage: errorMessage(own)}
		for _, part := range req.Entries[i].Entity {
			// As on Kafka, the last of a type counts.
			entry.Entity = slices.DeleteFunc(entry.Entity, func(earlier kmsg.AlterClientQuotasResponseEntryEntity) bool { return earlier.Type == part.Type })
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
			return edit, errEntityType
		}
		*part = auth.EntityPart{Default: named.Name == nil, Name: emptyIfNull(named.Name)}
	}
	for _, op := range asked.Ops {
		if _, repeated := edit.Values[op.Key]; repeated {
			return edit, errRepeatedEntity
		}
		if edit.Values[op.Key] = nil; !op.Remove {
			edit.Values[op.Key] = &op.Value
		}
	}
	return edit, nil
}
