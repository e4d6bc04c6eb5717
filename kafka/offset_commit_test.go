package kafka

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestOffsetCommitAnswersEachPartition(t *testing.T) {
	atEveryVersion(t, kmsg.OffsetCommit, func(t *testing.T, _ *testServer, c *client, version int16) {
		orders := c.createTopic("orders", 3)
		req := c.soleMember(nil).commitRequest(version, orders, 10, 11, 12, 13)
		req.Topics[0].Partitions[1].Metadata = new(strings.Repeat("m", 4097))
		req.Topics[0].Partitions[2].Metadata = nil
		c.wantCommit(req, nil, kerr.OffsetMetadataTooLarge, nil, kerr.UnknownTopicOrPartition)

		epoch, unknown := int32(3), kerr.UnknownTopicOrPartition
		if version < 6 {
			epoch = -1
		}
		if version >= 10 {
			unknown = kerr.UnknownTopicID
		}
		wantEqual(t, "the offsets", c.fetchOffsets(9, "app", nil).Topics[0].Partitions, []fetchedOffset{
			{Partition: 0, Offset: 10, LeaderEpoch: epoch, Metadata: new("note\x00")},
			{Partition: 2, Offset: 12, LeaderEpoch: epoch, Metadata: new("")},
		})
		c.wantCommit(c.outsider().commitRequest(version, testTopic{"missing", [16]byte{1}}, 1), unknown)
	})
}

func TestOffsetCommitChecksWhoCommits(t *testing.T) {
	atEveryVersion(t, kmsg.OffsetCommit, func(_ *testing.T, _ *testServer, c *client, version int16) {
		orders := c.createTopic("orders", 1)
		stranger, noGroup := &groupMember{client: c, id: "stranger", generation: 1}, kerr.IllegalGeneration
		if version >= 9 {
			noGroup = kerr.GroupIDNotFound
		}
		c.wantCommit(stranger.commitRequest(version, orders, 1), noGroup)
		c.wantCommit(c.outsider().commitRequest(version, orders, 2), nil)
		c.wantCommit(stranger.commitRequest(version, orders, 3), kerr.UnknownMemberID)

		m := c.soleMember(new("host-1"))
		c.wantCommit(c.outsider().commitRequest(version, orders, 4), kerr.UnknownMemberID)
		if stranger.instance = m.instance; version >= 7 {
			c.wantCommit(stranger.commitRequest(version, orders, 5), kerr.FencedInstanceID)
		}
		before := *m
		m.join(9)
		c.wantCommit(before.commitRequest(version, orders, 6), kerr.IllegalGeneration)
		c.wantCommit(m.commitRequest(version, orders, 7), kerr.RebalanceInProgress)
		c.wantCommitted(orders, 2)
	})
}

func TestOffsetCommitsTakeEffectInTheOrderSent(t *testing.T) {
	s := startServer(t, setup{})
	c := s.dial()
	orders := c.createTopic("orders", 1)
	var requests []kmsg.Request
	for offset := int64(50); offset > 0; offset-- {
		requests = append(requests, c.outsider().commitRequest(9, orders, offset))
	}
	c.send(requests...)
	for _, req := range requests {
		wantCode(t, receive[*kmsg.OffsetCommitResponse](c, req).Topics[0].Partitions[0].ErrorCode, nil)
	}
	c.wantCommitted(orders, 1)
}

func TestRecreatedTopicHasNoOffsets(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, _ *testServer, c *client) {
		orders := c.createTopic("orders", 1)
		c.wantCommit(c.outsider().commitRequest(9, orders, 5), nil)
		wantCode(t, ask[*kmsg.DeleteTopicsResponse](c, orders.deleteRequest()).Topics[0].ErrorCode, nil)
		c.wantCommitted(c.createTopic("orders", 1), -1)
		wantEqual(t, "the topics with offsets", len(c.fetchOffsets(9, "app", nil).Topics), 0)
	})
}
