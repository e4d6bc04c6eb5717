package kafka

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c *client) wantListed(req *kmsg.ListGroupsRequest, want ...string) {
	c.t.Helper()
	req.Version = 5
	var got []string
	for _, g := range ask[*kmsg.ListGroupsResponse](c, req).Groups {
		got = append(got, g.Group+" "+g.GroupType+" "+g.GroupState)
	}
	wantEqual(c.t, "the groups", got, want)
}

func (c *client) describeGroup(version int16) kmsg.DescribeGroupsResponseGroup {
	c.t.Helper()
	return ask[*kmsg.DescribeGroupsResponse](c, &kmsg.DescribeGroupsRequest{Version: version, Groups: []string{"app"}}).Groups[0]
}

func (c *client) wantDeleteGroup(want *kerr.Error) {
	c.t.Helper()
	wantCode(c.t, ask[*kmsg.DeleteGroupsResponse](c, &kmsg.DeleteGroupsRequest{Groups: []string{"app"}}).Groups[0].ErrorCode, want)
}

func (c *client) deleteOffset(t testTopic) *kmsg.OffsetDeleteResponse {
	c.t.Helper()
	return ask[*kmsg.OffsetDeleteResponse](c, &kmsg.OffsetDeleteRequest{
		Group: "app", Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: t.name, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}}}},
	})
}

func TestAGroupWhoseMembersDiedInARestartIsEmpty(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders := c.createTopic("orders", 2)
		m := c.soleMember(nil)
		c.wantCommit(m.commitRequest(9, orders, 5, 6), nil, nil)
		wantEqual(t, "the assignment", string(c.describeGroup(6).Members[0].MemberAssignment), "all")
		c.wantDeleteGroup(kerr.NonEmptyGroup)
		wantCode(t, c.deleteOffset(orders).ErrorCode, kerr.NonEmptyGroup)

		s.restart()
		c = s.dial()
		c.wantListed(&kmsg.ListGroupsRequest{StatesFilter: []string{"stable"}}, "app classic Stable")
		c.wantListed(&kmsg.ListGroupsRequest{TypesFilter: []string{"consumer"}})
		time.Sleep(time.Minute)
		c.wantListed(&kmsg.ListGroupsRequest{}, "app classic Empty")
		wantCode(t, c.deleteOffset(orders).Topics[0].Partitions[0].ErrorCode, nil)
		c.wantCommitted(orders, -1, 6)

		c.wantDeleteGroup(nil)
		c.wantCommitted(orders, -1, -1)
		c.wantDeleteGroup(kerr.GroupIDNotFound)
		c.wantListed(&kmsg.ListGroupsRequest{})
		wantEqual(t, "the state", c.describeGroup(5).State, "Dead")
		wantCode(t, c.describeGroup(6).ErrorCode, kerr.GroupIDNotFound)
	})
}

func TestOffsetsOfASubscribedTopicAreKept(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders, other := c.createTopic("orders", 4), c.createTopic("other", 1)
		s.groupConsumer()
		awaitRebalance()
		wantCode(t, c.deleteOffset(orders).Topics[0].Partitions[0].ErrorCode, kerr.GroupSubscribedToTopic)
		wantCode(t, c.deleteOffset(other).Topics[0].Partitions[0].ErrorCode, nil)
	})
}
