// Package native is Pico's own HTTP dialect: its headers, parameters and formats.
// What a request does to a topic is in package streams.
package native

import (
	_ "embed" // for the description
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/http/internal/streams"
)

// The dialect's headers, spelled as net/http keys them.
const (
	headerPartitions     = "Pico-Partitions"
	headerRetentionMs    = "Pico-Retention-Ms"
	headerRetentionBytes = "Pico-Retention-Bytes"
	headerKafkaTopic     = "Pico-Kafka-Topic"
	headerPartition      = "Pico-Partition"
	headerDuplicate      = "Pico-Duplicate"
	headerKey            = "Pico-Key"
	headerMatchSeq       = "Pico-Match-Seq"
	headerTrimSeq        = "Pico-Trim-Seq"
	headerStartSeq       = "Pico-Start-Seq"
	headerNextSeq        = "Pico-Next-Seq"
	headerTimestamp      = "Pico-Timestamp"
	headerCursor         = "Pico-Cursor"
	headerLastEventID    = "Last-Event-Id"
	headerIfNoneMatch    = "If-None-Match"
)

var words = streams.Vocabulary{
	ProducerID: "Pico-Producer-Id", ProducerEpoch: "Pico-Producer-Epoch", ProducerSeq: "Pico-Producer-Seq",
	ExpectedSeq: "Pico-Expected-Seq", ReceivedSeq: "Pico-Received-Seq",
	TTL: "Pico-Ttl", ExpiresAt: "Pico-Expires-At", Closed: "Pico-Closed", UpToDate: "Pico-Up-To-Date",
}

// OpenAPI describes the dialect.
//
//go:embed openapi.yaml
var OpenAPI string

// SettingsPrefix begins the path of a topic's settings.
const SettingsPrefix = "/_streams/"

// operation is what a method does, and all that a request may say to it.
type operation struct {
	serve      func(handler, http.ResponseWriter, request) error
	parameters []string
	headers    []string
}

// A resource is a kind of path, with its operations by method.
type resource map[string]operation

var (
	readParameters = []string{"partition", "seq", "since", "last", "count", "bytes", "format", "live", "cursor"}

	topicResource = resource{
		http.MethodPut: {serve: handler.create, headers: []string{
			headerPartitions, headerRetentionMs, headerRetentionBytes, words.TTL, words.ExpiresAt, words.Closed,
		}},
		http.MethodPost: {serve: handler.post, parameters: []string{"partition", "lines"}, headers: []string{
			headerKey, headerMatchSeq, headerTrimSeq, words.Closed, words.ProducerID, words.ProducerEpoch, words.ProducerSeq,
		}},
		http.MethodGet:    {serve: handler.read, parameters: readParameters, headers: []string{headerIfNoneMatch, headerLastEventID}},
		http.MethodHead:   {serve: handler.head, parameters: readParameters, headers: []string{headerIfNoneMatch}},
		http.MethodDelete: {serve: handler.delete},
	}
	listResource     = resource{http.MethodGet: {serve: handler.list, parameters: []string{"prefix", "limit", "start_after"}}}
	settingsResource = resource{http.MethodGet: {serve: handler.showSettings}, http.MethodPatch: {serve: handler.patchSettings}}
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
	found, path := topicResource, r.URL.Path
	switch {
	case path == "/":
		found = listResource
	case strings.HasPrefix(path, SettingsPrefix):
		found, path = settingsResource, path[len(SettingsPrefix)-1:]
	case path == "/_groups", strings.HasPrefix(path, "/_groups/"):
		return streams.BadRequest("the paths under /_groups are reserved")
	}
	op, ok := found[r.Method]
	if !ok {
		allowed := strings.Join(slices.Sorted(maps.Keys(found)), ", ")
		w.Header().Set("Allow", allowed)
		return fmt.Errorf("%w: this path takes %s", streams.ErrMethod, allowed)
	}
	checked, err := newRequest(r, h.service.Caller(r), op)
	if err != nil {
		return err
	}
	checked.path = path
	return op.serve(h, w, checked)
}

func (h handler) open(r request, operation auth.Operation) (streams.Stream, error) {
	return h.service.Open(r.Context(), r.who, operation, r.path)
}
