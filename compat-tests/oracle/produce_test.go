package oracle

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const firstProduce, firstZstdProduce = 3, 7

func TestProduce(t *testing.T) {
	atEachVersion(t, kmsg.Produce, func(s *side, version int16) {
		orders, plain := s.topic("orders", 2), newBatch(1, 2).encode()
		if ask(s, version, orders.production(0, plain)); version < firstProduce {
			return
		}
		for codec := range codecs {
			ask(s, version, orders.production(1, newBatch(5, 3, 9).in(codec).encode()))
		}
		for _, partition := range []int32{-1, 2} {
			ask(s, version, orders.production(partition, plain))
		}
		for _, t := range []topic{s.missing(), {}, {name: "a/b"}} {
			ask(s, version, t.production(0, plain))
		}
		for _, acks := range []int16{1, 2, -2} {
			req := orders.production(0, plain)
			req.Acks = acks
			ask(s, version, req)
		}
		mixed := orders.production(0, plain)
		mixed.Topics = slices.Concat(mixed.Topics, s.missing().production(0, plain).Topics, orders.production(1, plain[:30]).Topics)
		ask(s, version, mixed)
		ask(s, version, &kmsg.ProduceRequest{Acks: -1})
		ask(s, version, &kmsg.ProduceRequest{Acks: -1, Topics: []kmsg.ProduceRequestTopic{{Topic: orders.name, TopicID: orders.id}}})

		silent := orders.production(0, plain)
		silent.Acks = 0
		s.tell(version, silent)
		ask(s, 12, fetchOf(orders.at(0, 0), orders.at(1, 0)))
		silent.Topics[0].Partitions[0].Partition = 7
		ask(s, version, silent)

		s.deleteTopic(orders)
		ask(s, version, orders.production(0, plain))
		s.topic("orders", 1)
		ask(s, version, orders.production(0, plain))
	})
}

func TestProduceToTheInternalTopic(t *testing.T) {
	scenario(t, func(s *side) { s.produce(topic{name: "__consumer_offsets"}, 0, newBatch(1)) })
}

func TestDamagedBatches(t *testing.T) {
	scenario(t, func(s *side) {
		orders := s.topic("orders", 1)
		whole := newBatch(1, 2).encode()
		flipped := slices.Clone(whole)
		flipped[len(flipped)-3] ^= 1
		for _, records := range [][]byte{{}, whole[:5], whole[:12], whole[:20], whole[:len(whole)-1], flipped, slices.Concat(whole, whole)} {
			ask(s, 12, orders.production(0, records))
		}
		for codec := range 2 {
			for _, damage := range []func(*draft){
				func(d *draft) { d.Magic = 3 },
				func(d *draft) { d.FirstOffset = 5 },
				func(d *draft) { d.PartitionLeaderEpoch = 77 },
				func(d *draft) { d.LastOffsetDelta = 5 },
				func(d *draft) { d.NumRecords, d.LastOffsetDelta = 3, 2 },
				func(d *draft) { d.NumRecords, d.LastOffsetDelta = 1, 0 },
				func(d *draft) { d.NumRecords, d.LastOffsetDelta, d.records = 0, -1, nil },
				func(d *draft) { d.MaxTimestamp = -1 },
				func(d *draft) { d.MaxTimestamp += 100 },
				func(d *draft) { d.FirstTimestamp, d.MaxTimestamp, d.records[1].TimestampDelta64 = -1, -1, 0 },
				func(d *draft) { d.Attributes |= 8 },
				func(d *draft) { d.Attributes |= 32 },
				func(d *draft) { d.from(5, 0, -1) },
				func(d *draft) { d.records[0].Key, d.records[1].Value = nil, nil },
				func(d *draft) { d.records[0].Key, d.records[1].Value = []byte{}, []byte{} },
				func(d *draft) {
					d.records[0].Headers = []kmsg.Header{{Key: "a"}, {Key: "a", Value: []byte{}}, {Value: []byte("b")}}
				},
			} {
				s.produce(orders, 0, newBatch(1, 2).in(codec).with(damage))
			}
		}
		ask(s, 12, fetchOf(orders.at(0, 0)))

		s.differs("strict-batches", func() { s.produce(orders, 0, newBatch(1, 2).with(func(d *draft) { d.records[1].OffsetDelta = 7 })) })
		s.differs("strict-batches", func() { ask(s, 12, orders.production(0, append(whole, 0))) })
		s.differs("strict-batches", func() { s.produce(orders, 0, newBatch(1).in(5)) })
	})
}

