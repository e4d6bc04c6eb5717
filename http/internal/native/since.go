package native

import (
	"strconv"
	"strings"
	"time"

	"github.com/pico/pico/http/internal/streams"
	"github.com/pico/pico/internal/duration"
)

// timeLayouts take a fraction of a second too. A time with no zone is in UTC.
var timeLayouts = []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly}

// parseSince takes text in lower case.
func parseSince(text string) (time.Time, error) {
	// Less is more likely seconds, or a year, and more is microseconds or nanoseconds.
	const leastMillis, mostMillis = 1e11, 1e14
	if millis, err := strconv.ParseInt(text, 10, 64); err == nil && (millis == 0 || leastMillis <= millis && millis < mostMillis) {
		return time.UnixMilli(millis), nil
	}
	if age, ok := duration.Parse(strings.TrimSuffix(text, " ago")); ok && age >= 0 {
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
