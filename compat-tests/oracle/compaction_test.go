package oracle

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
)

// Each broker compacts when it likes, so this compares only where both come to rest.
func TestCompaction(t *testing.T) {
	withEachSeed(t, func(s *side, random *rand.Rand) {
		tombstoneMs := pick(random, "0", "3600000")
		table := s.topic("table", 1, "delete.retention.ms="+tombstoneMs, "min.cleanable.dirty.ratio=0", "segment.ms=1000")
		latest := map[string]bool{} // whether a key's last record is to stay
		for range 20 {
			b := newBatch(1, 2, 3).in(random.IntN(len(codecs)))
			for i := range b.records {
				r := &b.records[i]
				r.Key, r.Value = pick(random, nil, fmt.Append(nil, random.IntN(12)), fmt.Append(nil, random.IntN(12))), pick(random, nil, []byte{}, r.Value)
				if r.Key != nil {
					latest[string(r.Key)] = r.Value != nil || tombstoneMs != "0"
				}
			}
			s.produce(table, 0, b)
		}
		// A record that is so much later makes Kafka start a segment, and clean the others.
		s.produce(table, 0, newBatch(5000))
		ask(s, 1, editing(ofTopic, table.name, "cleanup.policy=compact"))
		s.awaitCompaction(table, len(latest)+1)

		// Tombstones go in the second pass.
		maps.DeleteFunc(latest, func(_ string, stays bool) bool { return !stays })
		s.produce(table, 0, newBatch(10_000).with(func(d *draft) { d.records[0].Key = []byte("last") }))
		note(s, "kept", s.awaitCompaction(table, len(latest)+2))
		ask(s, 7, table.offsetsAt(0, -1))
		ask(s, 7, table.offsetsAt(0, -2))
	})
}

type keptRecord struct {
	Record storedRecord
	Offset int64
	Codec  int16
}

func (s *side) awaitCompaction(t topic, most int) (records []keptRecord) {
	s.await(fmt.Sprint(most, " records"), func() bool {
		records = nil
		for offset, end := int64(0), int64(1); offset < end; {
			fetched := peek(s, 12, fetchOf(t.at(0, offset))).Topics[0].Partitions[0]
			for _, b := range decodeBatches(s, fetched.RecordBatches) {
				for _, r := range b.Records {
					records = append(records, keptRecord{r, r.Offset, b.Attributes & codecBits})
				}
				offset, end = b.Offset+int64(b.LastOffsetDelta)+1, fetched.HighWatermark
			}
		}
		return len(records) <= most
	})
	return records
}
