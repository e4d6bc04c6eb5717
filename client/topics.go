package client

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strconv"
)

// Settings is what a topic is created with. A zero or nil field means the default.
type Settings struct {
	ContentType                             string
	Partitions                              int
	TTLSeconds, RetentionMs, RetentionBytes *int64
	ExpiresAt                               string
}

// Create creates a topic. It reports false if the topic already exists with the same settings.
func (c *Client) Create(ctx context.Context, path string, s Settings) (created bool, _ error) {
	header := http.Header{}
	for name, value := range map[string]string{"Content-Type": s.ContentType, c.prefix + "Expires-At": s.ExpiresAt} {
		if value != "" {
			header.Set(name, value)
		}
	}
	own := map[string]*int64{"Retention-Ms": s.RetentionMs, "Retention-Bytes": s.RetentionBytes}
	if s.Partitions > 1 {
		own["Partitions"] = new(int64(s.Partitions))
	}
	for name, value := range own {
		if value != nil {
			if err := c.requireNative("partitions or retention"); err != nil {
				return false, err
			}
			header.Set(c.prefix+name, strconv.FormatInt(*value, 10))
		}
	}
	if s.TTLSeconds != nil {
		header.Set(c.prefix+"TTL", strconv.FormatInt(*s.TTLSeconds, 10))
	}
	got, err := c.do(ctx, call{method: http.MethodPut, target: Target{Path: path}, header: header})
	return got.status == http.StatusCreated, err
}

// Info describes a topic, with the JSON names of a listing. A field that the node did not send is nil or empty.
type Info struct {
	Name           string `json:"name"`
	ContentType    string `json:"content_type"`
	Partitions     int    `json:"partitions"`
	KafkaTopic     string `json:"kafka_topic,omitempty"`
	StartSeq       *int64 `json:"start_seq,omitempty"`
	NextSeq        *int64 `json:"next_seq,omitempty"`
	NextOffset     string `json:"next_offset,omitempty"`
	Closed         *bool  `json:"closed,omitempty"`
	TTL            *int64 `json:"ttl,omitempty"`
	ExpiresAt      string `json:"expires_at,omitempty"`
	RetentionMs    *int64 `json:"retention_ms,omitempty"`
	RetentionBytes *int64 `json:"retention_bytes,omitempty"`
}

// Inspect describes a topic. It includes offsets if the target names a partition or the topic has only one.
func (c *Client) Inspect(ctx context.Context, target Target) (Info, error) {
	got, err := c.do(ctx, call{method: http.MethodHead, target: target})
	if err != nil {
		return Info{}, err
	}
	info := Info{
		Name: target.Path, ContentType: got.header.Get("Content-Type"), Partitions: 1, KafkaTopic: got.header.Get("Pico-Kafka-Topic"),
		StartSeq: got.number("Pico-Start-Seq"), NextSeq: got.number("Pico-Next-Seq"), NextOffset: got.header.Get("Stream-Next-Offset"),
		TTL: got.number(c.prefix + "TTL"), ExpiresAt: got.header.Get(c.prefix + "Expires-At"),
		RetentionMs: got.number("Pico-Retention-Ms"), RetentionBytes: got.number("Pico-Retention-Bytes"),
	}
	if info.NextSeq != nil || info.NextOffset != "" {
		info.Closed = new(got.flag(c.prefix + "Closed"))
	}
	switch partitions := got.number("Pico-Partitions"); {
	case c.config.Durable && info.NextOffset == "", !c.config.Durable && partitions == nil:
		return Info{}, errDialect
	case partitions != nil:
		info.Partitions = int(*partitions)
	}
	return info, nil
}

// List returns one page of the topics whose names have the prefix and sort after the name after.
func (c *Client) List(ctx context.Context, prefix, after string) (topics []Info, more bool, _ error) {
	if err := c.requireNative("listing"); err != nil {
		return nil, false, err
	}
	query := url.Values{"prefix": {prefix}, "start_after": {after}}
	got, err := c.do(ctx, call{method: http.MethodGet, target: Target{Path: "/"}, query: query})
	if err != nil {
		return nil, false, err
	}
	var page struct {
		Streams []Info `json:"streams"`
		HasMore bool   `json:"has_more"`
	}
	if json.Unmarshal(got.body, &page) != nil || page.Streams == nil {
		return nil, false, errDialect
	}
	return page.Streams, page.HasMore && len(page.Streams) > 0, nil
}

// Trim drops the records before seq.
func (c *Client) Trim(ctx context.Context, target Target, seq int64) error {
	if err := c.requireNative("trimming"); err != nil {
		return err
	}
	_, err := c.do(ctx, call{method: http.MethodPost, target: target, header: http.Header{"Pico-Trim-Seq": {strconv.FormatInt(seq, 10)}}})
	return err
}

// Close closes a partition to further appends.
func (c *Client) Close(ctx context.Context, target Target) error {
	_, err := c.do(ctx, call{method: http.MethodPost, target: target, header: http.Header{c.prefix + "Closed": {"true"}}})
	return err
}

// Delete deletes a topic.
func (c *Client) Delete(ctx context.Context, path string) error {
	_, err := c.do(ctx, call{method: http.MethodDelete, target: Target{Path: path}})
	return err
}
