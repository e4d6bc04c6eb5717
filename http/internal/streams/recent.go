package streams

import (
	"hash/maphash"
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

// recentRequests is how many a node remembers at least. It remembers up to twice as many.
const recentRequests = 50_000

var digestSeed = maphash.MakeSeed()

// Fingerprint tells an exactly-once request from any other, within one process.
type Fingerprint uint64

// Fingerprint is that of a request to the topic.
func (s Stream) Fingerprint(records iter.Seq[batch.Record], a core.Append) Fingerprint {
	type request struct {
		topic   topic.ID
		writer  core.Writer
		closes  bool
		records uint64
	}
	return Fingerprint(maphash.Comparable(digestSeed, request{s.ID, a.Writer, a.Close, digest(records)}))
}

// digest covers what a client puts in records. It tells null from empty, and ignores the
// order of headers with different names, which a JSON encoder may change.
func digest(records iter.Seq[batch.Record]) uint64 {
	var hash maphash.Hash
	hash.SetSeed(digestSeed)
	put := func(field []byte) {
		length := len(field)
		if field == nil {
			length = -1
		}
		maphash.WriteComparable(&hash, length)
		_, _ = hash.Write(field) // it never fails
	}
	for record := range records {
		put(record.Key)
		put(record.Value)
		maphash.WriteComparable(&hash, len(record.Headers))
		headers := slices.Clone(record.Headers)
		slices.SortStableFunc(headers, func(a, b batch.Header) int { return strings.Compare(a.Key, b.Key) })
		for _, header := range headers {
			maphash.WriteComparable(&hash, header.Key)
			put(header.Value)
		}
	}
	return hash.Sum64()
}

// recent has a partition for each of the last requests. It is safe for concurrent use.
type recent struct {
	mu           sync.Mutex
	newer, older map[Fingerprint]int32
}

func (r *recent) note(request Fingerprint, partition int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.newer == nil || len(r.newer) == recentRequests {
		r.newer, r.older = map[Fingerprint]int32{}, r.newer
	}
	r.newer[request] = partition
}

func (r *recent) find(request Fingerprint) (partition int32, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if partition, found = r.newer[request]; !found {
		partition, found = r.older[request]
	}
	return partition, found
}
