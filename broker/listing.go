package broker

import (
	"context"
	"strings"

	"github.com/pico/pico/broker/auth"
)

// ByPrefix returns, in name order, up to limit topics whose names have the prefix and sort
// after another, and whether more follow. It skips Pico's own, and those that who may not describe.
func (b *Listings) ByPrefix(ctx context.Context, who auth.Principal, prefix, after string, limit int) (listed []*Topic, more bool, _ error) {
	// The one named after, the internal one, and one to show that there are more.
	const spare = 3
	for pageLength := limit + spare; len(listed) <= limit; pageLength = max(pageLength, 1000) {
		from, found := who.FirstAllowedTopic(max(prefix, after))
		if !found || !strings.HasPrefix(from, prefix) {
			break
		}
		page, err := b.config.Catalog.TopicsFrom(ctx, from, pageLength)
		if err != nil {
			return nil, false, catalogError(err)
		}
		for _, t := range page {
			if t.Name != after && !t.Internal() && strings.HasPrefix(t.Name, prefix) && who.May(auth.Describe, auth.Topic(t.Name)) {
				listed = append(listed, t)
			}
		}
		if len(page) < pageLength {
			break
		}
		after = page[len(page)-1].Name
	}
	return listed[:min(limit, len(listed))], len(listed) > limit, nil
}
