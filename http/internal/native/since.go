package native

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/pico/pico/http/internal/streams"
)

// timeLayouts take a fraction of a second too. A time with no zone is in UTC.
var timeLayouts = []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly}

var (
	agePart  = regexp.MustCompile(`^(\d+(?:\.\d+)?) *([a-z]+) *`)
	ageUnits = map[string]time.Duration{
		"sec": time.Second, "second": time.Second, "s": time.Second, "min": time.Minute, "minute": time.Minute, "m": time.Minute,
		"hr": time.Hour, "hour": time.Hour, "h": time.Hour, "day": 24 * time.Hour, "d": 24 * time.Hour, "week": 7 * 24 * time.Hour, "w": 7 * 24 * time.Hour,
	}
)

// parseSince takes text in lower case.
func parseSince(text string) (time.Time, error) {
	// Less is more likely seconds, or a year, and more is microseconds or nanoseconds.
	const leastMillis, mostMillis = 1e11, 1e14
	if millis, err := strconv.ParseInt(text, 10, 64); err == nil && (millis == 0 || leastMillis <= millis && millis < mostMillis) {
		return time.UnixMilli(millis), nil
	}
	if age, ok := parseAge(strings.TrimSuffix(text, " ago")); ok {
		return time.Now().Add(-age), nil
	}
	stamp := strings.ToUpper(strings.TrimSuffix(text, " utc"))
	if day := len(time.DateOnly); len(stamp) > day && stamp[day] == ' ' {
		stamp = stamp[:day] + "T" + stamp[day+1:]
	}
	for _, layout := range timeLayouts {
		// A plus sign that was not escaped has become a space.
		if when, err := time.Parse(layout, strings.ReplaceAll(stamp, " ", "+")); err == nil {
			return when, nil
		}
	}
	return time.Time{}, streams.BadRequest(
		"since must be a time such as 2030-01-31T12:00:00Z, a date, Unix milliseconds, or an age such as 15m or 7d, not %.100q", text)
}

// parseAge takes Go's durations, and also days, weeks and units that are spelled out.
func parseAge(text string) (time.Duration, bool) {
	if age, err := time.ParseDuration(text); err == nil {
		return age, age >= 0
	}
	var age float64
	for {
		part := agePart.FindStringSubmatch(text)
		if part == nil {
			return 0, false
		}
		count, _ := strconv.ParseFloat(part[1], 64) // the pattern admits only numbers
		unit, known := ageUnits[part[2]]
		if !known && len(part[2]) > len("ms") {
			unit, known = ageUnits[strings.TrimSuffix(part[2], "s")]
		}
		if age, text = age+count*float64(unit), text[len(part[0]):]; !known || text == "" {
			return time.Duration(age), known && age < math.MaxInt64
		}
	}
}
