// Package duration parses a length of time as people type it. It is pure, and imports no other part of Pico.
package duration

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var (
	firstPart = regexp.MustCompile(`^(\d+(?:\.\d+)?) *([a-zA-Z]+) *`)
	units     = map[string]time.Duration{
		"ms": time.Millisecond, "s": time.Second, "sec": time.Second, "second": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute, "h": time.Hour, "hr": time.Hour, "hour": time.Hour,
		"d": day, "day": day, "w": 7 * day, "week": 7 * day,
	}
)

// Parse accepts Go's durations, which may be negative, and also days, weeks and spelled-out units. It rejects the unit
// M, which may mean months.
func Parse(text string) (_ time.Duration, ok bool) {
	if length, err := time.ParseDuration(text); err == nil {
		return length, true
	}
	var length float64
	for {
		part := firstPart.FindStringSubmatch(text)
		if part == nil || part[2] == "M" {
			return 0, false
		}
		count, _ := strconv.ParseFloat(part[1], 64) // the pattern admits only numbers
		name := strings.ToLower(part[2])
		if len(name) > len("ms") {
			name = strings.TrimSuffix(name, "s")
		}
		unit, known := units[name]
		length, text = length+count*float64(unit), text[len(part[0]):]
		if !known || text == "" {
			return time.Duration(length), known && length < math.MaxInt64
		}
	}
}
