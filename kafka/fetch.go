package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/core"
)

const (
	// maxResponseRecordBytes is passed only by a first batch that is larger.
	maxResponseRecordBytes = 16 << 20
	maxFetchWait           = 10 * time.Minute

	readCommitted       = 1
	firstReferringFetch = 16
)

// fetcher is one Fetch request at work, on its session's active partitions.
type fetcher struct {
	*conn
	*fetchSession
	req      *kmsg.FetchRequest
	maxBytes int
	// overQuota leaves the records out, or a client could get them by connecting again.
	overQuota bool

	// What the last pass over the partitions found.
	bytes  int
	cold   []*fetchPart // those that only the store can serve
	urgent bool         // there is an error, or more than the limits let through

	pinned int // what it holds of the server's coldResponses
}

// fetchPart is one partition of a session.
type fetchPart struct {
	partitionRef
	// What the client last asked for, and was last told.
	from        int64
	maxBytes    int
	leaderEpoch int32
	told        core.StreamInfo

	active, forgotten bool
	known             bool // its topic has been found
	woken             bool // guarded by the session's mutex
	stopWatching      func()

	// These are of the Fetch at work.
	partition broker.Partition
	read      core.Read // the last that was tried
	page      core.Page
	err       error
}

// cut reports whether records follow those of the page.
func (p *fetchPart) cut() bool { return p.err == nil && max(p.page.Next, p.from) < p.end() }

// end is how far the client can read.
func (p *fetchPart) end() int64 {
	if p.read.Committed {
		return p.page.Stable
	}
	return p.page.End
}

func (p *fetchPart) unwatch() {
	if p.stopWatching != nil {
		p.stopWatching()
		p.stopWatching = nil
	}
}

// fetch waits for records until parked ends, or the request's own wait does. From
// v7 a client may ask for a session. From v9 leader epochs are checked, and from
// v13 topics go by id. Like Kafka 4, it sends zstd batches in every version.
func (c *conn) fetch(parked context.Context, req *kmsg.FetchRequest) kmsg.Response {
	session, refused := c.sessionOf(req)
	if refused != nil {
		return &kmsg.FetchResponse{ErrorCode: c.counted(kmsg.Fetch, refused)}
	}
	if session.id == 0 {
		defer session.close()
	} else {
		defer session.rest()
	}
	f := &fetcher{conn: c, fetchSession: session, req: req, maxBytes: min(max(int(req.MaxBytes), 0), c.fetchAllowance())}
	if f.overQuota = c.throttle(auth.ConsumerByteRate, c.clientID, 0) > 0; f.overQuota {
		f.maxBytes = 0
	}
	wait := min(milliseconds(req.MaxWaitMillis), maxFetchWait)

	// A client that has only closed its side, or whose node is draining, still
	// gets the records that are there.
	ctx, cancel := context.WithTimeout(c.open, patience(parked))
	defer cancel()
	f.look(ctx, session.id != 0)
	if wait > 0 && !f.ready() && !f.overQuota {
		f.poll(parked, wait)
	}
	if len(f.cold) == 0 || f.overQuota {
		return f.response()
	}
	defer func() { f.unpin(f.pinned) }() // unless the response has taken it over
	f.readCold()
	return f.response()
}

