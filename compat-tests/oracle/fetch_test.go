package oracle

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const firstSessionFetch, firstFetchByID = 7, 13

func TestFetch(t *testing.T) {
	atEachVersion(t, kmsg.Fetch, func(s *side, version int16) {
		orders, other := s.topic("orders", 3), s.topic("other", 1)
		s.produce(orders, 0, newBatch(1, 2, 3), newBatch(4), newBatch(5, 6).in(4))
		s.produce(orders, 1, newBatch(1), newBatch(2))
		for _, offset := range []int64{0, 1, 3, 5, 6, 7, -1, -2} {
			ask(s, version, fetchOf(orders.at(0, offset)))
		}
		ask(s, version, fetchOf())
		ask(s, version, fetchOf(kmsg.FetchRequestTopic{Topic: orders.name, TopicID: orders.id}))
		ask(s, version, fetchOf(orders.at(0, 0), other.at(0, 0), orders.at(1, 1), orders.at(2, 0), orders.at(0, 4)))
		ask(s, version, fetchOf(orders.at(3, 0), orders.at(-1, 0), s.missing().at(0, 0), orders.at(1, 0)))
		ask(s, version, fetchOf(topic{name: "a/b"}.at(0, 0)))
		within := func(all, each int32) {
			req := fetchOf(orders.at(2, 0), orders.at(0, 0), orders.at(1, 0))
			req.MaxBytes = all
			for _, t := range req.Topics {
				t.Partitions[0].PartitionMaxBytes = each
			}
			ask(s, version, req)
		}
		for _, limits := range [][2]int32{{1, 1}, {0, 0}, {1000, 1}, {1, 1000}, {103, 1000}, {178, 1000}, {1000, 178}} {
			within(limits[0], limits[1])
		}
		s.differs("whole-batches", func() { within(250, 175) })
		for _, epoch := range []int32{0, 1, -2} {
			req := fetchOf(orders.at(0, 4))
			req.Topics[0].Partitions[0].CurrentLeaderEpoch = epoch
			ask(s, version, req)
		}
		committed := fetchOf(orders.at(0, 4), orders.at(2, 0), orders.at(1, 9))
		committed.IsolationLevel = 1
		ask(s, version, committed)

		waiting := fetchOf(other.at(0, 0))
		waiting.MinBytes, waiting.MaxWaitMillis = 1, 20
		ask(s, version, waiting)
		waiting.MaxWaitMillis = timeoutMs
		finish := beginAbout(s, version, waiting, func(r *kmsg.FetchResponse) {
			// Kafka reads these two before the records, so they lag if the produce lands in between.
			if p := &r.Topics[0].Partitions[0]; s.isKafka {
				p.HighWatermark, p.LastStableOffset = max(p.HighWatermark, 1), max(p.LastStableOffset, 1)
			}
		})
		s.produce(other, 0, newBatch(1))
		finish()

		s.deleteTopic(orders)
		ask(s, version, fetchOf(orders.at(0, 0)))
		s.topic("orders", 1)
		ask(s, version, fetchOf(orders.at(0, 0), orders.at(1, 0)))
	})
}

// A session follows a broker's, as a client does.
type session struct {
	*side
	version   int16
	id, epoch int32
}

func (s *session) request(parts ...kmsg.FetchRequestTopic) *kmsg.FetchRequest {
	req := fetchOf(parts...)
	req.SessionID, req.SessionEpoch = s.id, s.epoch
	return req
}

func (s *session) send(req *kmsg.FetchRequest) {
	if r := ask(s.side, s.version, req); r.ErrorCode == 0 && r.SessionID != 0 {
		s.id, s.epoch = r.SessionID, req.SessionEpoch+1
	}
}

func (s *session) fetch(parts ...kmsg.FetchRequestTopic) { s.send(s.request(parts...)) }

func (s *session) forget(t topic, partitions ...int32) {
	req := s.request()
	req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: t.name, TopicID: t.id, Partitions: partitions}}
	s.send(req)
}

func TestFetchSessions(t *testing.T) {
	atEachVersion(t, kmsg.Fetch, func(on *side, version int16) {
		orders, other := on.topic("orders", 3), on.topic("other", 1)
		s := &session{side: on, version: version}
		if s.fetch(orders.at(0, 0), orders.at(1, 0)); version < firstSessionFetch {
			return
		}
		s.fetch()
		s.produce(orders, 1, newBatch(1), newBatch(2))
		s.fetch()
		s.fetch() // the offset has not moved
		s.fetch(orders.at(1, 2))
		s.fetch(orders.at(2, 0), other.at(0, 0), orders.at(5, 0))
		s.fetch(orders.at(0, 9))
		s.fetch(orders.at(0, 0))
		s.forget(orders, 5, 2, 77)
		s.produce(orders, 2, newBatch(1))
		ask(on, 2, orders.deletion(1, 1))
		s.fetch()

		// Two partitions take turns in a response that has room for one.
		s.produce(orders, 0, newBatch(1))
		s.produce(other, 0, newBatch(1))
		s.fetch(orders.at(0, 0), other.at(0, 0))
		for range 3 {
			small := s.request()
			small.MaxBytes = 1
			s.send(small)
		}
		for _, wrong := range [][2]int32{{s.id, s.epoch + 1}, {s.id, s.epoch - 1}, {s.id + 1, s.epoch}, {0, 5}, {s.id, -2}} {
			req := fetchOf()
			req.SessionID, req.SessionEpoch = wrong[0], wrong[1]
			ask(on, version, req)
		}
		s.deleteTopic(other)
		s.fetch(orders.at(0, 1))
		s.forget(other, 0)
		s.forget(orders, 0, 1)
		s.fetch()

		s.id, s.epoch = 0, 0
		s.fetch(orders.at(0, 1))
		first := s.request()
		s.epoch = 0
		s.fetch(orders.at(0, 1))
		ask(on, version, first)
		closing := s.request(orders.at(0, 0))
		closing.SessionEpoch = -1
		ask(on, version, closing)
		s.fetch()

		s.id, s.epoch = 0, 0
		s.fetch(orders.at(0, 1))
		s.hangUp()
		s.differs("sessions", func() { s.fetch() })
		s.id, s.epoch = 0, 0
		s.fetch(orders.at(0, 1))
		s.version = firstFetchByID - min(version/firstFetchByID, 1)
		s.fetch()
	})
}
