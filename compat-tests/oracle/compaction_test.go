package oracle

import (
	"fmt"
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
		s.produce(table, 0, newBatch(5000)) // so much later that Kafka starts a segment
		ask(s, 1, editing(ofTopic, table.name, "cleanup.policy=compact"))

		want := 1
		for _, stays := range latest {
			if stays {
				want++
			}
		}
		type kept struct {
			Record storedRecord
			Offset int64
			Codec  int16
		}
		var records []kept
		s.await(fmt.Sprint(want, " records"), func() bool {
			records = nil
			for offset := int64(0); offset <= 60; {
				for _, b := range decodeBatches(s, peek(s, 12, fetchOf(table.at(0, offset))).Topics[0].Partitions[0].RecordBatches) {
					for _, r := range b.Records {
						records = append(records, kept{r, r.Offset, b.Attributes & codecBits})
					}
					offset = b.Offset + int64(b.LastOffsetDelta) + 1
				}
			}
			return len(records) <= want
		})
		note(s, "kept", records)
		ask(s, 7, table.offsetsAt(0, -1))
		ask(s, 7, table.offsetsAt(0, -2))
	})
}
