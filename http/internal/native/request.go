package native

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/pico/pico/http/internal/streams"
	"github.com/pico/pico/internal/broker"
)

// request says nothing that its operation would ignore. A client that asks for a
// condition or a producer's sequence must never be told 200 without it.
type request struct {
	*http.Request
	who   broker.Principal
	query map[string]string // by lower-case name
}

func newRequest(r *http.Request, who broker.Principal, op operation) (request, error) {
	if r.Method != http.MethodPost && hasBody(r) {
		return request{}, badRequest("%s takes no body; append records with POST", r.Method)
	}
	if err := checkHeaders(r, op); err != nil {
		return request{}, err
	}
	query, err := parseQuery(r, op)
	return request{Request: r, who: who, query: query}, err
}

func hasBody(r *http.Request) bool {
	if r.ContentLength >= 0 {
		return r.ContentLength > 0
	}
	n, _ := r.Body.Read(make([]byte, 1))
	return n > 0
}

func checkHeaders(r *http.Request, op operation) error {
	for name, values := range r.Header {
		switch {
		case slices.Contains(op.headers, name):
			if len(values) > 1 {
				return badRequest("the header %s is given %d times", name, len(values))
			}
		case asksForBehavior(name):
			return unsupported("the header %.100s on %s", name, r.Method)
		case name == "Content-Encoding" && !strings.EqualFold(values[0], "identity"):
			return unsupported("a body with Content-Encoding %.100q", values[0])
		case name == "Content-Type", name == "Accept":
			if mediaType := unsupportedMediaType(name, values); mediaType != "" {
				return unsupported("the media type %.100q in %s", mediaType, name)
			}
		}
	}
	return nil
}

// asksForBehavior covers this dialect's headers, those of Durable Streams, and
// HTTP's own for entity tags and resuming.
func asksForBehavior(name string) bool {
	switch prefix, _, _ := strings.Cut(name, "-"); prefix {
	case "Pico", "Stream", "Producer":
		return true
	}
	return name == "If-Match" || name == "If-None-Match" || name == "Last-Event-Id"
}

func unsupportedMediaType(header string, values []string) string {
	for _, value := range values {
		for entry := range strings.SplitSeq(value, ",") {
			mediaType := streams.MediaType(entry)
			if strings.HasPrefix(mediaType, "application/vnd.picomq.") || header == "Accept" && mediaType == "text/event-stream" {
				return mediaType
			}
		}
	}
	return ""
}

func parseQuery(r *http.Request, op operation) (map[string]string, error) {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, badRequest("the query is malformed: %w", err)
	}
	query := make(map[string]string, len(values))
	for typed, given := range values {
		name := strings.ToLower(typed)
		if !slices.Contains(op.parameters, name) {
			return nil, fmt.Errorf("%w; %s takes %s", unsupported("the parameter %.100q", typed),
				r.Method, cmp.Or(strings.Join(op.parameters, ", "), "none"))
		}
		if _, repeated := query[name]; repeated || len(given) > 1 {
			return nil, badRequest("the parameter %s is given more than once", name)
		}
		query[name] = strings.ToLower(strings.TrimSpace(given[0]))
	}
	return query, nil
}

// number is a parameter that is at least least, or fallback if it is absent.
func (r request) number(name string, least, fallback int64) (int64, error) {
	text, given := r.query[name]
	if !given {
		return fallback, nil
	}
	return parseNumber(name, text, least, math.MaxInt64)
}

func parseNumber(name, text string, least, most int64) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	switch {
	case err == nil && least <= n && n <= most:
		return n, nil
	case most == math.MaxInt64:
		return 0, badRequest("%s must be a whole number from %d up, not %.100q", name, least, text)
	default:
		return 0, badRequest("%s must be a whole number from %d to %d, not %.100q", name, least, most, text)
	}
}

// flag is a parameter that means true when it has no value.
func (r request) flag(name string) (bool, error) {
	text, given := r.query[name]
	if text == "" {
		return given, nil
	}
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, badRequest("%s must be true, false or have no value, not %.100q", name, text)
	}
	return value, nil
}

// partition opens the partition that the request names, or the topic's only one.
func (r request) partition(stream streams.Stream) (_ streams.Partition, known bool, _ error) {
	text, named := r.query["partition"]
	if !named {
		if stream.Partitions > 1 {
			return streams.Partition{}, false, nil
		}
		text = "0"
	}
	index, err := parseNumber("partition", text, 0, int64(stream.Partitions)-1)
	if err != nil {
		return streams.Partition{}, false, err
	}
	partition, err := stream.Partition(int32(index))
	return partition, err == nil, err
}

func setNumber(w http.ResponseWriter, header string, value int64) {
	w.Header().Set(header, strconv.FormatInt(value, 10))
}
