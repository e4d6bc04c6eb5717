package streams

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"iter"
	"math"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

// parallelVisits lets that many partitions share a write of the log.
const parallelVisits = 256

// Partition is a handle on one partition of a [Stream].
type Partition struct {
	Index   int32
	topic   *broker.Topic
	handle  broker.Partition
	service *Service
}

// Partition opens the partition of that number.
func (s Stream) Partition(index int32) (Partition, error) {
	handle, err := s.service.config.Broker.Partition(s.who, s.Topic, index)
	return Partition{Index: index, topic: s.Topic, handle: handle, service: s.service}, err
}

// TopicID tells the partition's topic from any other that has had its name.
func (p Partition) TopicID() string { return hex.EncodeToString(p.topic.ID[:]) }

// Named opens the partition that a parameter names, or if none is given the only one.
func (s Stream) Named(text string, given bool) (Partition, error) {
	if !given && s.Partitions == 1 {
		return s.Partition(0)
	}
	if !given {
		return Partition{}, BadRequest("the topic has %d partitions; name one with ?partition=N, counting from 0", s.Partitions)
	}
	index, err := ParseNumber("partition", text, 0, int64(s.Partitions)-1)
	if err != nil {
		return Partition{}, err
	}
	return s.Partition(int32(index))
}

// EachPartition visits them side by side, and returns the first error.
func (s Stream) EachPartition(visit func(Partition) error) error {
	var visits errgroup.Group
	visits.SetLimit(parallelVisits)
	for index := range int32(s.Partitions) {
		p, err := s.Partition(index)
		if err != nil {
			return errors.Join(err, visits.Wait())
		}
		visits.Go(func() error { return visit(p) })
	}
	return visits.Wait()
}

// PartitionFor opens the partition where Kafka's Java producer would put the
// records that have keys. With none it goes by the writer's name, so that a repeat
// meets its original, and with no writer it takes any.
func (s Stream) PartitionFor(records iter.Seq[batch.Record], writer string) (Partition, error) {
	place := func(hash uint32) int32 { return int32(int(hash&math.MaxInt32) % s.Partitions) }
	index, first, count := place(rand.Uint32()), -1, 0 //nolint:gosec // it only spreads load
	if writer != "" {
		index = place(murmur2([]byte(writer)))
	}
	for record := range records {
		if record.Key != nil {
			own := place(murmur2(record.Key))
			if first >= 0 && own != index {
				return Partition{}, BadRequest("the keys of records %d and %d, counting from 0, belong in partitions %d and %d; "+
					"send them apart, or name one with ?partition=N", first, count, index, own)
			}
			if first < 0 {
				index, first = own, count
			}
		}
		count++
	}
	return s.Partition(index)
}

// Trim drops the records before start, and says where the partition then starts and ends.
func (p Partition) Trim(ctx context.Context, start int64) (core.StreamInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	trimErr := p.handle.Trim(ctx, start)
	info, err := p.handle.Stat(ctx)
	if err == nil && errors.Is(trimErr, core.ErrOutOfRange) {
		return info, pastEnd(start, info.End)
	}
	return info, cmp.Or(trimErr, err)
}

// Since is the offset of the first record that is no older than a time, or else the end.
func (p Partition) Since(ctx context.Context, when time.Time) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// The end comes first, so that a record that arrives meanwhile is not passed over.
	info, err := p.handle.Stat(ctx)
	if err != nil {
		return 0, err
	}
	found, err := p.handle.FindTime(ctx, when.UnixMilli())
	if found.Offset < 0 {
		return info.End, err
	}
	return found.Offset, err
}

// Stat says where the partition starts and ends.
func (p Partition) Stat(ctx context.Context) (core.StreamInfo, error) {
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
