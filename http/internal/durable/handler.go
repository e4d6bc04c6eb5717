// Package durable is the Durable Streams dialect: the open protocol's headers,
// offsets and events. What a request does to a topic is in package streams.
package durable

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/http/internal/streams"
)

// The dialect's headers, spelled as net/http keys them.
const (
	headerNextOffset = "Stream-Next-Offset"
	headerSeq        = "Stream-Seq"
	headerCursor     = "Stream-Cursor"
	headerEncoding   = "Stream-Sse-Data-Encoding"
)

var words = streams.Vocabulary{
	ProducerID: "Producer-Id", ProducerEpoch: "Producer-Epoch", ProducerSeq: "Producer-Seq",
	ExpectedSeq: "Producer-Expected-Seq", ReceivedSeq: "Producer-Received-Seq",
	TTL: "Stream-Ttl", ExpiresAt: "Stream-Expires-At", Closed: "Stream-Closed", UpToDate: "Stream-Up-To-Date",
}

const (
	allowedMethods = "DELETE, GET, HEAD, POST, PUT"
	// An offset is a record's seq, in so many digits that offsets sort as text.
	offsetDigits = 19
)

type handler struct{ service *streams.Service }

// New returns the dialect's handler. It must not sit behind a [http.ServeMux],
// which would clean and redirect the paths that name topics.
func New(service *streams.Service) http.Handler { return handler{service} }

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h.dispatch(w, r); err != nil {
		h.service.Fail(w, r, err)
	}
}

func (h handler) dispatch(w http.ResponseWriter, r *http.Request) error {
	if err := checkSupport(r); err != nil {
		return err
	}
	var serve func(http.ResponseWriter, *http.Request, streams.Stream) error
	var operation auth.Operation
	switch r.Method {
	case http.MethodPut:
		return h.create(w, r)
	case http.MethodPost:
		serve, operation = h.append, auth.Write
	case http.MethodGet:
		serve, operation = atOwner(read), auth.Read
	case http.MethodHead:
		serve, operation = atOwner(inspect), auth.Describe
	case http.MethodDelete:
		serve, operation = remove, auth.Delete
	default:
		w.Header().Set("Allow", allowedMethods)
		return fmt.Errorf("%w: use one of %s", streams.ErrMethod, allowedMethods)
	}
	stream, err := h.service.Open(r.Context(), h.service.Caller(r), operation, r.URL.Path)
	if err != nil {
		return err
	}
	return serve(w, r, stream)
}

// routed is r, for the owner of its partition. Body may be nil.
func routed(r *http.Request, body *streams.Body) streams.Request {
	return streams.Request{Request: r, Dialect: func(a cluster.Addresses) string { return a.Durable }, Body: body}
}

// atOwner is for a request with no body.
func atOwner(serve func(http.ResponseWriter, *http.Request, streams.Stream) error) func(http.ResponseWriter, *http.Request, streams.Stream) error {
	return func(w http.ResponseWriter, r *http.Request, stream streams.Stream) error {
		partition, err := partitionOf(r, stream)
		if err != nil {
			return err
		}
		return partition.Serve(w, routed(r, nil), func() error { return serve(w, r, stream) })
	}
}

// checkSupport refuses what would otherwise be taken for a plain request.
func checkSupport(r *http.Request) error {
	if strings.Contains(r.URL.Path+"/", "/__ds/") {
		return fmt.Errorf("%w: Pico has no subscriptions, and their paths under __ds are reserved", streams.ErrNotImplemented)
	}
	for name := range r.Header {
		if strings.HasPrefix(name, "Stream-Fork") {
			return fmt.Errorf("%w: Pico cannot fork a stream", streams.ErrNotImplemented)
		}
		if strings.HasPrefix(name, "Pico-") {
			return streams.BadRequest("%.100s is a header of Pico's own protocol, and this address speaks Durable Streams", name)
		}
	}
	return nil
}

// partitionOf takes a parameter that the protocol lacks, for a topic with several.
func partitionOf(r *http.Request, stream streams.Stream) (streams.Partition, error) {
	query := r.URL.Query()
	return stream.Named(query.Get("partition"), query.Has("partition"))
}

// closes ignores any value but true, as the protocol requires.
func closes(r *http.Request) bool { return strings.EqualFold(r.Header.Get(words.Closed), "true") }

func formatOffset(seq int64) string { return fmt.Sprintf("%0*d", offsetDigits, seq) }

func parseOffset(text string) (int64, error) {
	seq, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, streams.BadRequest("offset must be -1, now or a %s that this server gave, not %.100q", headerNextOffset, text)
	}
	return int64(seq), nil
}

func inspect(w http.ResponseWriter, r *http.Request, stream streams.Stream) error {
	partition, err := partitionOf(r, stream)
	if err != nil {
		return err
	}
	info, err := partition.Stat(r.Context())
	if err != nil {
		return err
	}
	words.DescribeTopic(w, stream)
	w.Header().Set(headerNextOffset, formatOffset(info.End))
	streams.SetFlag(w, words.Closed, info.Closed)
	return nil
}

func remove(w http.ResponseWriter, r *http.Request, stream streams.Stream) error {
	err := stream.Delete(r.Context())
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}