// look reads the active partitions as they are now. If watchful, it misses no later change.
func (f *fetcher) look(ctx context.Context, watchful bool) {
	f.wake()
	var t foundTopic
	var unread []core.StreamID
	for i, p := range f.active {
		if i == 0 || p.topicRef != f.active[i-1].topicRef {
			t = f.findTopic(ctx, auth.Read, p.topicRef)
		}
		p.known = p.known || t.err == nil
		if p.partition, _, p.err = f.ledPartition(t, p.index, max(p.leaderEpoch, noEpoch)); p.err == nil && p.told.End < 0 {
			unread = append(unread, p.partition.Stream())
		}
	}
	if f.broker.Preload(ctx, unread); watchful {
		for _, p := range f.active {
			f.watch(ctx, p)
		}
	}
	f.readTails(ctx)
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
	for _, p := range f.active {
		if p.page = (core.Page{}); p.err == nil {
			first := f.bytes == 0 && len(f.cold) == 0 && !f.overQuota
			p.read = core.Read{
				From: p.from, MaxBytes: max(min(p.maxBytes, left), 0), AtLeastOne: first, TailOnly: true, Committed: f.req.IsolationLevel == readCommitted,
			}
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
	ctx, cancel := context.WithTimeout(f.open, wait+patience(parked))
	defer cancel()

	if f.id == 0 {
		f.look(ctx, true)
	}
	for ; !f.ready(); f.look(ctx, true) {
		select {
		case <-f.changed:
		case <-timer.C:
			return
		case <-f.heldUp:
			return
		case <-parked.Done():
			return
		}
	}
}

// response takes over what the fetcher has pinned. In a session it leaves out the
// partitions of which there is nothing new to say.
func (f *fetcher) response() *fetchResponse {
	response := &fetchResponse{FetchResponse: kmsg.FetchResponse{SessionID: f.id}, records: make([][][]byte, 0, len(f.active))}
	var sent int
	var last *fetchPart
	moved := referral{conn: f.conn}
	for _, p := range f.active {
		// A large first batch from the store can leave less room than the tails took.
		if sent > 0 && sent+p.page.Bytes > f.maxBytes {
			p.page.Batches, p.page.Bytes, p.page.Aborted = nil, 0, nil
		}
		if p.err == nil && p.page.Bytes == 0 && p.page.StreamInfo == p.told {
			continue
		}
		if last == nil || p.topicRef != last.topicRef {
			response.Topics = append(response.Topics, kmsg.FetchResponseTopic{Topic: p.name, TopicID: p.id})
		}
		t := &response.Topics[len(response.Topics)-1]
		result := f.describe(p)
		if p.err != nil && f.req.Version >= firstReferringFetch {
			result.CurrentLeader.LeaderID, result.CurrentLeader.LeaderEpoch = moved.leaderAfter(f.open, p.err, p.partition)
		}
		t.Partitions, response.records = append(t.Partitions, result), append(response.records, p.page.Batches)
		sent, last = sent+p.page.Bytes, p
	}
	f.metrics.CountSent(sent)
	response.leaders, response.ThrottleMillis = moved.endpoints, f.throttle(auth.ConsumerByteRate, f.clientID, sent)
	response.budget, response.pinned, f.pinned = f.coldResponses, f.pinned, 0
	return response
}

// describe notes what it tells the client.
func (f *fetcher) describe(p *fetchPart) (result kmsg.FetchResponseTopicPartition) {
	result.Default()
	result.Partition, p.told = p.index, p.page.StreamInfo
	if p.err != nil {
		result.HighWatermark, result.ErrorCode, p.told.End = -1, f.errorCode(kmsg.Fetch, p.err), -1
		switch {
		case result.ErrorCode == kerr.KafkaStorageError.Code && f.req.Version < 6:
			result.ErrorCode = kerr.NotLeaderForPartition.Code // such clients predate that code
		case errors.Is(p.err, core.ErrNotFound) && f.byID, errors.Is(p.err, errUnknownTopicID):
			result.ErrorCode = kerr.UnknownTopicID.Code
			if p.known {
				result.ErrorCode = kerr.UnknownTopicOrPartition.Code // Kafka's session remembers the name
			}
		}
		if result.ErrorCode == kerr.UnknownTopicID.Code || result.ErrorCode == kerr.UnknownTopicOrPartition.Code || errors.Is(p.err, auth.ErrDenied) {
			result.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
		}
		return result
	}
	result.HighWatermark, result.LastStableOffset, result.LogStartOffset = p.page.End, p.page.Stable, p.page.Start
	if p.read.Committed {
		result.AbortedTransactions = make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, len(p.page.Aborted))
		for i, a := range p.page.Aborted {
			result.AbortedTransactions[i].ProducerID, result.AbortedTransactions[i].FirstOffset = a.ProducerID, a.First
		}
	}
	return result
}
