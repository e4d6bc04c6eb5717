package cli

import (
	"fmt"
	"math"
	"net"
	"net/url"
	"reflect"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize"

	"github.com/pico/pico/internal/duration"
)

// maxSize is more than any machine's memory, and keeps sums of sizes from overflowing.
const maxSize = 1 << 50

// normalize drops surrounding spaces and lowers the case.
func normalize(text []byte) string { return strings.ToLower(strings.TrimSpace(string(text))) }

// word is a flag value that ignores letter case and surrounding spaces.
type word string

func (w *word) UnmarshalText(text []byte) error {
	*w = word(normalize(text))
	return nil
}

func texts[T ~string](values []T) (all []string) {
	for _, value := range values {
		all = append(all, string(value))
	}
	return all
}

// size is a number of bytes, typed bare or with a unit.
type size int64

func (s *size) UnmarshalText(text []byte) error {
	bytes, err := humanize.ParseBytes(strings.TrimSpace(string(text)))
	// The parser drops commas, so it would take 1,5GiB for 15GiB.
	if err != nil || bytes > maxSize || strings.Contains(string(text), ",") {
		return fmt.Errorf("%q is not a size: write bytes, or a number and a unit such as 256MiB", text)
	}
	*s = size(bytes)
	return nil
}

// optionalSize is a [size] whose default depends on other flags. Empty text leaves it unset, with 0 bytes.
type optionalSize struct {
	bytes size
	set   bool
}

func (s *optionalSize) UnmarshalText(text []byte) error {
	if *s = (optionalSize{set: len(text) > 0}); !s.set {
		return nil
	}
	return s.bytes.UnmarshalText(text)
}

func (s optionalSize) unsetOrAtLeast(least size) bool { return !s.set || s.bytes >= least }

// rate is a number of bytes a second, typed as a [size] with or without "/s".
type rate int64

func (r *rate) UnmarshalText(text []byte) error {
	return (*size)(r).UnmarshalText([]byte(strings.TrimSuffix(strings.ToLower(strings.TrimSpace(string(text))), "/s")))
}

// seconds is a duration, typed as a number of seconds or with units, as in 1h30m. It is rounded up to whole seconds.
type seconds int64

func (s *seconds) UnmarshalText(text []byte) error {
	typed := strings.TrimSpace(string(text))
	if whole, err := strconv.ParseUint(typed, 10, 63); err == nil {
		*s = seconds(whole)
		return nil
	}
	length, ok := duration.Parse(typed)
	if !ok || length < 0 {
		return fmt.Errorf("%q is not a length of time: write seconds, or a number and a unit such as 12h or 30d", text)
	}
	*s = seconds(math.Ceil(length.Seconds()))
	return nil
}

// decodeDuration reads every flag that is a [time.Duration].
func decodeDuration(ctx *kong.DecodeContext, target reflect.Value) error {
	var text string
	if err := ctx.Scan.PopValueInto("duration", &text); err != nil {
		return err
	}
	length, ok := duration.Parse(strings.TrimSpace(text))
	if !ok {
		return fmt.Errorf("%q is not a duration: write a number and a unit, such as 500ms, 12h or 30d", text)
	}
	target.SetInt(int64(length))
	return nil
}

// address is a host and a port. The host may be empty.
type address string

func (a *address) UnmarshalText(text []byte) error {
	trimmed := strings.TrimSpace(string(text))
	if trimmed != "" {
		_, port, splitErr := net.SplitHostPort(trimmed)
		_, portErr := strconv.ParseUint(port, 10, 16)
		if splitErr != nil || portErr != nil || strings.ContainsAny(trimmed, "/, @") {
			return fmt.Errorf("%q is not an address: write HOST:PORT, such as 127.0.0.1:8000", text)
		}
	}
	*a = address(trimmed)
	return nil
}

// reachable reports whether a client could connect to a.
func (a address) reachable() bool {
	host, port, _ := net.SplitHostPort(string(a))
	number, _ := strconv.Atoi(port)
	return host != "" && !net.ParseIP(host).IsUnspecified() && number != 0
}

// origin is a web page's scheme, host and port as a browser sends them, or "*".
type origin string

func (o *origin) UnmarshalText(text []byte) error {
	typed := strings.TrimSuffix(normalize(text), "/")
	parsed, err := url.Parse(typed)
	if typed != "*" && (err != nil || parsed.Host == "" || strings.Contains(typed, "*") || typed != parsed.Scheme+"://"+parsed.Host) {
		return fmt.Errorf("%q is not an origin: write a scheme and a host, such as https://example.com, or *", text)
	}
	*o = origin(strings.TrimSuffix(typed, map[string]string{"http": ":80", "https": ":443"}[parsed.Scheme]))
	return nil
}

// baseURL is a host with an optional port and an optional scheme.
type baseURL struct{ Scheme, Host string }

func (b *baseURL) UnmarshalText(text []byte) error {
	typed := strings.TrimSuffix(normalize(text), "/")
	scheme, host, found := strings.Cut(typed, "://")
	if !found {
		scheme, host = "", typed
	}
	parsed, err := url.Parse("http://" + host)
	if err != nil || parsed.Host != host || found && (host == "" || scheme != "http" && scheme != "https") ||
		net.ParseIP(parsed.Hostname()).IsUnspecified() {
		return fmt.Errorf("%q is not an address that others can connect to: write a URL with no path, such as http://10.0.0.1:4437", text)
	}
	*b = baseURL{scheme, host}
	return nil
}

// routing is what a node does with an HTTP request for a partition that another node owns.
type routing string

const redirect routing = "redirect"

func (r *routing) UnmarshalText(text []byte) error {
	*r = routing(normalize(text))
	if *r != "proxy" && *r != redirect {
		return fmt.Errorf("%q is not a routing mode: write proxy or redirect", text)
	}
	return nil
}

// protocol is a dialect of the HTTP API, or empty if none was named.
type protocol string

const durableStreams protocol = "ds"

func (p *protocol) UnmarshalText(text []byte) error {
	*p = protocol(normalize(text))
	if *p != "" && *p != "pico" && *p != durableStreams {
		return fmt.Errorf("%q is not a protocol: write pico or ds", text)
	}
	return nil
}

// topicPath is a topic's path. The user may leave out the leading slash.
type topicPath string

func (p *topicPath) UnmarshalText(text []byte) error {
	*p = topicPath("/" + strings.TrimPrefix(string(text), "/"))
	if *p == "/" || strings.HasPrefix(string(text), "-") || strings.Contains(string(text), "://") {
		return fmt.Errorf("%q is not a topic's name: write a path such as /orders/eu, and give the server with --endpoint", text)
	}
	return nil
}
