package lanes

import (
	"slices"
	"time"
)

const (
	// Besides the bytes of inline batches, the catalog gets at most batchOverhead for each batch of either lane, and
	// about entryOverhead for each entry.
	batchOverhead, entryOverhead = 80, 192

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

	tokens   float64
	filledAt time.Time
	// used is all that the node has put in the catalog. Of that, unavoidable is what any lane costs.
	used, unavoidable fading
	// insertSeconds is a moving average, weighted by time.
	insertSeconds fading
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
	return b.share / max(b.insertSeconds.at(now)/slowInsert.Seconds(), 1)
}

// inlineRate is the part of the rate that is left for inline batches. Light senders need some, whatever others do.
func (b *budget) inlineRate(now time.Time) float64 {
	rate := b.rate(now)
	return max(rate-b.unavoidable.rate(now), rate/4)
}

// capacity is the most tokens that the bucket holds.
func (b *budget) capacity(now time.Time) float64 { return b.inlineRate(now) * b.burst.Seconds() }

func (b *budget) fill(now time.Time) {
	b.tokens, b.filledAt = b.inlineRate(now)*min(b.tokens/b.inlineRate(now)+now.Sub(b.filledAt).Seconds(), b.burst.Seconds()), now
}

// take spends the tokens for an inline batch, if there are enough.
func (b *budget) take(now time.Time, bytes int64) bool {
	b.fill(now)
	enough := b.tokens >= float64(bytes+batchOverhead)
	if enough {
		b.spend(now, bytes)
	}
	return enough
}

// takeRegardless spends as many of the tokens for an inline batch as there are.
func (b *budget) takeRegardless(now time.Time, bytes int64) {
	b.fill(now)
	b.spend(now, bytes)
}

func (b *budget) spend(now time.Time, bytes int64) {
	b.tokens = max(b.tokens-float64(bytes+batchOverhead), 0)
	b.used.add(now, float64(bytes+batchOverhead))
}

// untilRoomFor is how long after a failed take the same take would succeed.
func (b *budget) untilRoomFor(now time.Time, bytes int64) time.Duration {
	return time.Duration((float64(bytes+batchOverhead) - b.tokens) / b.inlineRate(now) * float64(time.Second))
}

func (b *budget) noteReference(now time.Time) { b.noteUnavoidable(now, batchOverhead) }

func (b *budget) noteInsert(now time.Time, took time.Duration) {
	b.noteUnavoidable(now, entryOverhead)
	weight := 1 - b.insertSeconds.remaining(now)
	b.insertSeconds.add(now, weight*min(took, mostShrinking*slowInsert).Seconds())
}

func (b *budget) noteUnavoidable(now time.Time, bytes float64) {
	b.used.add(now, bytes)
	b.unavoidable.add(now, bytes)
}
