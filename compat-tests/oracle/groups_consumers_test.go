package oracle

import (
	"regexp"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type heartbeat = kmsg.ConsumerGroupHeartbeatRequest

func TestConsumerHeartbeatRefusals(t *testing.T) {
	atEachVersion(t, kmsg.ConsumerGroupHeartbeat, func(s *side, version int16) {
		orders := s.topic("orders", 2)
		a := s.consumer(version, s.name("g"), "a", orders)
		for range 2 { // before the group exists, and after
			for _, damage := range []func(*heartbeat){
				func(r *heartbeat) { r.Group = "" },
				func(r *heartbeat) { r.Group = " " },
				func(r *heartbeat) { r.MemberID, r.MemberEpoch = " ", 1 },
				func(r *heartbeat) { r.MemberID, r.MemberEpoch = "", -1 },
				func(r *heartbeat) { r.MemberID, r.MemberEpoch, r.InstanceID = "", -2, new("elsewhere") },
				func(r *heartbeat) { r.InstanceID = new("") },
				func(r *heartbeat) { r.RackID = new("\t") },
				func(r *heartbeat) { r.ServerAssignor = new("") },
				func(r *heartbeat) { r.ServerAssignor = new("Range") },
				func(r *heartbeat) { r.MemberEpoch, r.RebalanceTimeoutMillis = 0, -1 },
				func(r *heartbeat) { r.MemberEpoch, r.Topics = 0, nil },
				func(r *heartbeat) { r.MemberEpoch, r.Topics = 0, ownedTopics{{TopicID: orders.id}} },
				func(r *heartbeat) { r.MemberEpoch, r.SubscribedTopicNames = 0, nil },
				func(r *heartbeat) { r.MemberEpoch = -2 },
				func(r *heartbeat) { r.MemberEpoch = -3 },
				func(r *heartbeat) { r.MemberEpoch = 1 },
				func(r *heartbeat) { r.MemberEpoch = 99 },
				func(r *heartbeat) { r.MemberID, r.MemberEpoch = "chosen-stranger", 2 },
				func(r *heartbeat) { r.MemberID, r.MemberEpoch = "chosen-stranger", -1 },
				func(r *heartbeat) { r.MemberEpoch, r.InstanceID = 2, new("elsewhere") },
			} {
				a.send(but(a.everything(), damage))
			}
			s.inspect(a.group)
			a.beat()
		}
		a.send(but(a.everything(), func(r *heartbeat) { r.MemberID, r.MemberEpoch, r.Topics = "", 0, ownedTopics{} }))
	})
}

func TestConsumersRebalance(t *testing.T) {
	atEachVersion(t, kmsg.ConsumerGroupHeartbeat, func(s *side, version int16) {
		orders, other, group := s.topic("orders", 5), s.topic("other", 2), s.name("g")
		a, b := s.consumer(version, group, "a", orders).beat(), s.consumer(version, group, "b", orders, other, orders, s.missing())
		a.send(a.silence())
		a.send(but(a.silence(), func(r *heartbeat) { r.RackID = new("east") }))
		b.beat()
		a.send(a.everything()) // it is told to give some up, and does not hear
		a.send(a.silence())
		b.beat()
		s.inspect(group)
		a.beat()
		a.send(a.everything()) // it gets a new epoch, and does not hear
		a.send(a.silence())
		converge(a, b)
		s.inspect(group)

		b.topics = []string{}
		converge(b, a)
		a.generation, a.owned = 0, nil
		a.beat()
		a.send(but(a.silence(), func(r *heartbeat) { r.ServerAssignor = new("uniform") }))
		s.inspect(group)
		a.quit(-1)
		s.inspect(group)
		b.quit(-1)
		s.inspect(group)
		b.beat()
	})
}

func TestMembersVoteForAnAssignor(t *testing.T) {
	scenario(t, func(s *side) {
		for i, assignor := range []*string{nil, new("range"), new("uniform"), new("uniform"), new("range"), new("range")} {
			c := s.consumer(1, s.name("g"), string(rune('a'+i)))
			c.send(but(c.everything(), func(r *heartbeat) { r.ServerAssignor = assignor }))
			s.describeConsumers(1, c.group)
		}
	})
}

func TestRebalanceTimeouts(t *testing.T) {
	scenario(t, func(s *side) {
		orders, group := s.topic("orders", 2), s.name("g")
		slow, other := s.consumer(1, group, "a", orders).beat(), s.consumer(1, group, "b", orders).beat()
		slow.send(but(slow.everything(), func(r *heartbeat) { r.RebalanceTimeoutMillis = 50 }))
		s.await("an eviction", func() bool {
			return len(peek(s, 1, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{group}}).Groups[0].Members) == 1
		})
		other.beat()
		slow.beat()

		hasty := func(r *kmsg.JoinGroupRequest) { r.RebalanceTimeoutMillis = 300 }
		a, b := s.member(s.name("classic")), s.member(s.name("classic"))
		a.joined(ask(s, 3, but(a.joining(), hasty)))
		peek(s, 3, a.syncing())
		b.joined(ask(s, 3, but(b.joining(), hasty))) // a does not rejoin
		a.heartbeat(4)
		s.await("an eviction", func() bool { return b.state() == "Empty" }) // and b does not sync
		b.heartbeat(4)
	})
}

