package topic

import "time"

// Expiry is when a topic is deleted by itself. The zero Expiry is never.
type Expiry struct {
	Kind ExpiryKind
	// Millis is a length of time if Kind is [WhenIdle], and else a Unix time.
	Millis int64
}

// ExpiryKind is the ways to expire, as the catalog stores them.
type ExpiryKind string

// The kinds of [Expiry].
const (
	Never    ExpiryKind = ""
	WhenIdle ExpiryKind = "idle"
	AtTime   ExpiryKind = "time"
)

// maxIdleSlack is the most by which a topic outlives its idle time.
const maxIdleSlack = time.Hour

// Deadline is the Unix time in milliseconds at which a topic expires that is used
// at now. An idle time gets a tenth more, so that not every use must move it.
func (e Expiry) Deadline(now time.Time) int64 {
	if e.Kind != WhenIdle {
		return e.Millis
	}
	return now.UnixMilli() + e.Millis + min(e.Millis/10, maxIdleSlack.Milliseconds())
}

// NeedsRenewal reports whether a use at now must move the deadline.
func (e Expiry) NeedsRenewal(deadline int64, now time.Time) bool {
	return e.Kind == WhenIdle && deadline < now.UnixMilli()+e.Millis
}
