// Package native is Pico's own HTTP dialect: its headers, parameters, formats and
// errors. What a request does to a topic is in package streams.
package native

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"github.com/pico/pico/http/internal/streams"
	"github.com/pico/pico/internal/broker"
)

// The dialect's headers, spelled as net/http keys them.
const (
	headerPartitions = "Pico-Partitions"
	headerPartition  = "Pico-Partition"
	headerKey        = "Pico-Key"
	headerKafkaTopic = "Pico-Kafka-Topic"
	headerStartSeq   = "Pico-Start-Seq"
	headerNextSeq    = "Pico-Next-Seq"
	headerTimestamp  = "Pico-Timestamp"
	headerUpToDate   = "Pico-Up-To-Date"
)

const allowedMethods = "GET, HEAD, POST, PUT, DELETE"

// operation is what a method does, and all that a request may say to it.
type operation struct {
	serve      func(*handler, http.ResponseWriter, request) error
	parameters []string
	headers    []string
}

type handler struct {
	service    *streams.Service
	logger     *slog.Logger
	operations map[string]operation
	origins    *http.CrossOriginProtection
}

// New returns the dialect's handler. It must not sit behind a [http.ServeMux],
// which would clean and redirect the paths that name topics.
func New(service *streams.Service, logger *slog.Logger) http.Handler {
	readParameters := []string{"partition", "seq", "count", "bytes", "format"}
	return &handler{
		service: service, logger: logger, origins: http.NewCrossOriginProtection(),
		operations: map[string]operation{
			http.MethodPut:    {serve: (*handler).create, headers: []string{headerPartitions}},
			http.MethodPost:   {serve: (*handler).append, parameters: []string{"partition", "lines"}, headers: []string{headerKey}},
			http.MethodGet:    {serve: (*handler).read, parameters: readParameters},
			http.MethodHead:   {serve: (*handler).inspect, parameters: []string{"partition"}},
			http.MethodDelete: {serve: (*handler).delete},
		},
	}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h.dispatch(w, r); err != nil {
		h.fail(w, r, err)
	}
}

func (h *handler) dispatch(w http.ResponseWriter, r *http.Request) error {
	// A page on any site can make its visitor's browser POST to loopback.
	if h.origins.Check(r) != nil {
		return errCrossOrigin
	}
	if err := checkPath(r); err != nil {
		return err
	}
	op, ok := h.operations[r.Method]
	if !ok {
		w.Header().Set("Allow", allowedMethods)
		return fmt.Errorf("%w: use one of %s", errMethod, allowedMethods)
	}
	checked, err := newRequest(r, broker.Anonymous(), op)
	if err != nil {
		return err
	}
	return op.serve(h, w, checked)
}

func checkPath(r *http.Request) error {
	switch path := r.URL.Path; {
	case path == "/" && r.Method == http.MethodGet:
		return unsupported("listing topics")
	case strings.HasPrefix(path, "/_streams/"), path == "/_groups", strings.HasPrefix(path, "/_groups/"):
		return unsupported("the API under /_streams/ and /_groups, whose paths are reserved,")
	}
	return nil
}

func (h *handler) open(r request) (streams.Stream, error) {
	return h.service.Open(r.Context(), r.who, r.URL.Path)
}
