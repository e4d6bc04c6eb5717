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
	"github.com/pico/pico/internal/retry"
)

const (
	partitionsPerFetch = 2000
	fetchWait          = 200 * time.Millisecond
	// dataWait is the maximum wait of a fetch for records that are known to exist. It matters only when the source
	// reads from tiered storage, where Kafka abandons the read once the wait is over.
	dataWait = 10 * time.Second
	// followBytes is the minimum size of a fetch that has caught up, so that a trickle accumulates for fetchWait.
	followBytes = 256 << 10
)

var errGivenUp = errors.New("the topic was given up")

// A flow is the state of one partition during one round.
type flow struct {
	*partition
	// Only the lane uses these. next is where to fetch, sent is where Pico will end once all writes succeed, and
	// throttled is set once the source has throttled a fetch.
	next, sent int64
	throttled  bool
	// written is the end that Pico has acknowledged, and known is the latest end that the source has reported.
	written, known atomic.Int64
	failed         atomic.Pointer[error]
}

func (c *recordCopier) newFlow(p *partition) *flow {
	f := &flow{partition: p, next: max(p.to.end, p.from.start), sent: p.to.end}
	f.known.Store(p.from.end)
	f.written.Store(p.to.end)
	if p.unknown != nil {
		f.stop(p.unknown)
	} else if p.hasExpired() {
		c.sayOnce("Skipping offsets %d to %d of %v, which expired before they were copied.", p.firstUncopied(), p.from.start-1, p)
	}
	return f
}

func (f *flow) behind() bool { return f.next < f.known.Load() }

// stop takes the partition out of this round. The next round resumes from Pico's end offset.
func (f *flow) stop(cause error) { f.failed.CompareAndSwap(nil, &cause) }

func (f *flow) failure() error {
	if cause := f.failed.Load(); cause != nil {
		return *cause
	}
	return nil
}

// fail stops a flow. It gives up on the whole topic unless the next survey could fix or explain the error.
func (r *round) fail(f *flow, err error) {
	badBatch := errors.Is(err, batch.ErrOldFormat) || errors.Is(err, batch.ErrCorrupt)
	if retriable(err) && !badBatch || errors.Is(err, kerr.OffsetOutOfRange) || errors.Is(err, kerr.PolicyViolation) {
		f.stop(asRetriable(fmt.Errorf("%v: %w", f.partition, err)))
		return
	}
	_ = r.giveUp(f.topic, fmt.Errorf("partition %d: %w", f.index, err))
	f.stop(errGivenUp)
}

// run is a lane: it fetches from one broker while earlier fetches are still being written. It fetches as a consumer
// does, and so never reads past the high watermark.
func (r *round) run(ctx context.Context, leader int32, flows []*flow) {
	// A round is too short to wait at each of very many idle partitions, so those with records come first.
	idle := slices.DeleteFunc(slices.Clone(flows), (*flow).behind)
	flows = append(filter(flows, (*flow).behind), idle...)
	for time.Now().Before(r.ends) {
		flows = slices.DeleteFunc(flows, func(f *flow) bool { return f.failure() != nil || !r.follow && f.sent >= f.from.end })
		if len(flows) == 0 {
			return
		}
		if err := r.held.Acquire(ctx, r.fetchBytes); err != nil {
			return
		}
		asked := flows[:min(len(flows), partitionsPerFetch)]
		payloads, bytes := r.fetch(ctx, leader, asked)
		r.held.Release(r.fetchBytes - min(bytes, r.fetchBytes))
		for left := bytes; left > 0 && r.limiter.Burst() > 0; left -= r.fetchBytes {
			_ = r.limiter.WaitN(ctx, int(min(left, r.fetchBytes))) // if ctx has ended, the writes fail
		}
		r.write(ctx, payloads, func() { r.held.Release(min(bytes, r.fetchBytes)) })
		// A broker fills its response in request order, so rotate the partitions that got nothing to the front.
		served := len(asked)
		if len(payloads) > 0 && bytes > r.fetchBytes/2 {
			served = slices.Index(asked, payloads[len(payloads)-1].flow) + 1
		} else if len(payloads) == 0 && slices.ContainsFunc(asked, (*flow).behind) {
			// Kafka reads only a fetch's first partition from tiered storage, and that one may be slow.
			if len(asked) == len(flows) {
				served = 1
			}
			_ = retry.Sleep(ctx, fetchWait)
		}
		flows = slices.Concat(flows[served:], flows[:served])
	}
}

// A payload is the batches of one write. Pico's partition must end at offset after, and will then end at offset until.
type payload struct {
	*flow
	after, until int64
	data         []byte
}

// A place names a partition in a request or a response, by its topic's name or by its topic's id.
type place struct {
	name  string
	id    [16]byte
	index int32
}