func TestStaticConsumers(t *testing.T) {
	atEachVersion(t, kmsg.ConsumerGroupHeartbeat, func(s *side, version int16) {
		orders, group := s.topic("orders", 4), s.name("g")
		other, first, second := s.consumer(version, group, "a", orders), s.consumer(version, group, "b", orders), s.consumer(version, group, "c", orders)
		first.instance, second.instance = new("host"), new("host")
		converge(other, first)
		second.beat()
		second.quit(-2)
		stale := first.everything()
		first.quit(-2)
		first.send(stale)
		other.beat()
		s.inspect(group)

		second.beat()
		first.send(stale)
		first.quit(-1)
		but(&second.member, func(m *member) { m.generation = 0 }).commit(9, orders, 1, 0)
		s.inspect(group)
		second.quit(-2)
		second.beat()
		but(&second.member, func(m *member) { m.id = "" }).leave(5)
		other.leave(5)
		s.inspect(group)
	})
}

func TestConsumersFollowTheirTopics(t *testing.T) {
	scenario(t, func(s *side) {
		group, later := s.name("g"), topic{name: s.name("later")}
		a, b := s.consumer(1, group, "a", later), s.consumer(1, group, "b", later)
		converge(a, b)
		later = s.topic("later", 2)
		s.inspect(group)
		converge(a, b)
		s.deleteTopic(later)
		s.inspect(group)
		s.topic("later", 3)
		converge(a, b)
		s.inspect(group)
		s.deleteTopic(later)
		b.quit(-1)
		converge(a)
		s.inspect(group)
	})
}

// awaitPartitions heartbeats unobserved until the consumers have so many between them,
// and then notes how many each has.
func awaitPartitions(total int, change func(*heartbeat), consumers ...*consumer) {
	s, counts := consumers[0].side, make([]int, len(consumers))
	s.await("its partitions", func() bool {
		sum := 0
		for i, c := range consumers {
			c.heed(peek(s, 1, but(c.everything(), change)))
			counts[i] = 0
			for _, t := range c.owned {
				counts[i] += len(t.Partitions)
			}
			sum += counts[i]
		}
		return sum == total && peek(s, 1, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{consumers[0].group}}).Groups[0].State == "Stable"
	})
	note(s, "partitions", slices.Sorted(slices.Values(counts)))
}

func TestUniformAssignor(t *testing.T) {
	scenario(t, func(s *side) {
		orders, other, group := s.topic("orders", 7), s.topic("other", 3), s.name("g")
		uniform := func(r *heartbeat) { r.ServerAssignor = nil }
		var consumers []*consumer
		for i, topics := range [][]topic{{orders, other}, {orders, other}, {orders, other}, {other}, {orders}} {
			consumers = append(consumers, s.consumer(1, group, string(rune('a'+i)), topics...))
			awaitPartitions(10, uniform, consumers...)
		}
	})
}

func TestConsumerPatterns(t *testing.T) {
	scenario(t, func(s *side) {
		s.topic("eu", 1)
		s.topic("eu2", 2)
		named, prefix := s.topic("us", 4), regexp.QuoteMeta(s.name(""))
		by := func(pattern string) func(*heartbeat) { return func(r *heartbeat) { r.SubscribedTopicRegex = &pattern } }
		for i, test := range []struct {
			pattern    string
			partitions int
		}{{prefix + "eu", 1}, {prefix + "(?i)EU.*", 3}, {prefix + "e|" + prefix + "eu2", 2}, {`\Q` + s.name("eu"), 1}, {prefix + ".*", 7}} {
			awaitPartitions(test.partitions, by(test.pattern), s.consumer(1, s.name(string(rune('g'+i))), "a"))
		}
		awaitPartitions(1, by("__consumer_offsets"), s.consumer(1, s.name("internal"), "a"))
		c := s.consumer(1, s.name("both"), "a", named)
		for _, pattern := range []string{"(", "a)(b", "(?=a)", `(a)\1`, "a{1001}"} {
			c.send(but(c.everything(), by(pattern)))
		}
		s.inspect(c.group)
		awaitPartitions(5, by(prefix+"(eu|us)"), c)
		s.deleteOffsets(c.group, []int32{0}, named, topic{name: s.name("eu")}, topic{name: s.name("eu2")})
		awaitPartitions(4, by(""), c)

		s.differs("prompt-assignment", func() {
			c := s.consumer(1, s.name("prompt"), "a")
			c.send(but(c.everything(), by(prefix+"eu")))
		})
	})
}

