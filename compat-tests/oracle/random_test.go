package oracle

import (
	"math/rand/v2"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A walk is a random sequence of requests on a few topics, which come and go.
type walk struct {
	*side
	*rand.Rand
	topics    []topic // and those that have had their names
	producer  int64
	sequences map[[16]byte]int32
	session   session
}

func TestRandomRequestsOnTopics(t *testing.T) {
	withEachSeed(t, func(s *side, random *rand.Rand) {
		w := &walk{side: s, Rand: random, topics: []topic{s.topic("a", 2), s.topic("b", 1)}, producer: s.newProducer(), sequences: map[[16]byte]int32{}}
		w.session = session{side: s, version: w.version(kmsg.Fetch)}
		for range 250 {
			t := pick(random, w.topics...)
			pick(random, w.write, w.write, w.write, w.write, w.read, w.read, w.follow, w.follow, w.lookUp, w.lookUp, w.change)(t, pick[int32](random, 0, 0, 0, 1, 2))
		}
	})
}

func (w *walk) version(key kmsg.Key) int16 { return pick(w.Rand, versionsOf(w, key)...) }

func (w *walk) write(t topic, partition int32) {
	times := make([]int64, 1+w.IntN(4))
	for i := range times {
		times[i] = w.Int64N(50)
	}
	b := newBatch(times...).in(w.IntN(len(codecs)))
	version := max(w.version(kmsg.Produce), firstProduce)
	if partition == 0 && w.IntN(2) == 0 {
		// An empty partition would show a difference, unless the sequence is 0.
		end := peek(w.side, 7, t.offsetsAt(0, -1)).Topics[0].Partitions[0].Offset
		b.from(w.producer, 0, max(w.sequences[t.id]+pick[int32](w.Rand, 0, 0, 0, -b.NumRecords, 1), 0)*int32(min(max(end, 0), 1)))
	}
	if ask(w.side, version, t.production(partition, b.encode())).Topics[0].Partitions[0].ErrorCode == 0 && b.ProducerID >= 0 {
		w.sequences[t.id] = b.FirstSequence + b.NumRecords
	}
}

func (w *walk) read(t topic, partition int32) {
	req := fetchOf(t.at(partition, w.Int64N(20)), pick(w.Rand, w.topics...).at(0, w.Int64N(20)))
	req.MaxBytes, req.IsolationLevel = pick[int32](w.Rand, 1, 1<<20), int8(w.IntN(2))
	ask(w.side, w.version(kmsg.Fetch), req)
}

func (w *walk) follow(t topic, partition int32) {
	switch w.IntN(4) {
	case 0:
		w.session.forget(t, partition)
	case 1:
		w.session.fetch()
	default:
		w.session.fetch(t.at(partition, max(peek(w.side, 7, t.offsetsAt(partition, -1)).Topics[0].Partitions[0].Offset-w.Int64N(2), 0)))
	}
}

func (w *walk) lookUp(t topic, partition int32) {
	switch w.IntN(4) {
	case 0:
		ask(w.side, max(w.version(kmsg.Metadata), 4), &kmsg.MetadataRequest{Topics: named(t.name)})
	case 1:
		ask(w.side, w.version(kmsg.DeleteRecords), t.deletion(partition, w.Int64N(10)))
	default:
		ask(w.side, w.version(kmsg.ListOffsets), t.offsetsAt(partition, pick(w.Rand, -1, -2, epoch+w.Int64N(55))))
	}
}

func (w *walk) change(t topic, partition int32) {
	switch w.IntN(5) {
	case 0:
		w.deleteTopic(t)
		made := ask(w.side, 7, creation(newTopic(t.name, 1+partition, ownDefaults...))).Topics[0]
		w.topics = append(w.topics, topic{t.name, made.TopicID}, topic{t.name, made.TopicID})
	case 1:
		ask(w.side, w.version(kmsg.CreatePartitions), growth(t.name, 1+partition))
	default:
		ask(w.side, w.version(kmsg.IncrementalAlterConfigs), editing(ofTopic, t.name, pick(w.Rand,
			"compression.type=zstd", "compression.type=uncompressed", "compression.type", "message.timestamp.before.max.ms=1", "message.timestamp.before.max.ms")))
	}
}
