// Package fetch answers the APIs that read partitions: Fetch, ListOffsets and OffsetForLeaderEpoch.
// It reads through the broker, and changes nothing there.
package fetch

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/budget"
	"github.com/pico/pico/internal/piece"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

const (
	// maxResponseRecordBytes is exceeded only by a first batch that is larger.
	maxResponseRecordBytes = 16 << 20
	maxFetchWait           = 10 * time.Minute

	readCommitted             = 1
	firstByID, firstWithHints = 13, 16
)

// Layout is the layout of a Fetch request.
var Layout = wire.Object(
	wire.Between(0, 14, wire.Fixed(4)), wire.Fixed(13), wire.Since(7, wire.Fixed(8)),
	wire.Objects(wire.TopicByIDSince(firstByID),
		wire.Objects(wire.Fixed(16), wire.Since(5, wire.Fixed(8)), wire.Since(9, wire.Fixed(4)), wire.Since(12, wire.Fixed(4)))),
	wire.Since(7, wire.Objects(wire.TopicByIDSince(firstByID), wire.Indexes)), wire.Since(11, wire.Text))

// Throttle holds clients to their quotas.
type Throttle interface {
	// Spend counts bytes against a quota, and returns the throttle time in milliseconds.
	Spend(c *wire.Call, quota string, bytes int) int32
	// Burst returns how many bytes a client may use at once, up to limit.
	Burst(c *wire.Call, quota string, limit int) int
}

// Handler answers Fetch.
type Handler struct {
	// These are shared by all connections. See maxColdBytes and maxSessionPartitions.
	ColdBytes, SessionPartitions *semaphore.Weighted

	// coldLimit is the size of ColdBytes.
	coldLimit int
	broker    *broker.Broker
	throttle  Throttle
	countSent func(bytes int)
}

// NewHandler returns a Handler that reports the size of each response's records to countSent.
func NewHandler(b *broker.Broker, scale budget.Scale, throttle Throttle, countSent func(bytes int)) *Handler {
	coldLimit := scale.Of(maxColdBytes)
	return &Handler{
		ColdBytes: semaphore.NewWeighted(int64(coldLimit)), SessionPartitions: semaphore.NewWeighted(maxSessionPartitions),
		coldLimit: coldLimit, broker: b, throttle: throttle, countSent: countSent,
	}
}

// fetcher is one Fetch request in progress, on its session's active partitions.
type fetcher struct {
	handler *Handler
	call    *wire.Call
	*session
	req      *kmsg.FetchRequest
	maxBytes int
	// overQuota leaves the records out, or a client could avoid its quota by reconnecting.
	overQuota bool

	// What the last pass over the partitions found.
	bytes  int
	cold   []*part // the partitions that only the store can serve
	urgent bool    // a partition has an error, or more records than fit

	loan   *core.Loan // the files of the cold partitions
	pinned int        // how much of the handler's ColdBytes this request holds
}

// Fetch waits for records until the request's MaxWaitMillis has passed, or the connection stops reading. v7 adds sessions, v9
// checks of leader epochs, and v13 topic ids. Like Kafka 4, it sends zstd batches in every version.
func (h *Handler) Fetch(parked context.Context, c *wire.Call, req *kmsg.FetchRequest) kmsg.Response {
	s, refused := wire.State[sessionSlot](c.Client).resume(req, h.SessionPartitions)
	if refused != nil {
		return &kmsg.FetchResponse{ErrorCode: c.Count(refused)}
	}
	if s.id == 0 {
		defer s.close()
	} else {
		defer s.afterResponse()
	}
	f := &fetcher{handler: h, call: c, session: s, req: req, overQuota: h.throttle.Spend(c, auth.ConsumerByteRate, 0) > 0}
	if !f.overQuota {
		f.maxBytes = min(max(int(req.MaxBytes), 0), h.throttle.Burst(c, auth.ConsumerByteRate, maxResponseRecordBytes))
	}
	wait := min(wire.Millis(req.MaxWaitMillis), maxFetchWait)

	// A client that has only closed its side, or whose node is draining, still gets the records that are there.
	ctx, cancel := context.WithTimeout(c.Open(), c.Timeout)
	defer cancel()
	f.readActive(ctx, s.id != 0)
	if wait > 0 && !f.ready() && !f.overQuota {
		f.poll(parked, wait)
	}
	if len(f.cold) > 0 && !f.overQuota {
		f.loan = new(core.Loan)
		defer func() { // nothing is left once the response holds them
			f.unpin(f.pinned)
			f.loan.Return(false)
		}()
		f.readCold()
	}
	return f.response()
}

// readActive reads the active partitions as they are now. With watch, it first subscribes to their changes.
func (f *fetcher) readActive(ctx context.Context, watch bool) {
	f.wake()
	var t lookup.Topic
	var unread []core.StreamID
	for i, p := range f.active {
		if i == 0 || p.Ref != f.active[i-1].Ref {
			t = lookup.Find(ctx, f.handler.broker, f.call.Principal, auth.Read, p.Ref)
		}
		p.known = p.known || t.Err == nil
		p.partition, _, p.err = t.LedPartition(p.index, max(p.leaderEpoch, lookup.NoEpoch))
		if p.err == nil && p.told.End < 0 {
			unread = append(unread, p.partition.Stream())
		}
	}
	f.handler.broker.Preload(ctx, unread)
	if watch {
		for _, p := range f.active {
			f.watch(ctx, p)
		}
	}
	f.readTails(ctx)
}

