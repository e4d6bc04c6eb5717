// Package native is Pico's own HTTP dialect: its headers, parameters and formats. It only parses requests and writes
// responses, and calls package topics to do the work.
package native

import (
	_ "embed" // for openapi.yaml
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/http/internal/proxy"
	"github.com/pico/pico/http/internal/topics"
	"github.com/pico/pico/http/internal/web"
)

// The dialect's headers, in net/http's canonical form.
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

var names = topics.HeaderNames{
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

// operation is a method's handler, with all the parameters and headers that it accepts.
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
			headerPartitions, headerRetentionMs, headerRetentionBytes, names.TTL, names.ExpiresAt, names.Closed,
		}},
		http.MethodPost: {serve: handler.post, parameters: []string{"partition", "lines"}, headers: []string{
			headerKey, headerMatchSeq, headerTrimSeq, names.Closed, names.ProducerID, names.ProducerEpoch, names.ProducerSeq,
			proxy.HeaderFindOriginal,
		}},
		http.MethodGet:    {serve: handler.read, parameters: readParameters, headers: []string{headerIfNoneMatch, headerLastEventID}},
		http.MethodHead:   {serve: handler.head, parameters: readParameters, headers: []string{headerIfNoneMatch}},
		http.MethodDelete: {serve: handler.delete},
	}
	listResource     = resource{http.MethodGet: {serve: handler.list, parameters: []string{"prefix", "limit", "start_after"}}}
	settingsResource = resource{http.MethodGet: {serve: handler.showSettings}, http.MethodPatch: {serve: handler.patchSettings}}
)

type handler struct{ service *topics.Service }

// New returns the dialect's handler. It must not sit behind a [http.ServeMux],
// which would clean and redirect the paths that name topics.
func New(service *topics.Service) http.Handler {
	return service.Errors.Handle(handler{service}.dispatch)
}

func (h handler) dispatch(w http.ResponseWriter, r *http.Request) error {
	found, path := topicResource, r.URL.Path
	switch {
	case path == "/":
		found = listResource
	case strings.HasPrefix(path, SettingsPrefix):
		found, path = settingsResource, path[len(SettingsPrefix)-1:]
	case path == "/_groups", strings.HasPrefix(path, "/_groups/"):
		return web.BadRequest("the paths under /_groups are reserved")
	}
	op, ok := found[r.Method]
	if !ok {
		allowed := strings.Join(slices.Sorted(maps.Keys(found)), ", ")
		w.Header().Set("Allow", allowed)
		return fmt.Errorf("%w: this path takes %s", web.ErrMethod, allowed)
	}
	checked, err := newRequest(r, h.service.Caller(r), op)
	if err != nil {
		return err
	}
	checked.path = path
	return op.serve(h, w, checked)
}

func (h handler) open(r request, operation auth.Operation) (topics.Topic, error) {
	return h.service.Open(r.Context(), r.who, operation, r.path)
}
