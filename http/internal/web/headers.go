package web

import (
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// ParseNumber parses a whole number within limits. The name is for the error message.
func ParseNumber(name, text string, least, most int64) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	switch {
	case err == nil && least <= n && n <= most:
		return n, nil
	case most == math.MaxInt64:
		return 0, BadRequest("%s must be a whole number from %d up, not %.100q", name, least, text)
	default:
		return 0, BadRequest("%s must be a whole number from %d to %d, not %.100q", name, least, most, text)
	}
}

// SetNumber sets a header of the response.
func SetNumber(w http.ResponseWriter, header string, value int64) {
	w.Header().Set(header, strconv.FormatInt(value, 10))
}

// SetFlag sets a header of the response to true, or leaves it out.
func SetFlag(w http.ResponseWriter, header string, value bool) {
	if value {
		w.Header().Set(header, "true")
	}
}

// MediaType returns a Content-Type without its parameters, in lower case.
func MediaType(contentType string) string {
	mediaType, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

// HasParameter reports whether a URL has the query parameter, in any letter case.
func HasParameter(u *url.URL, name string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(u.Query())), func(typed string) bool { return strings.EqualFold(typed, name) })
}

// A node adds Via to each request that it sends to another node. ViaHTTP10 comes first if the client speaks HTTP/1.0.
const (
	Via       = "1.1 pico-node"
	ViaHTTP10 = "1.0 pico-node"
)

// Proxied reports whether a request says that another node forwarded it. A web page cannot set that header.
func Proxied(r *http.Request) bool {
	return slices.ContainsFunc(r.Header["Via"], func(hops string) bool { return strings.HasSuffix(hops, Via) })
}

// FromHTTP10 reports whether the response will reach the original client over HTTP/1.0.
func FromHTTP10(r *http.Request) bool {
	return !r.ProtoAtLeast(1, 1) || slices.Contains(r.Header["Via"], ViaHTTP10)
}
