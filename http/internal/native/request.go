package native

import (
	"cmp"
	"math"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/http/internal/streams"
)

// request says nothing that its operation would ignore. A client that asks for a
// condition or a producer's sequence must never be told 200 without it.
type request struct {
	*http.Request
	who   auth.Principal
	path  string            // of the topic
	query map[string]string // by lower-case name
}

func newRequest(r *http.Request, who auth.Principal, op operation) (request, error) {
	if r.Method != http.MethodPost && r.Method != http.MethodPatch && hasBody(r) {
		return request{}, streams.BadRequest("%s takes no body; append records with POST", r.Method)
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
			if len(values) > 1 && name != headerIfNoneMatch {
				return streams.BadRequest("the header %s is given %d times", name, len(values))
			}
		case asksForBehavior(name):
			return streams.BadRequest("the header %.100s on %s is not supported", name, r.Method)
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
	return name == "If-Match" || name == headerIfNoneMatch || name == headerLastEventID
}

func parseQuery(r *http.Request, op operation) (map[string]string, error) {
	if r.URL.RawQuery == "" {
		return nil, nil
	}
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, streams.BadRequest("the query is malformed: %w", err)
	}
	query := make(map[string]string, len(values))
	for typed, given := range values {
		name := strings.ToLower(typed)
		if !slices.Contains(op.parameters, name) {
			return nil, streams.BadRequest("the parameter %.100q is not supported; %s takes %s",
				typed, r.Method, cmp.Or(strings.Join(op.parameters, ", "), "none"))
		}
		if _, repeated := query[name]; repeated || len(given) > 1 {
			return nil, streams.BadRequest("the parameter %s is given more than once", name)
		}
		query[name] = given[0]
	}
	return query, nil
}

// word is a parameter in which letter case and outer spaces mean nothing.
func (r request) word(name string) string { return strings.ToLower(strings.TrimSpace(r.query[name])) }

func (r request) has(name string) bool {
	_, given := r.query[name]
	return given
}

// groupedDigits matches a number as the dashboard and the commands print it.
var groupedDigits = regexp.MustCompile(`^\d{1,3}(,\d{3})+$`)

// number is a parameter that is at least least, or 0 if it is absent.
func (r request) number(name string, least int64) (int64, error) {
	if !r.has(name) {
		return 0, nil
	}
	text := r.word(name)
	if groupedDigits.MatchString(text) {
		text = strings.ReplaceAll(text, ",", "")
	}
	return streams.ParseNumber(name, text, least, math.MaxInt64)
}

// flag is a parameter that means true when it has no value.
func (r request) flag(name string) (bool, error) {
	if r.word(name) == "" {
		return r.has(name), nil
	}
	return parseBool(name, r.word(name))
}

// headerNumber is nil if the header is absent.
func (r request) headerNumber(name string, least, most int64) (*int64, error) {
	if r.Header[name] == nil {
		return nil, nil
	}
	n, err := streams.ParseNumber(name, r.Header.Get(name), least, most)
	return &n, err
}

func (r request) closes() (bool, error) {
	if r.Header[words.Closed] == nil {
		return false, nil
	}
	return parseBool(words.Closed, r.Header.Get(words.Closed))
}

func parseBool(name, text string) (bool, error) {
	value, err := strconv.ParseBool(strings.ToLower(text))
	if err != nil {
		return false, streams.BadRequest("%s must be true or false, not %.100q", name, text)
	}
	return value, nil
}

// knowsPartition reports whether the request names one, or need not.
func (r request) knowsPartition(stream streams.Stream) bool {
	return r.has("partition") || stream.Partitions == 1
}

// routed is the request, for the owner of its partition. Body may be nil.
func (r request) routed(body *streams.Body) streams.Request {
	return streams.Request{Request: r.Request, Dialect: streams.Native, Body: body}
}

func (r request) partition(stream streams.Stream) (streams.Partition, error) {
	return stream.Named(r.word("partition"), r.has("partition"))
}
