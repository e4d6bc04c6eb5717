package kafka

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/internal/batch"
)

func TestANewDefaultRetentionReachesTheTopicsThatDoNotOverrideIt(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		follows, overrides := c.createTopic("follows", 1), c.createTopic("overrides", 1, "retention.ms", "86400000")
		for _, each := range []testTopic{follows, overrides} {
			c.produce(each, batch.Build([]batch.Record{{Timestamp: time.Now().UnixMilli(), Value: []byte("a")}}, batch.Options{}))
		}
		time.Sleep(time.Hour) // upkeep has seen both, and has nothing more to do
		s.dial().wantStored(follows, "a")

		wantCode(t, ask[*kmsg.IncrementalAlterConfigsResponse](s.dial(), &kmsg.IncrementalAlterConfigsRequest{
			Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
				ResourceType: kmsg.ConfigResourceTypeBroker,
				Configs:      []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "log.retention.ms", Value: new("60000")}},
			}},
		}).Resources[0].ErrorCode, nil)
		time.Sleep(5 * time.Minute)
		wantEqual(t, "the earliest offset", s.dial().listOffset(follows.listRequest(7, -2)).Offset, 1)
		s.dial().wantStored(overrides, "a")
	})
}
