// Package durable is the Durable Streams dialect: that open protocol's headers, offsets and events. The protocol calls
// a topic a stream. This package only parses requests and writes responses, and calls package topics to do the work.
package durable

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/http/internal/proxy"
	"github.com/pico/pico/http/internal/topics"
	"github.com/pico/pico/http/internal/web"
)

// The dialect's headers, in net/http's canonical form.
const (
	headerNextOffset = "Stream-Next-Offset"
	headerSeq        = "Stream-Seq"
	headerCursor     = "Stream-Cursor"
	headerEncoding   = "Stream-Sse-Data-Encoding"
)

var names = topics.HeaderNames{
	ProducerID: "Producer-Id", ProducerEpoch: "Producer-Epoch", ProducerSeq: "Producer-Seq",
	ExpectedSeq: "Producer-Expected-Seq", ReceivedSeq: "Producer-Received-Seq",
	TTL: "Stream-Ttl", ExpiresAt: "Stream-Expires-At", Closed: "Stream-Closed", UpToDate: "Stream-Up-To-Date",
}

const (
	allowedMethods = "DELETE, GET, HEAD, POST, PUT"
	// An offset is a record's seq, padded to offsetDigits so that offsets sort as text.
	offsetDigits = 19
)

// operations has the right that each method needs on an existing topic.
var operations = map[string]auth.Operation{
	http.MethodPost: auth.Write, http.MethodGet: auth.Read, http.MethodHead: auth.Describe, http.MethodDelete: auth.Delete,
}

type handler struct{ service *topics.Service }

// New returns the dialect's handler. It must not sit behind a [http.ServeMux],
// which would clean and redirect the paths that name topics.
func New(service *topics.Service) http.Handler {
	return service.Errors.Handle(handler{service}.dispatch)
}

func (h handler) dispatch(w http.ResponseWriter, r *http.Request) error {
	if err := checkSupport(r); err != nil {
		return err
	}
	if r.Method == http.MethodPut {
		return h.create(w, r)
	}
	operation, allowed := operations[r.Method]
	if !allowed {
		w.Header().Set("Allow", allowedMethods)
		return fmt.Errorf("%w: use one of %s", web.ErrMethod, allowedMethods)
	}
	t, err := h.service.Open(r.Context(), h.service.Caller(r), operation, r.URL.Path)
	switch {
	case err != nil:
		return err
	case r.Method == http.MethodPost:
		return h.append(w, r, t)
	case r.Method == http.MethodDelete:
		return t.Delete(w, r)
	}
	partition, err := partitionOf(r, t)
	if err != nil {
		return err
	}
	return partition.Serve(w, routed(r, nil), func() error {
		if r.Method == http.MethodHead {
			return inspect(w, r, t, partition)
		}
		return h.read(w, r, t, partition)
	})
}

// routed prepares a request for the partition's owner. The body may be nil.
func routed(r *http.Request, body *web.Body) proxy.Request {
	return proxy.Request{Request: r, Dialect: func(a cluster.Addresses) string { return a.Durable }, Body: body}
}

// checkSupport rejects the features that Pico lacks, which would otherwise be mistaken for plain requests.
func checkSupport(r *http.Request) error {
	if strings.Contains(r.URL.Path+"/", "/__ds/") {
		return fmt.Errorf("%w: Pico has no subscriptions, and their paths under __ds are reserved", web.ErrNotImplemented)
	}
	for name := range r.Header {
		if strings.HasPrefix(name, "Stream-Fork") {
			return fmt.Errorf("%w: Pico cannot fork a stream", web.ErrNotImplemented)
		}
		if strings.HasPrefix(name, "Pico-") {
			return web.BadRequest("%.100s is a header of Pico's own protocol, and this address speaks Durable Streams", name)
		}
	}
	return nil
}

// partitionOf reads the partition parameter, which Pico adds to the protocol for topics with several partitions.
func partitionOf(r *http.Request, t topics.Topic) (topics.Partition, error) {
	query := r.URL.Query()
	return t.PartitionNamed(query.Get("partition"), query.Has("partition"))
}

// closes ignores any value but true, as the protocol requires.
func closes(r *http.Request) bool { return strings.EqualFold(r.Header.Get(names.Closed), "true") }

func formatOffset(seq int64) string { return fmt.Sprintf("%0*d", offsetDigits, seq) }

func inspect(w http.ResponseWriter, r *http.Request, t topics.Topic, partition topics.Partition) error {
	info, err := partition.Stat(r.Context())
	if err != nil {
		return err
	}
	names.DescribeTopic(w, t)
	w.Header().Set(headerNextOffset, formatOffset(info.End))
	web.SetFlag(w, names.Closed, info.Closed)
	return nil
}