func TestTopicConfigsActOnProduce(t *testing.T) {
	hour := time.Hour.Milliseconds()
	for name, configs := range map[string][]string{
		"default":      nil,
		"small":        {"max.message.bytes=90"},
		"compact":      {"cleanup.policy=compact"},
		"append time":  {"message.timestamp.type=LogAppendTime", "message.timestamp.before.max.ms=0"},
		"bounded":      {"message.timestamp.before.max.ms=3600000", "message.timestamp.after.max.ms=0"},
		"unbounded":    {"message.timestamp.after.max.ms=9223372036854775807"},
		"uncompressed": {"compression.type=uncompressed", "max.message.bytes=1000"},
		"gzip":         {"compression.type=gzip", "compression.gzip.level=9"},
		"snappy":       {"compression.type=snappy"},
		"lz4":          {"compression.type=lz4", "message.timestamp.type=LogAppendTime"},
		"zstd":         {"compression.type=zstd"},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(s *side) {
				orders := s.topic("orders", 1, configs...)
				for codec := range codecs {
					if name != "small" || codec == 0 {
						s.produce(orders, 0, newBatch(1).in(codec), newBatch(4, 2, 3).in(codec))
					}
				}
				id := s.newProducer()
				s.produce(orders, 0,
					newBatch(1).with(func(d *draft) { d.records[0].Key = nil }),
					newBatch(1).with(func(d *draft) { d.FirstTimestamp, d.MaxTimestamp = -1, -1 }),
					newBatch(1).in(1).with(func(d *draft) { d.records[0].Value = make([]byte, 2000) }),
					newBatch(0, -2*hour), newBatch(hour/2), newBatch(2*hour, 0, 3*hour),
					newBatch(6).from(id, 0, 0), newBatch(6).from(id, 0, 0))
				ask(s, firstZstdProduce-1, orders.production(0, newBatch(1).encode()))
				ask(s, 12, fetchOf(orders.at(0, 0)))
				ask(s, 9, fetchOf(orders.at(0, 0)))
				ask(s, 7, orders.offsetsAt(0, epoch+3))
			})
		})
	}
}

func (s *side) newProducer() int64 { return ask(s, 4, kmsg.NewPtrInitProducerIDRequest()).ProducerID }

func TestInitProducerID(t *testing.T) {
	atEachVersion(t, kmsg.InitProducerID, func(s *side, version int16) {
		id := ask(s, version, kmsg.NewPtrInitProducerIDRequest()).ProducerID
		for _, had := range [][2]int64{{id, 0}, {id, -1}, {-1, 0}} {
			ask(s, version, &kmsg.InitProducerIDRequest{ProducerID: had[0], ProducerEpoch: int16(had[1])})
		}
		ask(s, version, &kmsg.InitProducerIDRequest{TransactionalID: new(""), ProducerID: -1, ProducerEpoch: -1})
	})
}

func TestIdempotentProducers(t *testing.T) {
	scenario(t, func(s *side) {
		orders, id, other := s.topic("orders", 2), s.newProducer(), s.newProducer()
		for _, send := range [][2]int32{{0, 0}, {0, 0}, {0, 1}, {0, 4}, {0, 2}, {0, 4}, {0, 6}, {0, 8}, {0, 10}, {0, 2}, {0, 0}, {1, 12}, {1, 0}, {0, 12}, {1, 0}, {5, 0}} {
			s.produce(orders, 0, newBatch(1, 2).from(id, int16(send[0]), send[1]))
		}
		s.produce(orders, 0, newBatch(1, 2, 3).from(other, 3, math.MaxInt32-1), newBatch(1).from(other, 3, 0), newBatch(1).from(other, 3, 1))
		ask(s, 12, fetchOf(orders.at(0, 0)))
		s.produce(orders, 1, newBatch(1).from(id, 0, 7))
	})
}
