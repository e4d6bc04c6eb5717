package oracle

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A sequence draws requests about one group, at any version.
type sequence struct {
	*side
	random *rand.Rand
	group  string
	topics []topic
}

func newSequence(s *side, random *rand.Rand) *sequence {
	return &sequence{s, random, s.name("g"), []topic{s.topic("orders", 5), s.topic("other", 3), s.missing()}}
}

func (q *sequence) version(key kmsg.Key) int16 { return pick(q.random, versionsOf(q, key)...) }

func (q *sequence) someTopics() []topic {
	return slices.DeleteFunc(slices.Clone(q.topics), func(topic) bool { return q.random.IntN(3) == 0 })
}

// probe sends a request that moves no partition, from m or from someone like it.
func (q *sequence) probe(m *member) {
	if q.random.IntN(3) == 0 {
		m = pick(q.random, m.impostors()...)
	}
	t, partition := pick(q.random, q.topics...), q.random.Int32N(6)
	pick(q.random,
		func() { m.heartbeat(q.version(kmsg.Heartbeat)) },
		func() { m.commit(q.version(kmsg.OffsetCommit), t, q.random.Int64N(99), partition) },
		func() { m.commit(9, t, q.random.Int64N(99), partition) },
		func() { m.fetchOffsets(9) },
		func() { ask(q.side, q.version(kmsg.OffsetFetch), offsetsOf(m.group, []int32{0, partition}, t)) },
		func() { q.deleteOffsets(m.group, []int32{partition}, t) },
		func() { q.deleteGroups(q.version(kmsg.DeleteGroups), m.group) },
		func() { q.describeGroups(q.version(kmsg.DescribeGroups), m.group) },
		func() { q.describeConsumers(q.version(kmsg.ConsumerGroupDescribe), m.group) },
		func() { q.listGroups(q.version(kmsg.ListGroups), nil, nil) },
		func() {
			ask(q.side, q.version(kmsg.FindCoordinator), &kmsg.FindCoordinatorRequest{CoordinatorKey: m.group, CoordinatorKeys: []string{m.group}})
		},
	)()
}

// TestRandomClassicGroup keeps to two members, so that a broker has no choice of leader.
func TestRandomClassicGroup(t *testing.T) {
	withEachSeed(t, func(s *side, random *rand.Rand) {
		q, last := newSequence(s, random), s.member(s.name("g"))
		var members []*member // the leader first
		for step := range 120 {
			switch choice := random.IntN(10); {
			case choice == 0 && len(members) < 2:
				m, version := s.member(q.group, q.topics[0]), q.version(kmsg.JoinGroup)
				if m.metadata = append(m.metadata, byte(step)); version >= 5 && random.IntN(2) == 0 {
					m.instance = new(fmt.Sprint("host", step))
				}
				if members = append(members, m); len(members) == 1 {
					m.join(version)
					continue
				}
				finish := m.startRebalance(version)
				q.probe(members[0])
				members[0].join(9)
				finish()
			case len(members) == 0:
				q.probe(last)
			case choice == 1:
				i := random.IntN(len(members))
				last = members[i]
				members = slices.Delete(members, i, i+1)
				last.leave(q.version(kmsg.LeaveGroup))
				for _, m := range members {
					q.probe(m)
					m.join(9)
				}
			case choice <= 3:
				for _, m := range members {
					m.sync(q.version(kmsg.SyncGroup), pick(random, members...).gets(q.topics[0], random.Int32N(5)))
				}
			default:
				q.probe(pick(random, append([]*member{last}, members...)...))
			}
		}
		s.inspect(q.group)
	})
}

func TestRandomConsumerGroup(t *testing.T) {
	withEachSeed(t, func(s *side, random *rand.Rand) {
		q := newSequence(s, random)
		var consumers []*consumer
		for _, name := range []string{"a", "b", "c", "d"} {
			consumers = append(consumers, s.consumer(q.version(kmsg.ConsumerGroupHeartbeat), q.group, name, q.someTopics()...))
		}
		consumers[2].instance, consumers[3].instance = new("host"), new("host")
		// A classic member comes and goes while a keeps the group from turning classic.
		old, owned := s.member(q.group), []int32(nil)
		old.id = "chosen-old"
		for step := range 200 {
			c, mixed := pick(random, consumers...), step >= 120
			switch choice := random.IntN(20); {
			case step == 120:
				converge(consumers[0])
			case choice < 6:
				c.beat()
			case choice == 6:
				c.send(pick(random, c.everything(), c.silence())) // and the answer is lost
			case choice == 7:
				c.topics = namesOf(q.someTopics()...)
			case choice == 8 && (!mixed || c != consumers[0]):
				c.quit(pick[int32](random, -1, -2))
			case choice == 9:
				c.generation, c.owned = pick(random, 0, max(c.generation-1, 0), c.generation+1), nil
			case choice == 10 && step%8 == 0:
				s.deleteTopic(q.topics[1])
				q.topics[1] = s.topic("other", 1+random.Int32N(4))
			case choice <= 12 && mixed:
				owned = old.rejoin(q.topics[0], owned)
			case choice == 13 && mixed:
				old.leave(q.version(kmsg.LeaveGroup))
				owned = nil
			default:
				q.probe(pick(random, &c.member, &c.member, old))
			}
		}
		s.inspect(q.group)
	})
}
