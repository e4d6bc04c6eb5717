package cli

import (
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// maxSize is more than any machine's memory, and keeps sums of sizes from overflowing.
const maxSize = 1 << 50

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

// address is a host and a port. The host may be empty.
type address string

func (a *address) UnmarshalText(text []byte) error {
	trimmed := strings.TrimSpace(string(text))
	if trimmed != "" {
		_, port, splitErr := net.SplitHostPort(trimmed)
		_, portErr := strconv.ParseUint(port, 10, 16)
		if splitErr != nil || portErr != nil || strings.ContainsAny(trimmed, "/, ") {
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
