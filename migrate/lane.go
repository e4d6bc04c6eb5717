package migrate

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	names "github.com/pico/pico/broker/topic"
	"github.com/pico/pico/internal/batch"
)

const (
	partitionsPerFetch = 2000
	fetchWait          = 200 * time.Millisecond
	// dataWait is for a fetch of records that are known to be there. It is spent only if the source must
	// get them from tiered storage, where Kafka gives up when it is over.
	dataWait = 10 * time.Second
	// followBytes lets a trickle gather for as long as fetchWait.
	followBytes = 256 << 10
)

var errGivenUp = errors.New("the topic was given up")

// A flow is a partition in one round.
type flow struct {
	*partition
	// next is where to fetch, and sent is where Pico will end. throttled is set once the source has
	// answered with a wait. They are the lane's.
	next, sent int64
	throttled  bool
	// written is where Pico has said that it ends, and known where the source last has.
	written, known atomic.Int64
	failed         atomic.Pointer[error]
}

func (m *Migration) newFlow(p *partition) *flow {
	f := &flow{partition: p, next: max(p.to.end, p.from.start), sent: p.to.end}
	f.known.Store(p.from.end)
	if f.written.Store(p.to.end); p.unknown != nil {
		f.stop(p.unknown)
	} else if p.hasExpired() {
		m.sayOnce("Skipping offsets %d to %d of %v, which expired before they were copied.", p.owed(), p.from.start-1, p)
	}
	return f
}

func (f *flow) behind() bool { return f.next < f.known.Load() }

// stop takes the flow out of the round. The next begins from what Pico then has.
func (f *flow) stop(cause error) { f.failed.CompareAndSwap(nil, &cause) }

func (f *flow) failure() error {
	if cause := f.failed.Load(); cause != nil {
		return *cause
	}
	return nil
}

// fail gives the topic up, unless the next survey may find another way, or the true cause.
func (r *round) fail(f *flow, err error) {
	if passing(err) && !errors.Is(err, batch.ErrOldFormat) && !errors.Is(err, batch.ErrCorrupt) || errors.Is(err, kerr.OffsetOutOfRange) || errors.Is(err, kerr.PolicyViolation) {
		f.stop(forNow(fmt.Errorf("%v: %w", f.partition, err)))
		return
	}
	_ = r.refuse(f.topic, fmt.Errorf("partition %d: %w", f.index, err))
	f.stop(errGivenUp)
}

// run fetches from one broker, while earlier fetches are still being written. It asks as a consumer
// does, and so gets nothing past the high watermark.
func (r *round) run(ctx context.Context, leader int32, flows []*flow) {
	// A round is too short to wait at each of very many idle partitions, so those with records come first.
	idle := slices.DeleteFunc(slices.Clone(flows), (*flow).behind)
	flows = append(slices.DeleteFunc(flows, func(f *flow) bool { return !f.behind() }), idle...)
	for time.Now().Before(r.ends) {
		flows = slices.DeleteFunc(flows, func(f *flow) bool { return f.failure() != nil || !r.follow && f.sent >= f.from.end })
		if len(flows) == 0 || r.held.Acquire(ctx, r.fetchBytes) != nil {
			return
		}
		asked := flows[:min(len(flows), partitionsPerFetch)]
		loads, bytes := r.fetch(ctx, leader, asked)
		r.held.Release(r.fetchBytes - min(bytes, r.fetchBytes))
		for left := bytes; left > 0 && r.limiter.Burst() > 0; left -= r.fetchBytes {
			_ = r.limiter.WaitN(ctx, int(min(left, r.fetchBytes))) // the writes meet the end of ctx
		}
		r.write(ctx, loads, func() { r.held.Release(min(bytes, r.fetchBytes)) })
		// A broker fills its answer in the order asked, so those that were passed over come first next time.
		served := len(asked)
		if len(loads) > 0 && bytes > r.fetchBytes/2 {
			served = slices.Index(asked, loads[len(loads)-1].flow) + 1
		} else if len(loads) == 0 && slices.ContainsFunc(asked, (*flow).behind) {
			// Kafka reads only a fetch's first partition from tiered storage, and that one may be slow.
			if len(asked) == len(flows) {
				served = 1
			}
			_ = sleep(ctx, fetchWait)
		}
		flows = slices.Concat(flows[served:], flows[:served])
	}
}

// A load is batches that take a partition on Pico from one end to another.
type load struct {
	*flow
	after, until int64
	data         []byte
}

type place struct {
	name  string
	id    [16]byte
	index int32
}

