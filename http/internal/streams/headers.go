package streams

import (
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
)

const (
	// maxSafeInteger is the largest that JavaScript holds exactly.
	maxSafeInteger = 1<<53 - 1
	maxTTLSeconds  = 100 * 365 * 24 * 60 * 60
)

// HeaderStreamID has [Partition.TopicID] on a read, in every dialect.
const HeaderStreamID = "Pico-Stream-Id"

// Vocabulary is a dialect's names for the headers that mean the same in all,
// spelled as net/http keys them.
type Vocabulary struct {
	ProducerID, ProducerEpoch, ProducerSeq string
	ExpectedSeq, ReceivedSeq               string
	TTL, ExpiresAt                         string
	Closed, UpToDate                       string
}

// ParseNumber reads a whole number, and names it in the error.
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

// Writer reads an exactly-once producer's headers. Without them it has no name.
func (v Vocabulary) Writer(header http.Header) (w core.Writer, err error) {
	switch given := min(len(header[v.ProducerID]), 1) + min(len(header[v.ProducerEpoch]), 1) + min(len(header[v.ProducerSeq]), 1); given {
	case 0:
		return w, nil
	case 1, 2:
		return w, BadRequest("give all of %s, %s and %s, or none", v.ProducerID, v.ProducerEpoch, v.ProducerSeq)
	}
	if w.Name = header.Get(v.ProducerID); w.Name == "" || len(w.Name) > core.MaxLabelBytes {
		return w, BadRequest("%s must have from 1 to %d bytes", v.ProducerID, core.MaxLabelBytes)
	}
	if w.Epoch, err = ParseNumber(v.ProducerEpoch, header.Get(v.ProducerEpoch), 0, maxSafeInteger); err == nil {
		w.Sequence, err = ParseNumber(v.ProducerSeq, header.Get(v.ProducerSeq), 0, maxSafeInteger)
	}
	return w, err
}

// DescribeAppend sets the headers that tell a producer where it stands, and that
// the partition is closed, whether or not the append was made.
func (v Vocabulary) DescribeAppend(w http.ResponseWriter, sent core.Writer, receipt Receipt) {
	SetFlag(w, v.Closed, receipt.Closed)
	last := receipt.Writer
	if last.Name == "" {
		return
	}
	if last.Sequence >= 0 {
		SetNumber(w, v.ProducerEpoch, last.Epoch)
		SetNumber(w, v.ProducerSeq, last.Sequence)
	}
	if sent.Epoch > last.Epoch {
		last.Sequence = -1
	}
	if sent.Epoch >= last.Epoch && sent.Sequence > last.Sequence+1 {
		SetNumber(w, v.ExpectedSeq, last.Sequence+1)
		SetNumber(w, v.ReceivedSeq, sent.Sequence)
	}
}

// Expiry reads a new topic's time to live, or its time of expiry.
func (v Vocabulary) Expiry(header http.Header) (topic.Expiry, error) {
	switch ttl, at := header[v.TTL], header[v.ExpiresAt]; {
	case ttl != nil && at != nil:
		return topic.Expiry{}, BadRequest("give %s or %s, not both", v.TTL, v.ExpiresAt)
	case ttl != nil:
		seconds, err := ParseNumber(v.TTL, ttl[0], 0, maxTTLSeconds)
		if err == nil && strconv.FormatInt(seconds, 10) != ttl[0] {
			err = BadRequest("%s must be seconds with no sign or leading zero, not %q", v.TTL, ttl[0])
		}
		return topic.Expiry{Kind: topic.WhenIdle, Millis: seconds * 1000}, err
	case at != nil:
		when, err := ParseTime(at[0])
		if err != nil {
			err = BadRequest("%s must be a time such as 2030-01-31T12:00:00Z, not %.100q", v.ExpiresAt, at[0])
		}
		return topic.Expiry{Kind: topic.AtTime, Millis: when.UnixMilli()}, err
	}
	return topic.Expiry{}, nil
}

// DescribeTopic sets the content type and the expiry.
func (v Vocabulary) DescribeTopic(w http.ResponseWriter, s Stream) {
	w.Header().Set("Content-Type", s.ContentType)
	switch s.Expiry.Kind {
	case topic.WhenIdle:
		SetNumber(w, v.TTL, s.Expiry.Millis/1000)
	case topic.AtTime:
		w.Header().Set(v.ExpiresAt, FormatTime(s.Expiry.Millis))
	}
}

// DescribePage says whether the page reaches the end, and whether that is final.
func (v Vocabulary) DescribePage(w http.ResponseWriter, page *Page) {
	SetFlag(w, v.UpToDate, page.UpToDate())
	SetFlag(w, v.Closed, page.Final())
}

// ParseTime reads RFC 3339, in either letter case.
func ParseTime(text string) (time.Time, error) {
	return time.Parse(time.RFC3339, strings.ToUpper(text))
}

// FormatTime writes Unix milliseconds as RFC 3339.
func FormatTime(millis int64) string { return time.UnixMilli(millis).UTC().Format(time.RFC3339Nano) }

// Cursor is for a live reader to send back, so that a cache in between cannot give
// it the same empty answer for ever. It counts intervals of 20 seconds, as Durable
// Streams lays down, and is always past the reader's last.
func Cursor(last string) int64 {
	const firstInterval, intervalSeconds, maxJump = 1728432000, 20, 180
	cursor := (time.Now().Unix() - firstInterval) / intervalSeconds
	if had, err := strconv.ParseInt(last, 10, 64); err == nil && had >= cursor && had < maxSafeInteger {
		return had + 1 + rand.Int64N(maxJump) //nolint:gosec // it only spreads load
	}
	return cursor
}
