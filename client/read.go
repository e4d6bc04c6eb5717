package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
)

// Query asks for a page.
type Query struct {
	// From is a seq, a Durable Streams offset, or "now". If it is empty, the page begins at the time Since, or Last
	// records before the end, or else at the partition's start.
	From, Since string
	Last        int64
	// TopicID, if set, identifies the topic that From belongs to. Reading any other returns [ErrRecreated].
	TopicID string
	// Count limits the number of records, unless it is 0.
	Count int64
	// Wait makes the read a long poll, unless it starts from Last.
	Wait bool
	// JSON asks for each record as the node describes it, in place of its body.
	JSON bool
}

// Record is a record of a page. With Durable Streams, Seq is -1, and unless the topic holds JSON the whole page
// arrives as a single Unframed record.
type Record struct {
	Seq      int64
	Body     []byte
	Unframed bool
}

// Page is the response to a [Query].
type Page struct {
	Records []Record
	// Next is the From of the next query.
	Next             string
	UpToDate, Closed bool
	// TopicID changes when the topic is deleted and recreated. Start is the partition's first seq. With Durable
	// Streams there is no Start, and only a Pico server sends a TopicID.
	TopicID string
	Start   *int64
}

// ErrRecreated means that the topic was deleted and recreated after the reader began.
var ErrRecreated = errors.New("the topic was deleted and recreated while it was being read")

var errMalformedPage = errors.New("the server sent a malformed page")

// Read returns one page.
func (c *Client) Read(ctx context.Context, target Target, q Query) (Page, error) {
	query, nextHeader, err := c.encodeQuery(q)
	if err != nil {
		return Page{}, err
	}
	got, err := c.do(ctx, call{method: http.MethodGet, target: target, query: query})
	// This check comes first, because a position in the old topic may be what caused an error.
	topicID := got.header.Get("Pico-Stream-Id")
	if q.TopicID != "" && topicID != "" && topicID != q.TopicID {
		return Page{}, ErrRecreated
	}
	if err != nil {
		return Page{}, err
	}
	page := Page{Next: got.header.Get(nextHeader), UpToDate: got.flag(c.prefix + "Up-To-Date"), Closed: got.flag(c.prefix + "Closed")}
	page.TopicID, page.Start = topicID, got.number("Pico-Start-Seq")
	switch {
	case page.Next == "":
		err = errDialect
	case len(got.body) == 0:
	case !c.config.Durable && !q.JSON:
		page.Records, err = decodeBinary(got.body)
	case isJSON(got.header.Get("Content-Type")):
		page.Records, err = decodeArray(got.body)
	default:
		page.Records = []Record{{Seq: -1, Body: got.body, Unframed: true}}
	}
	return page, err
}

func (c *Client) encodeQuery(q Query) (_ url.Values, nextHeader string, _ error) {
	query := url.Values{}
	// If a long poll from Last were cut off and retried, it would count back from a later end and miss records.
	if q.Wait && (q.From != "" || q.Last == 0) {
		query.Set("live", "long-poll")
	}
	if c.config.Durable {
		if q.Since != "" || q.Count > 0 || q.Last > 0 {
			return nil, "", c.requireNative("reading by time or by count")
		}
		query.Set("offset", cmp.Or(q.From, "-1"))
		return query, "Stream-Next-Offset", nil
	}
	switch {
	case q.From != "":
		query.Set("seq", q.From)
	case q.Since != "":
		query.Set("since", q.Since)
	case q.Last > 0:
		query.Set("last", strconv.FormatInt(q.Last, 10))
	}
	if q.Count > 0 {
		query.Set("count", strconv.FormatInt(q.Count, 10))
	}
	if !q.JSON {
		query.Set("format", "binary")
	}
	return query, "Pico-Next-Seq", nil
}

func decodeArray(body []byte) ([]Record, error) {
	var elements []json.RawMessage
	if json.Unmarshal(body, &elements) != nil {
		return nil, errMalformedPage
	}
	records := make([]Record, len(elements))
	for i, element := range elements {
		records[i] = Record{Seq: -1, Body: element}
	}
	return records, nil
}

func decodeBinary(body []byte) (records []Record, _ error) {
	intact := true
	take := func(size uint32) []byte {
		intact = intact && uint64(size) <= uint64(len(body))
		if !intact {
			return make([]byte, 8)
		}
		taken := body[:size]
		body = body[size:]
		return taken
	}
	number := func() uint32 { return be.Uint32(take(4)) }
	intact = take(1)[0] == binaryVersion
	for count := number(); count > 0 && intact; count-- {
		seq := int64(be.Uint64(take(8)))
		take(8) // the timestamp
		if length := number(); length != noKey {
			take(length)
		}
		for fields := 2 * uint64(number()); fields > 0 && intact; fields-- {
			take(number())
		}
		records = append(records, Record{Seq: seq, Body: take(number())})
	}
	if !intact || len(body) > 0 {
		return nil, errMalformedPage
	}
	return records, nil
}
