package group

import (
	"context"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/engine/catalog"
)

// BrokerOf gathers the parts of b that a coordinator needs.
func BrokerOf(b *broker.Broker) Broker { return brokerParts{b} }

type brokerParts struct{ *broker.Broker }

func (b brokerParts) Lease(shard int) (catalog.Lease, error) { return b.Cluster().Lease(shard) }

func (b brokerParts) GroupConfigs(ctx context.Context, id string) (config.Values, error) {
	return b.Configs().OfGroup(ctx, id)
}

func (b brokerParts) Topic(ctx context.Context, who auth.Principal, operation auth.Operation, name string) (*broker.Topic, error) {
	return b.Topics().Find(ctx, who, operation, name)
}

func (b brokerParts) MatchingTopics(ctx context.Context, key string, matches func(string) bool) ([]broker.Match, error) {
	return b.Listings().Matching(ctx, key, matches)
}
