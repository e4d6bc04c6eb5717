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
	"github.com/pico/pico/http/internal/proxy"
	"github.com/pico/pico/http/internal/topics"
	"github.com/pico/pico/http/internal/web"
)

// request is a request whose parameters and headers are all known to its operation. Unknown ones are rejected, because
// a client that asks for a condition or a producer's sequence must never get a 200 that ignored it.
type request struct {
	*http.Request
	who   auth.Principal
	path  string            // of the topic
	query map[string]string // by lower-case name
}

func newRequest(r *http.Request, who auth.Principal, op operation) (request, error) {
	if r.Method != http.MethodPost && r.Method != http.MethodPatch && hasBody(r) {
		return request{}, web.BadRequest("%s takes no body; append records with POST", r.Method)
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
				return web.BadRequest("the header %s is given %d times", name, len(values))
			}
		case asksForBehavior(name):
			return web.BadRequest("the header %.100s on %s is not supported", name, r.Method)
		}
	}
	return nil
}

// asksForBehavior reports whether ignoring a header would change a request's meaning. That covers both dialects'
// headers, and HTTP's own headers for entity tags and resuming.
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
		return nil, web.BadRequest("the query is malformed: %w", err)
	}
	query := make(map[string]string, len(values))
	for typed, given := range values {
		name := strings.ToLower(typed)
		if !slices.Contains(op.parameters, name) {
			return nil, web.BadRequest("the parameter %.100q is not supported; %s takes %s",
				typed, r.Method, cmp.Or(strings.Join(op.parameters, ", "), "none"))
		}
		if _, repeated := query[name]; repeated || len(given) > 1 {
			return nil, web.BadRequest("the parameter %s is given more than once", name)
		}
		query[name] = given[0]
	}
	return query, nil
}

// word returns a parameter in lower case, without surrounding spaces.
func (r request) word(name string) string { return strings.ToLower(strings.TrimSpace(r.query[name])) }

func (r request) has(name string) bool {
	_, given := r.query[name]
	return given
}

// groupedDigits matches a number as the dashboard and the commands print it.
var groupedDigits = regexp.MustCompile(`^\d{1,3}(,\d{3})+$`)

// number parses a parameter with a minimum value. It returns 0 if the parameter is absent.
func (r request) number(name string, least int64) (int64, error) {
	if !r.has(name) {
		return 0, nil
	}
	text := r.word(name)
	if groupedDigits.MatchString(text) {
		text = strings.ReplaceAll(text, ",", "")
	}
	return web.ParseNumber(name, text, least, math.MaxInt64)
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
	n, err := web.ParseNumber(name, r.Header.Get(name), least, most)
	return &n, err
}

func (r request) closes() (bool, error) {
	if r.Header[names.Closed] == nil {
		return false, nil
	}
	return parseBool(names.Closed, r.Header.Get(names.Closed))
}

func parseBool(name, text string) (bool, error) {
	value, err := strconv.ParseBool(strings.ToLower(text))
	if err != nil {
		return false, web.BadRequest("%s must be true or false, not %.100q", name, text)
	}
	return value, nil
}

// knowsPartition reports whether the request names a partition, or the topic has only one.
func (r request) knowsPartition(t topics.Topic) bool {
	return r.has("partition") || t.Partitions == 1
}

// routed prepares the request for the partition's owner. The body may be nil.
func (r request) routed(body *web.Body) proxy.Request {
	return proxy.Request{Request: r.Request, Dialect: proxy.Native, Body: body}
}

func (r request) partition(t topics.Topic) (topics.Partition, error) {
	return t.PartitionNamed(r.word("partition"), r.has("partition"))
}