func (r *round) fetch(ctx context.Context, leader int32, flows []*flow) (payloads []payload, bytes int64) {
	request, byPlace := newFetch(r.fetchBytes), map[place]*flow{}
	request.MaxWaitMillis = int32(fetchWait.Milliseconds())
	if slices.ContainsFunc(flows, (*flow).behind) {
		request.MaxWaitMillis = int32(dataWait.Milliseconds())
	} else if r.follow {
		request.MinBytes = int32(min(followBytes, r.fetchBytes))
	}
	for _, f := range flows {
		addFetch(request, f.name, f.source.ID, f.index, f.next)
		byPlace[place{name: f.name, index: f.index}], byPlace[place{id: f.source.ID, index: f.index}] = f, f
	}
	response, err := request.RequestWith(ctx, r.source.raw.Broker(int(leader)))
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err != nil {
		for _, f := range flows {
			f.stop(r.source.failed("fetch", err))
		}
		return nil, 0
	}
	for _, f := range flows {
		f.throttled = f.throttled || response.ThrottleMillis > 0
	}
	for _, t := range response.Topics {
		for i := range t.Partitions {
			if f := byPlace[place{t.Topic, t.TopicID, t.Partitions[i].Partition}]; f != nil {
				if l := r.take(f, &t.Partitions[i]); len(l.data) > 0 {
					payloads, bytes = append(payloads, l), bytes+int64(len(l.data))
				}
			}
		}
	}
	return payloads, bytes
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

// take turns a partition's fetched batches into a payload, which has no data if there is nothing to write.
func (r *round) take(f *flow, response *kmsg.FetchResponseTopicPartition) payload {
	batches, err := batch.Whole(response.RecordBatches)
	if err = cmp.Or(kerr.ErrorForCode(response.ErrorCode), err); err != nil {
		r.fail(f, r.source.failed("fetch", err))
		return payload{}
	}
	if grown := response.HighWatermark - f.known.Load(); grown > 0 {
		r.progress.lag.Add(grown)
		f.known.Add(grown)
	}
	l, first, size := payload{flow: f, after: f.sent, until: f.next}, f.next, 0
	for _, b := range batches {
		first, l.until, size = min(first, b.BaseOffset()), b.NextOffset(), size+len(b)
	}
	if size == 0 && (f.next == f.sent || f.next < response.HighWatermark) {
		return payload{}
	}
	l.data = response.RecordBatches[:size]
	if f.next > f.sent && first > f.sent {
		l.data = append(batch.Gap(first), l.data...)
	}
	f.next, f.sent = l.until, l.until
	return l
}

// write returns once the requests are queued on their connections, and calls done after all their responses.
func (r *round) write(ctx context.Context, payloads []payload, done func()) {
	byLeader := map[int32][]payload{}
	for _, l := range payloads {
		leader := l.target.Partitions[l.index].Leader
		byLeader[leader] = append(byLeader[leader], l)
	}
	var queued, answered sync.WaitGroup
	for leader, payloads := range byLeader {
		queued.Add(1)
		answered.Go(func() { r.produce(ctx, leader, payloads, sync.OnceFunc(queued.Done)) })
	}
	queued.Wait()
	r.writes.Go(func() {
		answered.Wait()
		done()
	})
}

// An orderedProduce reports when the client has encoded it. From then on no later request can overtake it.
type orderedProduce struct {
	*kmsg.ProduceRequest
	encoded func()
}

func (p orderedProduce) AppendTo(frame []byte) []byte {
	defer p.encoded()
	return p.ProduceRequest.AppendTo(frame)
}

func (r *round) produce(ctx context.Context, leader int32, payloads []payload, queued func()) {
	defer queued()
	request, byPlace := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: int32((retryTimeout / 2).Milliseconds())}, map[place]payload{}
	for _, l := range payloads {
		asked := kmsg.ProduceRequestTopicPartition{Partition: l.index, Records: l.data}
		asked.UnknownTags.Set(names.MirrorTag, binary.BigEndian.AppendUint64(nil, uint64(l.after)))
		request.Topics = append(request.Topics, l.produceTopic(asked))
		byPlace[place{id: l.target.ID, index: l.index}] = l
	}
	response, err := r.target.raw.Broker(int(leader)).Request(ctx, orderedProduce{request, queued})
	if err != nil {
		for _, l := range payloads {
			l.stop(r.target.failed("write", err))
		}
		return
	}
	for _, t := range response.(*kmsg.ProduceResponse).Topics {
		for _, p := range t.Partitions {
			l, asked := byPlace[place{id: t.TopicID, index: p.Partition}]
			if err := responseError(p.ErrorCode, p.ErrorMessage); asked && err != nil {
				r.fail(l.flow, r.target.failed("write", err))
			} else if asked {
				r.countWritten(l)
			}
		}
	}
}

func (t *topic) produceTopic(partitions ...kmsg.ProduceRequestTopicPartition) kmsg.ProduceRequestTopic {
	return kmsg.ProduceRequestTopic{Topic: t.name, TopicID: t.target.ID, Partitions: partitions}
}

func (r *round) countWritten(l payload) {
	offsets := max(l.until-max(l.after, l.from.start), 0)
	l.written.Add(l.until - l.after)
	r.progress.bytes.Add(int64(len(l.data)))
	r.progress.copied.Add(offsets)
	r.progress.lag.Add(-offsets)
}
