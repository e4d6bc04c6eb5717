package topics

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"iter"
	"math"
	"math/rand/v2"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/proxy"
	"github.com/pico/pico/http/internal/web"
	"github.com/pico/pico/internal/batch"
)

// parallelVisits is how many partitions are visited at once, so that they share a write to the log.
const parallelVisits = 256

// Partition is a handle on one partition of a [Topic].
type Partition struct {
	Index  int32
	topic  *broker.Topic
	handle broker.Partition
	router *proxy.Router
}

// Partition opens a partition by its index.
func (t Topic) Partition(index int32) (Partition, error) {
	handle, err := t.broker.Partition(t.who, t.Topic, index)
	return Partition{Index: index, topic: t.Topic, handle: handle, router: t.router}, err
}

// TopicID distinguishes the partition's topic from earlier topics of the same name.
func (p Partition) TopicID() string { return hex.EncodeToString(p.topic.ID[:]) }

// PartitionNamed opens the partition that a query parameter names. With no parameter, the topic must have only one.
func (t Topic) PartitionNamed(text string, given bool) (Partition, error) {
	if !given && t.Partitions == 1 {
		return t.Partition(0)
	}
	if !given {
		return Partition{}, web.BadRequest("the topic has %d partitions; name one with ?partition=N, counting from 0", t.Partitions)
	}
	index, err := web.ParseNumber("partition", text, 0, int64(t.Partitions)-1)
	if err != nil {
		return Partition{}, err
	}
	return t.Partition(int32(index))
}

// EachPartition visits the partitions concurrently, and returns the first error.
func (t Topic) EachPartition(visit func(Partition) error) error {
	var visits errgroup.Group
	visits.SetLimit(parallelVisits)
	for index := range int32(t.Partitions) {
		p, err := t.Partition(index)
		if err != nil {
			return errors.Join(err, visits.Wait())
		}
		visits.Go(func() error { return visit(p) })
	}
	return visits.Wait()
}

// PartitionFor chooses a partition for records. If any have keys, it hashes them as Kafka's Java producer does.
// Otherwise it hashes the writer's name, so that a retry reaches the same partition. With no writer it picks at
// random.
func (t Topic) PartitionFor(records iter.Seq[batch.Record], writer string) (Partition, error) {
	index, err := choosePartition(records, writer, t.Partitions)
	if err != nil {
		return Partition{}, err
	}
	return t.Partition(index)
}

func choosePartition(records iter.Seq[batch.Record], writer string, partitions int) (int32, error) {
	if partitions == 1 {
		return 0, nil
	}
	place := func(hash uint32) int32 { return int32(int(hash&math.MaxInt32) % partitions) }
	index, first, count := place(rand.Uint32()), -1, 0 //nolint:gosec // it only spreads load
	if writer != "" {
		index = place(murmur2([]byte(writer)))
	}
	for record := range records {
		if record.Key != nil {
			own := place(murmur2(record.Key))
			if first >= 0 && own != index {
				return 0, web.BadRequest("the keys of records %d and %d, counting from 0, belong in partitions %d and %d; "+
					"send them separately, or name one with ?partition=N", first, count, index, own)
			}
			if first < 0 {
				index, first = own, count
			}
		}
		count++
	}
	return index, nil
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

// Since returns the offset of the first record at or after a time, or the partition's end if there is none.
func (p Partition) Since(ctx context.Context, when time.Time) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// Read the end first, so that a record that arrives during the search is not skipped.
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

// Stat says where the partition starts and ends. This node must own it.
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

func (p Partition) target() proxy.Target {
	return proxy.Target{Topic: p.topic, Index: p.Index, Partition: p.handle}
}

// Serve has the partition's owner handle the request: see [proxy.Router.Serve].
func (p Partition) Serve(w http.ResponseWriter, r proxy.Request, local func() error) error {
	return p.router.Serve(w, r, p.target(), local)
}

// StatAnywhere is [Partition.Stat] on whichever node owns the partition. Stable may be missing from the result.
func (p Partition) StatAnywhere(ctx context.Context) (core.StreamInfo, error) {
	return p.router.Stat(ctx, p.target(), p.Stat)
}

// StatFor is [Partition.StatAnywhere], except that a request from another node is not forwarded again.
func (p Partition) StatFor(r *http.Request) (core.StreamInfo, error) {
	if !web.Proxied(r) {
		return p.StatAnywhere(r.Context())
	}
	info, err := p.Stat(r.Context())
	if errors.Is(err, core.ErrNotOwner) {
		err = proxy.ErrMisdirected
	}
	return info, err
}

// CloseAnywhere closes the partition, on whichever node owns it.
func (p Partition) CloseAnywhere(ctx context.Context) error {
	return p.router.Close(ctx, p.target(), func() error {
		_, err := p.submit(ctx, core.Append{Close: true}, time.Now().UnixMilli())
		return err
	})
}