// ready reports whether there is no reason to wait. As on Kafka, a reader of old records ignores MinBytes.
func (f *fetcher) ready() bool {
	return f.urgent || len(f.cold) > 0 || f.bytes >= int(f.req.MinBytes) || len(f.parts) == 0
}

// readTails reads, in order, the records that are in memory, and notes the partitions that need the store.
func (f *fetcher) readTails(ctx context.Context) {
	f.bytes, f.cold, f.urgent = 0, nil, false
	left := f.maxBytes
	for _, p := range f.active {
		p.page = core.LentPage{}
		if p.err == nil {
			first := f.bytes == 0 && len(f.cold) == 0 && !f.overQuota
			p.read = core.Read{
				From: p.from, MaxBytes: max(min(p.maxBytes, left), 0), AtLeastOne: first, TailOnly: true,
				Committed: f.req.IsolationLevel == readCommitted,
			}
			p.page, p.err = p.partition.Lend(ctx, p.read, nil)
		}
		switch {
		case p.err != nil:
			f.urgent = true
		case p.page.Cold:
			f.cold = append(f.cold, p)
			if len(f.cold) == 1 {
				// Clients move the partitions that were served to the back. So keeping room for the first cold
				// partition gives each cold partition a turn, even beside busy tails.
				left -= min(p.maxBytes, left/2)
			}
		default:
			f.bytes += p.page.Bytes
			left -= p.page.Bytes
			f.urgent = f.urgent || p.hasMore()
		}
	}
}

// poll reads again at each change, until the fetch is ready or has waited enough.
func (f *fetcher) poll(parked context.Context, wait time.Duration) {
	timer := time.NewTimer(wait)
	defer timer.Stop()
	ctx, cancel := context.WithTimeout(f.call.Open(), wait+f.call.Timeout)
	defer cancel()

	if f.id == 0 {
		f.readActive(ctx, true)
	}
	for !f.ready() {
		select {
		case <-f.changed:
			f.readActive(ctx, true)
		case <-timer.C:
			return
		case <-f.call.ReaderBlocked():
			return
		case <-parked.Done():
			return
		}
	}
}

// response hands the pinned bytes and the loan to a new response. In a session it leaves out partitions that have nothing new.
func (f *fetcher) response() *splicedResponse {
	response := &splicedResponse{FetchResponse: kmsg.FetchResponse{SessionID: f.id}, records: make([]piece.List, 0, len(f.active))}
	var sent int
	var last *part
	hints := lookup.LeaderHints{Cluster: f.handler.broker.Cluster(), Client: f.call.Client}
	for _, p := range f.active {
		// A large first batch from the store can leave less room than the tails took.
		if sent > 0 && sent+p.page.Bytes > f.maxBytes {
			p.dropRecords()
		}
		if p.err == nil && p.page.Bytes == 0 && p.page.StreamInfo == p.told {
			continue
		}
		if last == nil || p.Ref != last.Ref {
			response.Topics = append(response.Topics, kmsg.FetchResponseTopic{Topic: p.Name, TopicID: p.ID})
		}
		t := &response.Topics[len(response.Topics)-1]
		result := f.describe(p)
		if p.err != nil && f.req.Version >= firstWithHints {
			result.CurrentLeader.LeaderID, result.CurrentLeader.LeaderEpoch = hints.After(f.call.Open(), p.err, p.partition)
		}
		t.Partitions, response.records = append(t.Partitions, result), append(response.records, p.page.Pieces)
		sent, last = sent+p.page.Bytes, p
	}
	f.handler.countSent(sent)
	response.leaders, response.ThrottleMillis = hints.Endpoints, f.handler.throttle.Spend(f.call, auth.ConsumerByteRate, sent)
	response.budget, response.pinned, response.loan = f.handler.ColdBytes, f.pinned, f.loan
	f.pinned, f.loan = 0, nil
	return response
}

// describe returns a partition's result, and remembers what the client has been told.
func (f *fetcher) describe(p *part) (result kmsg.FetchResponseTopicPartition) {
	result.Default()
	result.Partition, p.told = p.index, p.page.StreamInfo
	if p.err != nil {
		result.HighWatermark, result.ErrorCode, p.told.End = -1, codes.Of(f.call, p.err), -1
		switch {
		case result.ErrorCode == kerr.KafkaStorageError.Code && f.req.Version < 6:
			result.ErrorCode = kerr.NotLeaderForPartition.Code // such clients predate that code
		case errors.Is(p.err, core.ErrNotFound) && f.byID, errors.Is(p.err, lookup.ErrUnknownTopicID):
			result.ErrorCode = kerr.UnknownTopicID.Code
			if p.known {
				result.ErrorCode = kerr.UnknownTopicOrPartition.Code // Kafka's session remembers the name
			}
		}
		unknown := result.ErrorCode == kerr.UnknownTopicID.Code || result.ErrorCode == kerr.UnknownTopicOrPartition.Code
		if unknown || errors.Is(p.err, auth.ErrDenied) {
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