// rejoin is a whole round of a cooperative classic member in a consumer group.
func (m *member) rejoin(t topic, owned []int32) (assigned []int32) {
	offer := subscription(t)
	offer.OwnedPartitions = []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: t.name, Partitions: owned}}
	m.metadata = offer.AppendTo(nil)
	m.heartbeat(4)
	m.join(9)
	for _, t := range m.sync(5).Topics {
		assigned = t.Partitions
	}
	m.heartbeat(4)
	return assigned
}

func TestLiveMigration(t *testing.T) {
	scenario(t, func(s *side) {
		orders, group := s.topic("orders", 6), s.name("g")
		old, owned := s.member(group, orders), []int32{0, 1, 2, 3, 4, 5}
		old.instance = new("old")
		old.lead(orders, owned...).commit(9, orders, 5, 0)
		fresh := s.consumer(1, group, "a", orders)
		fresh.send(but(fresh.everything(), func(r *heartbeat) { r.MemberEpoch = 1 }))
		fresh.quit(-1)
		fresh.beat()
		s.inspect(group)
		old.sync(5)
		for range 2 {
			owned = old.rejoin(orders, owned)
			fresh.beat()
			s.inspect(group)
		}
		for _, m := range append(old.impostors(), old, &fresh.member) {
			m.heartbeat(4)
			m.sync(3)
			m.sync(5)
			m.commit(8, orders, 6, 0)
			m.fetchOffsets(9)
		}
		for _, version := range versionsOf(s, kmsg.JoinGroup) {
			late := s.member(group, s.missing())
			ask(s, version, but(late.joining(), func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" }))
			ask(s, version, but(late.joining(), func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = "other" }))
			ask(s, version, but(late.joining(), func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1 }))
			late.join(version)
			late.sync(min(version, 5))
			late.leave(min(version, 5))
		}
		fresh.beat()
		old.rejoin(orders, owned)

		fresh.quit(-1)
		s.inspect(group)
		old.heartbeat(4)
		old.lead(orders, 0)
		s.inspect(group)
	})
}

func TestMigrationOfAStaticMember(t *testing.T) {
	scenario(t, func(s *side) {
		orders, group := s.topic("orders", 2), s.name("g")
		old, fresh := s.member(group, orders), s.consumer(1, group, "a", orders)
		old.instance, fresh.instance = new("host"), new("host")
		old.lead(orders, 0, 1)
		fresh.beat()
		old.heartbeat(4)
		s.inspect(group)
		fresh.quit(-2)
		old.id = ""
		old.join(9)
		old.sync(5)
		old.heartbeat(4)
		s.inspect(group)
	})
}

func TestMigrationOfEachKindOfGroup(t *testing.T) {
	scenario(t, func(s *side) {
		orders := s.topic("orders", 2)
		ids := groupOfEachKind(s, orders)
		custom := s.member(s.name("custom"), orders)
		custom.join(9)
		assignment := kmsg.ConsumerMemberAssignment{UserData: []byte("its own")}
		custom.sync(5, kmsg.SyncGroupRequestGroupAssignment{MemberID: custom.id, MemberAssignment: assignment.AppendTo(nil)})
		for _, id := range append(ids, custom.group) {
			s.consumer(1, id, "fresh", orders).beat()
			s.inspect(id)
		}

		a, b := s.member(s.name("preparing"), orders).lead(orders, 0, 1), s.member(s.name("preparing"), s.missing())
		finish := b.startRebalance(9)
		s.consumer(1, a.group, "fresh", orders).beat()
		finish()
		s.inspect(a.group)

		gone := s.consumer(1, s.name("back"), "a", orders).beat()
		gone.commit(9, orders, 5, 0)
		gone.quit(-1)
		s.member(gone.group, orders).lead(orders, 0)
		s.inspect(gone.group)
	})
}

func TestGroupConfigsTimeConsumers(t *testing.T) {
	scenario(t, func(s *side) {
		group, orders := s.name("group"), s.topic("orders", 1)
		req := &kmsg.ConsumerGroupHeartbeatRequest{
			Group: group, MemberID: "chosen-a", RebalanceTimeoutMillis: timeoutMs,
			SubscribedTopicNames: []string{orders.name}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
		}
		for _, edit := range []string{"consumer.heartbeat.interval.ms=7000", "consumer.heartbeat.interval.ms=9000", "consumer.heartbeat.interval.ms"} {
			ask(s, 1, editing(ofGroup, group, edit))
			req.MemberEpoch = ask(s, 1, req).MemberEpoch
		}
	})
}
