package lanes

import (
	"slices"
	"time"
)

const (
	// Besides the bytes of inline batches, the catalog gets at most batchOverhead for each batch of either lane, and
	// about rowOverhead for each entry.
	batchOverhead, rowOverhead = 80, 192

	// The budget shrinks in proportion as inserts take longer than slowInsert, but by a factor of mostShrinking at most.
	// A staged batch needs an insert too, so staging everything would only add to the delay.
	slowInsert    = 25 * time.Millisecond
	mostShrinking = 16
)

// A budget is a token bucket for the bytes that a node puts in the catalog.
type budget struct {
	// These are bytes a second: of the whole cluster, and this node's part.
	cluster, share float64
	// burst is for how long unused tokens are kept.
	burst time.Duration

	tokens  float64
	spentAt time.Time
	// used is all that the node has put in the catalog. Of that, unavoidable is what any lane costs.
	used, unavoidable fading
	inserts           insertTimes
	throttled         bool
}

func newBudget(cluster float64, burst time.Duration) budget {
	return budget{cluster: cluster, share: cluster, burst: burst}
}

// divide gives each other node what it uses, up to an equal part of what lighter nodes have left, and takes the rest.
// Each node does the same, so a busy node can have nearly all the budget, and busy nodes come to have equal parts.
func (b *budget) divide(others []int64) {
	left := b.cluster
	for i, used := range slices.Sorted(slices.Values(others)) {
		left -= min(float64(used), left/float64(len(others)-i+1))
	}
	b.share = left
}

// rate is the bytes a second that the node may put in the catalog now.
func (b *budget) rate(now time.Time) float64 {
	if b.throttled {
		return b.share / mostShrinking
	}
	return b.share / max(b.inserts.averageSeconds(now)/slowInsert.Seconds(), 1)
}

// inlineRate is the part of the rate that is left for inline batches. Light senders need some, whatever others do.
func (b *budget) inlineRate(now time.Time) float64 {
	rate := b.rate(now)
	return max(rate-b.unavoidable.rate(now), rate/4)
}

// capacity is the most tokens that the bucket holds.
func (b *budget) capacity(now time.Time) float64 { return b.inlineRate(now) * b.burst.Seconds() }

func (b *budget) tokensAt(now time.Time) float64 {
	rate := b.inlineRate(now)
	return min(b.tokens+rate*now.Sub(b.spentAt).Seconds(), rate*b.burst.Seconds())
}

func (b *budget) hasRoom(now time.Time, bytes int64) bool {
	return b.tokensAt(now) >= float64(bytes+batchOverhead)
}

// spend takes the tokens for an inline batch, or as many as there are.
func (b *budget) spend(now time.Time, bytes int64) {
	b.tokens, b.spentAt = max(b.tokensAt(now)-float64(bytes+batchOverhead), 0), now
	b.used.add(now, float64(bytes+batchOverhead))
}

// untilRoomFor is how long it will be until hasRoom is true.
func (b *budget) untilRoomFor(now time.Time, bytes int64) time.Duration {
	return time.Duration((float64(bytes+batchOverhead) - b.tokensAt(now)) / b.inlineRate(now) * float64(time.Second))
}

func (b *budget) noteUnavoidable(now time.Time, bytes float64) {
	b.used.add(now, bytes)
	b.unavoidable.add(now, bytes)
}

// insertTimes is a moving average of how long inserts take, weighted by time.
type insertTimes struct {
	seconds fading
	// running has when each insert that is under way began, oldest first.
	running []time.Time
}

func (t *insertTimes) begin(now time.Time) { t.running = append(t.running, now) }

func (t *insertTimes) end(began, now time.Time) {
	t.seconds.set(now, t.with(began, now))
	i := slices.IndexFunc(t.running, began.Equal)
	t.running = slices.Delete(t.running, i, i+1)
}

// with is the average if an insert were to end now.
func (t *insertTimes) with(began, now time.Time) float64 {
	return t.seconds.at(now) + (1-t.seconds.remaining(now))*min(now.Sub(began), mostShrinking*slowInsert).Seconds()
}

// averageSeconds counts the oldest insert that is under way, so that an insert that hangs is noticed.
func (t *insertTimes) averageSeconds(now time.Time) float64 {
	if len(t.running) == 0 {
		return t.seconds.at(now)
	}
	return t.with(t.running[0], now)
}
