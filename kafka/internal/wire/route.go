package wire

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The limits on the size of a request. Only a request whose elements are counted before it is decoded may be large.
const (
	MaxFrameBytes     = 100 << 20 // Kafka's socket.request.max.bytes
	MaxCountedBytes   = 32 << 20
	MaxUncountedBytes = 1 << 20
	MaxSmallBytes     = 64 << 10
	// MaxLoginBytes applies until a client has logged in. Such a frame takes nothing from the shared budgets.
	MaxLoginBytes = 1<<smallestClass - startBytes
)

// Reply is the second phase of a request. It runs on the connection's writer, once every earlier request has
// been answered. The writer sets the response's version, and sends nothing for a nil response.
type Reply func(ctx context.Context) kmsg.Response

// Answered returns a reply whose response is already known.
func Answered(response kmsg.Response) Reply {
	return func(context.Context) kmsg.Response { return response }
}

// Route says how one API is served. Make it with [Handle] or [HandleEarly], and then call its options.
type Route struct {
	Key                                   kmsg.Key
	MinVersion, MaxVersion, MinAdvertised int16
	MaxBytes                              int
	Layout                                Layout // nil if the request's elements are not counted
	BeforeLogin, Unlisted                 bool
	// Admit is the first phase. It runs on the connection's reader, perhaps before earlier requests are answered.
	Admit func(context.Context, *Call, kmsg.Request) Reply

	retryCode               *kerr.Error
	overlaps, parked, timed bool
	timeout                 time.Duration // 0 stands for the call's Timeout
	otherVersions           func() kmsg.Response
}

// Handle routes a range of versions to a handler that does all its work in the second phase.
func Handle[R kmsg.Request](minVersion, maxVersion int16, answer func(context.Context, *Call, R) kmsg.Response) Route {
	return HandleEarly(minVersion, maxVersion, func(_ context.Context, c *Call, req R) Reply {
		return func(ctx context.Context) kmsg.Response { return answer(ctx, c, req) }
	})
}

// HandleEarly routes a range of versions to a handler that has work to do in the first phase.
func HandleEarly[R kmsg.Request](minVersion, maxVersion int16, admit func(context.Context, *Call, R) Reply) Route {
	var none R
	return Route{
		Key: kmsg.Key(none.Key()), MinVersion: minVersion, MaxVersion: maxVersion, MinAdvertised: minVersion,
		MaxBytes: MaxUncountedBytes, retryCode: kerr.CoordinatorNotAvailable,
		Admit: func(ctx context.Context, c *Call, req kmsg.Request) Reply { return admit(ctx, c, req.(R)) },
	}
}

// AdvertisedFrom advertises old versions that are not served, as Kafka does.
func (r Route) AdvertisedFrom(version int16) Route {
	r.MinAdvertised = version
	return r
}

// UpTo sets the size of the largest request.
func (r Route) UpTo(bytes int) Route {
	r.MaxBytes = bytes
	return r
}

// CountedBy estimates a request's memory from the elements that its layout counts, and so allows it [MaxCountedBytes].
func (r Route) CountedBy(l Layout) Route {
	r.Layout, r.MaxBytes = l, MaxCountedBytes
	return r
}

// RetryOn sets the code on which every client retries this API. The default is COORDINATOR_NOT_AVAILABLE.
func (r Route) RetryOn(code *kerr.Error) Route {
	r.retryCode = code
	return r
}

// ScaledTimeout ends the reply's context after [StoreTimeout], or later if the request has very many elements.
func (r Route) ScaledTimeout() Route { return r.FixedTimeout(0) }

// FixedTimeout ends the reply's context after the same time for every request.
func (r Route) FixedTimeout(timeout time.Duration) Route {
	r.timed, r.timeout = true, timeout
	return r
}

// Overlaps marks an API whose requests may be in progress together on one connection. They have budgets of
// their own, and are not copied: the request's byte fields are valid only during the first phase.
func (r Route) Overlaps() Route {
	r.overlaps = true
	return r
}

// Parks marks a long poll: it waits for other clients, and changes no topic. Its reply's context ends as soon
// as the connection stops listening, and a later overlapping request does not wait for it.
func (r Route) Parks() Route {
	r.parked = true
	return r
}

// NeedsNoLogin marks a request that is served before the client has logged in.
func (r Route) NeedsNoLogin() Route {
	r.BeforeLogin = true
	return r
}

// Hidden keeps an API out of ApiVersions. Its handler only says why it is refused.
func (r Route) Hidden() Route {
	r.Unlisted = true
	return r
}

// Negotiates marks ApiVersions. Its response header never has tagged fields, because the client does not know yet
// which headers the server writes. A request in an unserved version gets otherVersions in v0, which every client reads.
func (r Route) Negotiates(otherVersions func() kmsg.Response) Route {
	r.otherVersions = otherVersions
	return r
}

func (r *Route) serves(version int16) bool { return r.MinVersion <= version && version <= r.MaxVersion }
