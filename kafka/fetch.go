package kafka

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/broker"
)

const (
	// maxResponseRecordBytes is passed only by a first batch that is larger.
	maxResponseRecordBytes = 16 << 20
	maxFetchWait           = 10 * time.Minute

	readCommitted = 1
)

// fetcher is one Fetch request at work.
type fetcher struct {
	*conn
	req      *kmsg.FetchRequest
	parts    []fetchPart // in the request's order
	maxBytes int

	// What the last pass over the partitions found.
	bytes  int
	cold   []*fetchPart // those that only the store can serve
	urgent bool         // there is an error, or more than the limits let through

	pinned int // what it holds of the server's coldResponses
}

// fetchPart is one partition of a Fetch.
type fetchPart struct {
	partition broker.Partition
	read      engine.Read // the last that was tried
	maxBytes  int
	page      engine.Page
	err       error
}

// cut reports whether records follow those of the page.
func (p *fetchPart) cut() bool {
	return p.err == nil && max(p.page.Next, p.read.From) < p.page.End
}

// fetch waits for records until parked ends, or the request's own wait does. From
// v7 a client may ask for a session, which is declined, so that every request
// lists all its partitions. From v9 leader epochs are checked, and from v13
// topics go by id. Like Kafka 4, it sends zstd batches in every version.
func (c *conn) fetch(parked context.Context, req *kmsg.FetchRequest) kmsg.Response {
	if req.SessionEpoch != 0 && req.SessionEpoch != -1 {
		return &kmsg.FetchResponse{ErrorCode: kerr.FetchSessionIDNotFound.Code}
	}
	mergeRepeats(req)
	f := &fetcher{conn: c, req: req, maxBytes: min(max(int(req.MaxBytes), 0), maxResponseRecordBytes)}
	wait := min(milliseconds(req.MaxWaitMillis), maxFetchWait)

	// A client that has only closed its side, or whose node is draining, still
	// gets the records that are there.
	ctx, cancel := context.WithTimeout(c.open, storePatience)
	defer cancel()
	f.resolve(ctx)
	f.readTails(ctx)
	if wait > 0 && !f.ready() {
		f.poll(parked, wait)
	}
	if len(f.cold) == 0 {
		return f.response()
	}
	defer func() { f.unpin(f.pinned) }() // unless the response has taken it over
	f.readCold()
	return f.response()
}

// mergeRepeats leaves each partition once, as Kafka does: in the place of its first
// mention, with the offset and limits of its last.
func mergeRepeats(req *kmsg.FetchRequest) {
	type key struct{ topic, partition int32 }
	numbers := make(map[topicRef]int32, len(req.Topics))
	places := make(map[key]*kmsg.FetchRequestTopicPartition, partitionsIn(req))
	for i := range req.Topics {
		t := &req.Topics[i]
		ref := topicRef{name: t.Topic, id: t.TopicID}
		number, seen := numbers[ref]
		if !seen {
			number, numbers[ref] = int32(i), int32(i)
		}
		kept := t.Partitions[:0]
		for _, p := range t.Partitions {
			if first := places[key{number, p.Partition}]; first != nil {
				*first = p
				continue
			}
			kept = append(kept, p)
			places[key{number, p.Partition}] = &kept[len(kept)-1]
		}
		t.Partitions = kept
	}
	req.Topics = slices.DeleteFunc(req.Topics, func(t kmsg.FetchRequestTopic) bool { return len(t.Partitions) == 0 })
}

func partitionsIn(req *kmsg.FetchRequest) (count int) {
	for _, asked := range req.Topics {
		count += len(asked.Partitions)
	}
	return count
}

func (f *fetcher) resolve(ctx context.Context) {
	f.parts = make([]fetchPart, 0, partitionsIn(f.req))
	for _, asked := range f.req.Topics {
		t := f.findTopic(ctx, topicRef{name: asked.Topic, id: asked.TopicID, byID: f.req.Version >= 13})
		for _, p := range asked.Partitions {
			partition, _, err := f.ledPartition(t, p.Partition, p.CurrentLeaderEpoch)
			f.parts = append(f.parts, fetchPart{
				partition: partition, err: err, read: engine.Read{From: p.FetchOffset}, maxBytes: max(int(p.PartitionMaxBytes), 0),
			})
		}
	}
}

