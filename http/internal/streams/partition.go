package streams

import (
	"context"
	"encoding/binary"
	"math"
	"math/rand/v2"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/broker"
)

// Partition is a handle on one partition of a [Stream].
type Partition struct {
	Index   int32
	handle  broker.Partition
	service *Service
}

// Partition opens the partition of that number.
func (s Stream) Partition(index int32) (Partition, error) {
	handle, err := s.service.broker.Partition(s.who, s.Topic, index)
	return Partition{Index: index, handle: handle, service: s.service}, err
}

// PartitionFor opens the partition where Kafka's Java producer puts key, or any
// partition if key is nil.
func (s Stream) PartitionFor(key []byte) (Partition, error) {
	hash := rand.Uint32() //nolint:gosec // it only spreads load
	if key != nil {
		hash = murmur2(key)
	}
	return s.Partition(int32(int(hash&math.MaxInt32) % s.Partitions))
}

// Stat says where the partition starts and ends.
func (p Partition) Stat(ctx context.Context) (engine.StreamInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return p.handle.Stat(ctx)
}

// murmur2 is the 32-bit MurmurHash2 with Kafka's seed.
func murmur2(data []byte) uint32 {
	const seed, multiplier = 0x9747b28c, 0x5bd1e995
	hash := seed ^ uint32(len(data))
	for ; len(data) >= 4; data = data[4:] {
		word := binary.LittleEndian.Uint32(data) * multiplier
		hash = hash*multiplier ^ (word^word>>24)*multiplier
	}
	if len(data) > 0 {
		var last [4]byte
		copy(last[:], data)
		hash = (hash ^ binary.LittleEndian.Uint32(last[:])) * multiplier
	}
	hash = (hash ^ hash>>13) * multiplier
	return hash ^ hash>>15
}