func (r *round) fetch(ctx context.Context, leader int32, flows []*flow) (loads []load, bytes int64) {
	request, byPlace := newFetch(r.fetchBytes), map[place]*flow{}
	if request.MaxWaitMillis = int32(fetchWait.Milliseconds()); slices.ContainsFunc(flows, (*flow).behind) {
		request.MaxWaitMillis = int32(dataWait.Milliseconds())
	} else if r.follow {
		request.MinBytes = int32(min(followBytes, r.fetchBytes))
	}
	for _, f := range flows {
		addFetch(request, f.name, f.source.ID, f.index, f.next)
		byPlace[place{name: f.name, index: f.index}], byPlace[place{id: f.source.ID, index: f.index}] = f, f
	}
	answer, err := request.RequestWith(ctx, r.source.raw.Broker(int(leader)))
	if err == nil {
		err = kerr.ErrorForCode(answer.ErrorCode)
	}
	if err != nil {
		for _, f := range flows {
			f.stop(r.source.failed("fetch", err))
		}
		return nil, 0
	}
	for _, f := range flows {
		f.throttled = f.throttled || answer.ThrottleMillis > 0
	}
	for _, t := range answer.Topics {
		for i := range t.Partitions {
			if f := byPlace[place{t.Topic, t.TopicID, t.Partitions[i].Partition}]; f != nil {
				if l := r.take(f, &t.Partitions[i]); len(l.data) > 0 {
					loads, bytes = append(loads, l), bytes+int64(len(l.data))
				}
			}
		}
	}
	return loads, bytes
}

func newFetch(maxBytes int64) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID, request.MinBytes, request.MaxBytes = -1, 1, int32(maxBytes)
	return request
}

func addFetch(request *kmsg.FetchRequest, name string, id [16]byte, index int32, from int64) {
	if last := len(request.Topics) - 1; last < 0 || request.Topics[last].Topic != name {
		request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: name, TopicID: id})
	}
	asked, t := kmsg.NewFetchRequestTopicPartition(), &request.Topics[len(request.Topics)-1]
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = index, from, request.MaxBytes
	t.Partitions = append(t.Partitions, asked)
}

func (r *round) take(f *flow, answer *kmsg.FetchResponseTopicPartition) load {
	batches, err := batch.Whole(answer.RecordBatches)
	if err = cmp.Or(kerr.ErrorForCode(answer.ErrorCode), err); err != nil {
		r.fail(f, r.source.failed("fetch", err))
		return load{}
	}
	if grown := answer.HighWatermark - f.known.Load(); grown > 0 {
		r.progress.lag.Add(grown)
		f.known.Add(grown)
	}
	l, first, size := load{flow: f, after: f.sent, until: f.next}, f.next, 0
	for _, b := range batches {
		first, l.until, size = min(first, b.BaseOffset()), b.NextOffset(), size+len(b)
	}
	if size == 0 && (f.next == f.sent || f.next < answer.HighWatermark) {
		return load{}
	}
	if l.data = answer.RecordBatches[:size]; f.next > f.sent && first > f.sent {
		l.data = append(batch.Gap(first), l.data...)
	}
	f.next, f.sent = l.until, l.until
	return l
}

// write returns once the requests are in line for their connections, and calls done after their answers.
func (r *round) write(ctx context.Context, loads []load, done func()) {
	byLeader := map[int32][]load{}
	for _, l := range loads {
		leader := l.target.Partitions[l.index].Leader
		byLeader[leader] = append(byLeader[leader], l)
	}
	var inLine, answered sync.WaitGroup
	for leader, loads := range byLeader {
		inLine.Add(1)
		answered.Go(func() { r.produce(ctx, leader, loads, sync.OnceFunc(inLine.Done)) })
	}
	inLine.Wait()
	r.writes.Go(func() {
		answered.Wait()
		done()
	})
}

// An orderedProduce says when the client has encoded it, after which no later request can overtake it.
type orderedProduce struct {
	*kmsg.ProduceRequest
	encoded func()
}

func (p orderedProduce) AppendTo(frame []byte) []byte {
	defer p.encoded()
	return p.ProduceRequest.AppendTo(frame)
}

func (r *round) produce(ctx context.Context, leader int32, loads []load, inLine func()) {
	defer inLine()
	request, byPlace := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: int32((patience / 2).Milliseconds())}, map[place]load{}
	for _, l := range loads {
		asked := kmsg.ProduceRequestTopicPartition{Partition: l.index, Records: l.data}
		asked.UnknownTags.Set(names.MirrorTag, binary.BigEndian.AppendUint64(nil, uint64(l.after)))
		request.Topics = append(request.Topics, kmsg.ProduceRequestTopic{Topic: l.name, TopicID: l.target.ID, Partitions: []kmsg.ProduceRequestTopicPartition{asked}})
		byPlace[place{id: l.target.ID, index: l.index}] = l
	}
	answer, err := r.target.raw.Broker(int(leader)).Request(ctx, orderedProduce{request, inLine})
	if err != nil {
		for _, l := range loads {
			l.stop(r.target.failed("write", err))
		}
		return
	}
	for _, t := range answer.(*kmsg.ProduceResponse).Topics {
		for _, p := range t.Partitions {
			l, asked := byPlace[place{id: t.TopicID, index: p.Partition}]
			if err := answerError(p.ErrorCode, p.ErrorMessage); asked && err != nil {
				r.fail(l.flow, r.target.failed("write", err))
			} else if asked {
				r.note(l)
			}
		}
	}
}

func (r *round) note(l load) {
	offsets := max(l.until-max(l.after, l.from.start), 0)
	l.written.Add(l.until - l.after)
	r.progress.bytes.Add(int64(len(l.data)))
	r.progress.copied.Add(offsets)
	r.progress.lag.Add(-offsets)
}