// ready reports whether there is no reason to wait. Like Kafka, it does not make
// a reader of old records wait for its least number of bytes.
func (f *fetcher) ready() bool {
	return f.urgent || len(f.cold) > 0 || f.bytes >= int(f.req.MinBytes) || len(f.parts) == 0
}

// readTails reads, in order, whatever needs no trip to the store.
func (f *fetcher) readTails(ctx context.Context) {
	f.bytes, f.cold, f.urgent = 0, nil, false
	left := f.maxBytes
	for i := range f.parts {
		p := &f.parts[i]
		if p.err == nil {
			first := f.bytes == 0 && len(f.cold) == 0
			p.read = engine.Read{From: p.read.From, MaxBytes: max(min(p.maxBytes, left), 0), AtLeastOne: first, TailOnly: true}
			p.page, p.err = p.partition.Read(ctx, p.read)
		}
		switch {
		case p.err != nil:
			f.urgent = true
		case p.page.Cold:
			if f.cold = append(f.cold, p); len(f.cold) == 1 {
				// Clients move the partitions that were served to the back. Keeping room
				// for the first cold one lets each have its turn beside busy tails.
				left -= min(p.maxBytes, left/2)
			}
		default:
			f.bytes += p.page.Bytes
			left -= p.page.Bytes
			f.urgent = f.urgent || p.cut()
		}
	}
}

// poll reads again at each change, until the fetch is ready or has waited enough.
func (f *fetcher) poll(parked context.Context, wait time.Duration) {
	timer := time.NewTimer(wait)
	defer timer.Stop()
	ctx, cancel := context.WithTimeout(f.open, wait+storePatience)
	defer cancel()

	changed := make(chan struct{}, 1)
	stops := make([]func(), 0, len(f.parts))
	defer func() {
		for _, stop := range stops {
			stop()
		}
	}()
	for i := range f.parts {
		stop, err := f.parts[i].partition.Watch(ctx, changed)
		if f.parts[i].err = err; err != nil {
			return
		}
		stops = append(stops, stop)
	}

	for f.readTails(ctx); !f.ready(); f.readTails(ctx) {
		select {
		case <-changed:
		case <-timer.C:
			return
		case <-f.heldUp:
			return
		case <-parked.Done():
			return
		}
	}
}

// response takes over what the fetcher has pinned.
func (f *fetcher) response() *fetchResponse {
	response := &fetchResponse{
		FetchResponse: kmsg.FetchResponse{Topics: make([]kmsg.FetchResponseTopic, len(f.req.Topics))},
		records:       make([][][]byte, 0, len(f.parts)),
	}
	results := make([]kmsg.FetchResponseTopicPartition, len(f.parts))
	var sent int
	for i, asked := range f.req.Topics {
		own := results[len(response.records):][:len(asked.Partitions)]
		response.Topics[i] = kmsg.FetchResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID, Partitions: own}
		for j := range own {
			p := &f.parts[len(response.records)]
			records := f.describe(p, &own[j])
			own[j].Partition = asked.Partitions[j].Partition
			// A large first batch from the store can leave less room than the tails took.
			if sent > 0 && sent+p.page.Bytes > f.maxBytes {
				records = nil
			}
			sent += totalBytes(records)
			response.records = append(response.records, records)
		}
	}
	response.budget, response.pinned, f.pinned = f.coldResponses, f.pinned, 0
	return response
}

// describe fills in result, and returns the records that go with it.
func (f *fetcher) describe(p *fetchPart, result *kmsg.FetchResponseTopicPartition) [][]byte {
	result.Default()
	if p.err != nil {
		result.HighWatermark, result.ErrorCode = -1, f.errorCode(kmsg.Fetch, p.err)
		switch {
		case result.ErrorCode == kerr.KafkaStorageError.Code && f.req.Version < 6:
			result.ErrorCode = kerr.NotLeaderForPartition.Code // such clients predate that code
		case errors.Is(p.err, engine.ErrNotFound) && f.req.Version >= 13:
			result.ErrorCode = kerr.UnknownTopicID.Code
		}
		return nil
	}
	result.HighWatermark, result.LastStableOffset, result.LogStartOffset = p.page.End, p.page.End, p.page.Start
	if f.req.IsolationLevel == readCommitted {
		result.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
	}
	return p.page.Batches
}
