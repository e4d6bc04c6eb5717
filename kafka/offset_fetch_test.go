package kafka

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type (
	fetchedTopic  = kmsg.OffsetFetchResponseGroupTopic
	fetchedOffset = kmsg.OffsetFetchResponseGroupTopicPartition
)

// fetchedAt is the topic as that version of OffsetFetch names it.
func (t testTopic) fetchedAt(version int16, partitions ...fetchedOffset) fetchedTopic {
	if version >= 10 {
		return fetchedTopic{TopicID: t.id, Partitions: partitions}
	}
	return fetchedTopic{Topic: t.name, Partitions: partitions}
}

func committedAt(version int16, partition int32, offset int64) fetchedOffset {
	if version < 5 {
		return fetchedOffset{Partition: partition, Offset: offset, LeaderEpoch: -1, Metadata: new("note\x00")}
	}
	return fetchedOffset{Partition: partition, Offset: offset, LeaderEpoch: 3, Metadata: new("note\x00")}
}

func uncommitted(partition int32, code int16) fetchedOffset {
	return fetchedOffset{Partition: partition, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code}
}

func (c *client) wantOffsets(version int16, asked []kmsg.OffsetFetchRequestGroupTopic, want ...fetchedTopic) {
	c.t.Helper()
	got := c.fetchOffsets(version, "app", asked)
	wantCode(c.t, got.ErrorCode, nil)
	wantEqual(c.t, "the offsets", append([]fetchedTopic(nil), got.Topics...), want)
}

func TestOffsetFetchListsWhatWasNotCommitted(t *testing.T) {
	atEveryVersion(t, kmsg.OffsetFetch, func(_ *testing.T, _ *testServer, c *client, version int16) {
		orders := c.createTopic("orders", 2)
		c.wantOffsets(version, orders.partitions(0, 1), orders.fetchedAt(version, uncommitted(0, 0), uncommitted(1, 0)))

		c.wantCommit(c.outsider().commitRequest(9, orders, 5), nil)
		c.wantOffsets(version, orders.partitions(1, 0, 9),
			orders.fetchedAt(version, uncommitted(1, 0), committedAt(version, 0, 5), uncommitted(9, 0)))

		missing, code := testTopic{"missing", [16]byte{1}}, int16(0)
		if version >= 10 {
			code = kerr.UnknownTopicID.Code
		}
		c.wantOffsets(version, missing.partitions(0), missing.fetchedAt(version, uncommitted(0, code)))
	})
}

func TestOffsetFetchOfNullTopicsIsAllAndOfEmptyIsNone(t *testing.T) {
	atEveryVersion(t, kmsg.OffsetFetch, func(_ *testing.T, _ *testServer, c *client, version int16) {
		orders, payments := c.createTopic("orders", 3), c.createTopic("payments", 1)
		c.wantCommit(c.outsider().commitRequest(9, orders, 5, 6), nil, nil)
		c.wantCommit(c.outsider().commitRequest(9, payments, 7), nil)
		c.wantOffsets(version, []kmsg.OffsetFetchRequestGroupTopic{})
		if version >= 2 {
			c.wantOffsets(version, nil,
				orders.fetchedAt(version, committedAt(version, 0, 5), committedAt(version, 1, 6)),
				payments.fetchedAt(version, committedAt(version, 0, 7)))
		}
	})
}

func TestOffsetFetchThatFailsNeverSaysNoOffset(t *testing.T) {
	atEveryVersion(t, kmsg.OffsetFetch, func(t *testing.T, s *testServer, c *client, version int16) {
		orders := c.createTopic("orders", 1)
		c.wantCommit(c.outsider().commitRequest(9, orders, 5), nil)
		if err := s.node.DB.Close(); err != nil {
			t.Fatal(err)
		}
		c.wantCommit(c.outsider().commitRequest(9, orders, 6), kerr.CoordinatorNotAvailable)
		for _, asked := range []testTopic{orders, {"uncached", [16]byte{1}}} {
			want := kmsg.OffsetFetchResponseGroup{Group: "app", ErrorCode: kerr.CoordinatorNotAvailable.Code}
			if version == 1 {
				want.Topics, want.ErrorCode = []fetchedTopic{asked.fetchedAt(version, uncommitted(0, want.ErrorCode))}, 0
			}
			wantEqual(t, "the response", c.fetchOffsets(version, "app", asked.partitions(0)), want)
		}
	})
}

func TestOffsetFetchAnswersEachGroup(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, _ *testServer, c *client) {
		orders := c.createTopic("orders", 1)
		c.wantCommit(c.outsider().commitRequest(9, orders, 5), nil)
		req := &kmsg.OffsetFetchRequest{Version: 8, Groups: []kmsg.OffsetFetchRequestGroup{{Group: "a\x00"}, {Group: "other"}, {Group: "app"}}}
		wantEqual(t, "the groups", ask[*kmsg.OffsetFetchResponse](c, req).Groups, []kmsg.OffsetFetchResponseGroup{
			{Group: "a\x00", ErrorCode: kerr.InvalidGroupID.Code},
			{Group: "other"},
			{Group: "app", Topics: []fetchedTopic{orders.fetchedAt(8, committedAt(8, 0, 5))}},
		})
	})
}

func TestOffsetFetchResponseIsBounded(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, _ *testServer, c *client) {
		orders := c.createTopic("orders", 1)
		req := c.outsider().commitRequest(9, orders, 5)
		req.Topics[0].Partitions[0].Metadata = new(strings.Repeat("m", 4096))
		c.wantCommit(req, nil)
		wantCode(t, c.fetchOffsets(9, "app", orders.partitions(slices.Repeat([]int32{0}, 20_000)...)).ErrorCode, kerr.InvalidRequest)
		c.wantCommitted(orders, 5)
	})
}
