package kafka

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/batch"
)

var offsetsTopic = testTopic{name: "__consumer_offsets"}

// lagMonitor reads __consumer_offsets.
type lagMonitor struct {
	*client
	position int64
}

// want checks the records of the next Fetch, which waits for up to a minute.
func (m *lagMonitor) want(want ...string) {
	m.t.Helper()
	req := offsetsTopic.fetchRequest(m.position)
	req.MaxWaitMillis = 60_000
	result := m.fetch(req)[0]
	wantCode(m.t, result.ErrorCode, nil)
	batches, err := batch.Whole(result.RecordBatches)
	m.check(err)
	var got []string
	for _, b := range batches {
		for record, err := range b.Records() {
			m.check(err)
			got, m.position = append(got, m.describe(record)), record.Offset+1
		}
	}
	wantEqual(m.t, "the records", slices.Sorted(slices.Values(got)), want)
}

func (m *lagMonitor) check(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *lagMonitor) describe(record batch.Record) string {
	if record.Key[1] == 2 {
		var key kmsg.GroupMetadataKey
		var value kmsg.GroupMetadataValue
		if m.check(key.ReadFrom(record.Key)); record.Value == nil {
			return key.Group + " is gone"
		}
		m.check(value.ReadFrom(record.Value))
		text := key.Group + " has"
		for _, member := range value.Members {
			text += fmt.Sprintf(" %s with %s", member.ClientID, member.Assignment)
		}
		return text
	}
	var key kmsg.OffsetCommitKey
	var value kmsg.OffsetCommitValue
	m.check(key.ReadFrom(record.Key))
	text := fmt.Sprintf("%s %s/%d", key.Group, key.Topic, key.Partition)
	if record.Value == nil {
		return text + " is gone"
	}
	m.check(value.ReadFrom(record.Value))
	return fmt.Sprintf("%s at %d", text, value.Offset)
}

func TestTheOffsetsTopicHasCurrentOffsetsAndThenLaterChanges(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders, other := c.createTopic("orders", 2), c.createTopic("other", 1)
		c.wantCommit(c.outsider().commitRequest(8, orders, 1, 2), nil, nil)
		c.wantCommit(c.outsider().commitRequest(8, orders, 3), nil)
		monitor := &lagMonitor{client: s.dial()}
		monitor.want("app orders/0 at 3", "app orders/1 at 2")
		monitor.want()

		committer, began := s.dial(), time.Now()
		commit := committer.encode(committer.outsider().commitRequest(8, other, 7))
		time.AfterFunc(10*time.Second, func() { committer.write(commit) })
		monitor.want("app other/0 at 7")
		wantEqual(t, "a waiting reader is told within a second", time.Since(began) < 11*time.Second, true)

		ask[kmsg.Response](c, other.deleteRequest())
		monitor.want("app other/0 is gone")
		c.soleMember(nil)
		monitor.want("app has test with all")
		monitor.want("app has") // its session ends
		ask[kmsg.Response](c, &kmsg.DeleteGroupsRequest{Groups: []string{"app"}})
		monitor.want("app is gone", "app orders/0 is gone", "app orders/1 is gone")
	})
}

func TestAReaderOfOffsetsMissesNothingAcrossACrash(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders, other := c.createTopic("orders", 2), c.createTopic("other", 1)
		c.wantCommit(c.outsider().commitRequest(8, orders, 1, 2), nil, nil)
		c.wantCommit(c.outsider().commitRequest(8, other, 1), nil)
		monitor := &lagMonitor{client: s.dial()}
		monitor.want("app orders/0 at 1", "app orders/1 at 2", "app other/0 at 1")

		c.wantCommit(c.outsider().commitRequest(8, orders, 5), nil)
		ask[kmsg.Response](c, other.deleteRequest())
		s.crash()
		monitor.client = s.dial()
		wantEqual(t, "the end", monitor.listOffset(offsetsTopic.listRequest(7, -1)).Offset, monitor.position+2)
		monitor.want("app orders/0 at 5", "app other/0 is gone")
	})
}

func TestAReaderOfOffsetsIsToldOfAnOutageAndMissesNothing(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		c.wantCommit(c.outsider().commitRequest(8, c.createTopic("orders", 1), 1), nil)
		resume := s.stallStore(storetest.Put)
		wantCode(t, c.fetch(offsetsTopic.fetchRequest(0))[0].ErrorCode, kerr.KafkaStorageError)
		time.Sleep(time.Minute)
		resume()
		time.Sleep(time.Second) // the append that was given up takes effect
		(&lagMonitor{client: c}).want("app orders/0 at 1")
	})
}

func TestCommitsReachTheOffsetsTopicOnlyForThoseWhoMayReadIt(t *testing.T) {
	whenSecured(t, setup{}, func(t *testing.T, s *testServer, root *client) {
		orders := root.createTopic("orders", 1)
		root.wantCommit(root.outsider().commitRequest(8, orders, 1), nil)
		(&lagMonitor{client: s.newUser("monitor", right{auth.Read, auth.Topic(offsetsTopic.name)})}).want("app orders/0 at 1")

		root.wantCommit(root.outsider().commitRequest(8, orders, 2), nil)
		time.Sleep(time.Minute)
		viewer := s.newUser("viewer", right{auth.Describe, auth.Topic(offsetsTopic.name)})
		wantCode(t, viewer.fetch(offsetsTopic.fetchRequest(0))[0].ErrorCode, kerr.TopicAuthorizationFailed)
		wantEqual(t, "the end while nobody reads", viewer.listOffset(offsetsTopic.listRequest(7, -1)).Offset, 1)
	})
}

func TestTheOffsetsTopicHasEachOfManyOffsetsOnce(t *testing.T) {
	const count = 4500
	inBubble(t, setup{}, func(t *testing.T, _ *testServer, c *client) {
		ask[kmsg.Response](c, c.outsider().commitRequest(8, c.createTopic("wide", count), make([]int64, count)...))
		for range 2 {
			wantEqual(t, "the end", c.listOffset(offsetsTopic.listRequest(7, -1)).Offset, count)
		}
	})
}
