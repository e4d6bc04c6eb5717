package topics

import (
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/web"
)

const (
	// maxSafeInteger is the largest that JavaScript holds exactly.
	maxSafeInteger = 1<<53 - 1
	maxTTLSeconds  = 100 * 365 * 24 * 60 * 60
)

// HeaderTopicID carries [Partition.TopicID] in the response to a read, in both dialects.
const HeaderTopicID = "Pico-Stream-Id"

// HeaderNames is a dialect's names for the headers that both dialects have, in net/http's canonical form.
type HeaderNames struct {
	ProducerID, ProducerEpoch, ProducerSeq string
	ExpectedSeq, ReceivedSeq               string
	TTL, ExpiresAt                         string
	Closed, UpToDate                       string
}

// Writer parses an exactly-once producer's headers. If there are none, the writer's name is empty.
func (n HeaderNames) Writer(header http.Header) (w core.Writer, err error) {
	switch id, epoch, seq := header[n.ProducerID], header[n.ProducerEpoch], header[n.ProducerSeq]; {
	case id == nil && epoch == nil && seq == nil:
		return w, nil
	case id == nil || epoch == nil || seq == nil:
		return w, web.BadRequest("give all of %s, %s and %s, or none", n.ProducerID, n.ProducerEpoch, n.ProducerSeq)
	}
	w.Name = header.Get(n.ProducerID)
	if w.Name == "" || len(w.Name) > core.MaxLabelBytes {
		return w, web.BadRequest("%s must have from 1 to %d bytes", n.ProducerID, core.MaxLabelBytes)
	}
	w.Epoch, err = web.ParseNumber(n.ProducerEpoch, header.Get(n.ProducerEpoch), 0, maxSafeInteger)
	if err == nil {
		w.Sequence, err = web.ParseNumber(n.ProducerSeq, header.Get(n.ProducerSeq), 0, maxSafeInteger)
	}
	return w, err
}

// DescribeAppend sets the headers that give a producer's epoch and sequence, and say whether the partition is closed.
// It is called whether or not the append succeeded.
func (n HeaderNames) DescribeAppend(w http.ResponseWriter, sent core.Writer, receipt Receipt) {
	web.SetFlag(w, n.Closed, receipt.Closed)
	last := receipt.Writer
	if last.Name == "" {
		return
	}
	if last.Sequence >= 0 {
		web.SetNumber(w, n.ProducerEpoch, last.Epoch)
		web.SetNumber(w, n.ProducerSeq, last.Sequence)
	}
	if sent.Epoch > last.Epoch {
		last.Sequence = -1
	}
	if sent.Epoch >= last.Epoch && sent.Sequence > last.Sequence+1 {
		web.SetNumber(w, n.ExpectedSeq, last.Sequence+1)
		web.SetNumber(w, n.ReceivedSeq, sent.Sequence)
	}
}

// Expiry reads a new topic's time to live, or its time of expiry.
func (n HeaderNames) Expiry(header http.Header) (topic.Expiry, error) {
	switch ttl, at := header[n.TTL], header[n.ExpiresAt]; {
	case ttl != nil && at != nil:
		return topic.Expiry{}, web.BadRequest("give %s or %s, not both", n.TTL, n.ExpiresAt)
	case ttl != nil:
		seconds, err := web.ParseNumber(n.TTL, ttl[0], 0, maxTTLSeconds)
		if err == nil && strconv.FormatInt(seconds, 10) != ttl[0] {
			err = web.BadRequest("%s must be seconds with no sign or leading zero, not %q", n.TTL, ttl[0])
		}
		return topic.Expiry{Kind: topic.WhenIdle, Millis: seconds * 1000}, err
	case at != nil:
		when, err := time.Parse(time.RFC3339, strings.ToUpper(at[0]))
		if err != nil {
			err = web.BadRequest("%s must be a time such as 2030-01-31T12:00:00Z, not %.100q", n.ExpiresAt, at[0])
		}
		return topic.Expiry{Kind: topic.AtTime, Millis: when.UnixMilli()}, err
	}
	return topic.Expiry{}, nil
}

// DescribeTopic sets the content type and the expiry.
func (n HeaderNames) DescribeTopic(w http.ResponseWriter, t Topic) {
	w.Header().Set("Content-Type", t.ContentType)
	switch t.Expiry.Kind {
	case topic.WhenIdle:
		web.SetNumber(w, n.TTL, t.Expiry.Millis/1000)
	case topic.AtTime:
		w.Header().Set(n.ExpiresAt, FormatTime(t.Expiry.Millis))
	}
}

// DescribePage sets the headers that say whether the page reaches the end, and whether the partition is closed there.
func (n HeaderNames) DescribePage(w http.ResponseWriter, page *Page) {
	web.SetFlag(w, n.UpToDate, page.UpToDate())
	web.SetFlag(w, n.Closed, page.Final())
}

// FormatTime writes Unix milliseconds as RFC 3339.
func FormatTime(millis int64) string { return time.UnixMilli(millis).UTC().Format(time.RFC3339Nano) }

// Cursor returns a number for a live reader to send back, so that an HTTP cache cannot serve it the same empty
// response forever. As Durable Streams specifies, it counts 20-second intervals, and is always past the reader's last
// cursor.
func Cursor(last string) int64 {
	const firstInterval, intervalSeconds, maxJump = 1728432000, 20, 180
	cursor := (time.Now().Unix() - firstInterval) / intervalSeconds
	if had, err := strconv.ParseInt(last, 10, 64); err == nil && had >= cursor && had < maxSafeInteger {
		return had + 1 + rand.Int64N(maxJump) //nolint:gosec // it only spreads load
	}
	return cursor
}
