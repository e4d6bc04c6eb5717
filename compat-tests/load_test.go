package compat

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const (
	loadTopic      = "load"
	loadProducers  = 4
	loadPartitions = 6
	// loadWindow is how many records a producer may have unacknowledged.
	loadWindow = 256
)

// load is idempotent producers, each writing to every partition and retrying for
// ever, and a consumer at the tail. It notes all that they are told.
type load struct {
	t         *testing.T
	node      *harness.Node
	noise     []byte // what values are cut from
	producers []*kgo.Client
	stopping  atomic.Bool
	writers   sync.WaitGroup
	// cutRequests counts the Produce requests that were sent and never answered.
	cutRequests atomic.Int64

	mu           sync.Mutex
	histories    [loadPartitions]history
	acknowledged [loadProducers]int
	failure      error // the first
}

// startLoad creates a topic and loads it. Each producer pauses between records.
func startLoad(t *testing.T, node *harness.Node, pause time.Duration) *load {
	t.Helper()
	createTopic(t, node, loadTopic, loadPartitions)
	l := &load{t: t, node: node, noise: noise(1 << 20)}
	for producer := range loadProducers {
		client := l.newClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MaxBufferedRecords(loadWindow),
			kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.WithHooks(l),
			// By default the client would take a new id after a gap, and go on.
			kgo.StopProducerOnDataLossDetected())
		l.producers = append(l.producers, client)
		l.writers.Go(func() { l.write(client, producer, pause) })
	}
	go l.tail(l.newClient(kgo.ConsumeTopics(loadTopic), kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart())))
	return l
}

// newClient returns a client that finds a restarted node at once.
func (l *load) newClient(options ...kgo.Opt) *kgo.Client {
	const soon = 20 * time.Millisecond
	return newFranz(l.t, l.node, append(options, kgo.AlwaysRetryEOF(), kgo.MetadataMinAge(soon),
		kgo.RetryBackoffFn(func(int) time.Duration { return soon }))...)
}

func (l *load) write(client *kgo.Client, producer int, pause time.Duration) {
	ctx := l.t.Context()
	for count := int64(0); !l.stopping.Load() && ctx.Err() == nil; count++ {
		partition, sequence := int32(count%loadPartitions), count/loadPartitions
		r := &kgo.Record{Topic: loadTopic, Partition: partition, Value: l.value(producer, partition, sequence)}
		client.Produce(ctx, r, func(r *kgo.Record, err error) {
			if err != nil {
				l.fail(fmt.Errorf("producer %d, partition %d, sequence %d: %w", producer, partition, sequence, err))
				return
			}
			l.mu.Lock()
			defer l.mu.Unlock()
			l.acknowledged[producer]++
			h := &l.histories[partition]
			h.acknowledged = append(h.acknowledged, observation{producer, sequence, r.Offset})
		})
		time.Sleep(pause)
	}
}

func (l *load) tail(client *kgo.Client) {
	for ctx := l.t.Context(); ctx.Err() == nil; {
		fetches := client.PollFetches(ctx)
		fetches.EachError(func(_ string, partition int32, err error) {
			refusal, refused := errors.AsType[*kerr.Error](err)
			if _, truncated := errors.AsType[*kgo.ErrDataLoss](err); truncated || refused && !refusal.Retriable {
				l.fail(fmt.Errorf("tail of partition %d: %w", partition, err))
			}
		})
		fetches.EachRecord(func(r *kgo.Record) { l.note(&l.histories[r.Partition].tailed, r) })
	}
}

// OnBrokerE2E is the client's hook for the end of a request.
func (l *load) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, exchange kgo.BrokerE2E) {
	if key == kmsg.Produce.Int16() && exchange.WriteErr == nil && exchange.ReadErr != nil {
		l.cutRequests.Add(1)
	}
}

const valueHeadBytes = 9 // the producer and the sequence

// value returns up to 2 KiB, every byte of which follows from the arguments.
func (l *load) value(producer int, partition int32, sequence int64) []byte {
	const longest = 2048
	random := rand.NewPCG(uint64(producer*loadPartitions)+uint64(partition), uint64(sequence))
	start, length := random.Uint64()%uint64(len(l.noise)-longest), random.Uint64()%longest
	head := binary.BigEndian.AppendUint64([]byte{byte(producer)}, uint64(sequence))
	return append(head, l.noise[start:start+length]...)
}

// note checks a record, and adds it to a list.
func (l *load) note(list *[]observation, r *kgo.Record) {
	s := observation{offset: r.Offset}
	if len(r.Value) >= valueHeadBytes {
		s.producer, s.sequence = int(r.Value[0]), int64(binary.BigEndian.Uint64(r.Value[1:]))
	}
	if !bytes.Equal(r.Value, l.value(s.producer, r.Partition, s.sequence)) {
		l.fail(fmt.Errorf("partition %d, offset %d: nobody sent these bytes here", r.Partition, r.Offset))
	}
	// The client would do without an id, and say nothing, if the node offered none.
	if r.ProducerID < 0 {
		l.fail(fmt.Errorf("partition %d, offset %d: the producer was not idempotent", r.Partition, r.Offset))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	*list = append(*list, s)
}

func (l *load) fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure == nil && !errors.Is(err, context.Canceled) {
		l.failure = err
	}
}

// await calls condition, under the lock, until it returns nil. It fails the test
// at once if a client has failed.
func (l *load) await(condition func() error) {
	l.t.Helper()
	l.node.Await(func() error {
		l.t.Helper()
		l.mu.Lock()
		defer l.mu.Unlock()
		checktest.NoError(l.t, l.failure)
		return condition()
	})
}

// awaitProgress waits until each producer has had at least this many records
// acknowledged that it had not even sent when the call began.
func (l *load) awaitProgress(records int) {
	l.t.Helper()
	l.mu.Lock()
	before := l.acknowledged
	l.mu.Unlock()
	l.await(func() error {
		for producer, now := range l.acknowledged {
			if now < before[producer]+loadWindow+records {
				return fmt.Errorf("the producers are stuck: acknowledgements went from %v to %v", before, l.acknowledged)
			}
		}
		return nil
	})
}

// total returns the number of records acknowledged so far.
func (l *load) total() (records int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, count := range l.acknowledged {
		records += count
	}
	return records
}

// finish stops the load, and checks all that was noted against what is stored.
// It returns the number of records.
func (l *load) finish() (records int) {
	l.t.Helper()
	l.stopping.Store(true)
	l.flush() // frees a writer that waits for room
	l.writers.Wait()
	l.flush()
	l.await(func() error {
		for partition, h := range l.histories {
			if len(h.tailed) < len(h.acknowledged) {
				return fmt.Errorf("partition %d: the tail has shown %d records of %d", partition, len(h.tailed), len(h.acknowledged))
			}
		}
		return nil
	})

	// The check is of what is durable, not of what a process remembers.
	l.node.Crash()
	l.node.Start()
	franzScan(l.t, l.node, loadTopic, func(r *kgo.Record) { l.note(&l.histories[r.Partition].stored, r) })

	l.mu.Lock()
	defer l.mu.Unlock()
	checktest.NoError(l.t, l.failure)
	for partition, h := range l.histories {
		if err := h.verify(); err != nil {
			l.t.Errorf("partition %d: %v", partition, err)
		}
		records += len(h.stored)
	}
	return records
}

func (l *load) flush() {
	l.t.Helper()
	for _, client := range l.producers {
		checktest.NoError(l.t, client.Flush(harness.Context(l.t)))
	}
}

// noise returns bytes that no codec can shrink.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}
