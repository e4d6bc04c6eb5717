package native

import (
	"encoding/json"
	"errors"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/topics"
	"github.com/pico/pico/http/internal/web"
)

// retentionHeaders maps each header to the config that it sets.
var retentionHeaders = map[string]string{headerRetentionMs: config.RetentionMs, headerRetentionBytes: config.RetentionBytes}

func (h handler) create(w http.ResponseWriter, r request) error {
	settings, err := settingsOf(r)
	if err != nil {
		return err
	}
	t, created, err := h.service.Create(r.Context(), r.who, r.path, settings)
	if err == nil && created && settings.Closed {
		err = t.EachPartition(func(p topics.Partition) error {
			err := p.CloseAnywhere(r.Context())
			if errors.Is(err, core.ErrNotFound) {
				return nil // the topic expired at once, which still counts as created
			}
			return err
		})
	}
	if err != nil {
		return err
	}
	describe(w, t)
	web.SetFlag(w, names.Closed, settings.Closed)
	if created {
		w.WriteHeader(http.StatusCreated)
	}
	return nil
}

func settingsOf(r request) (topics.Settings, error) {
	s := topics.Settings{ContentType: r.Header.Get("Content-Type"), Partitions: 1, Configs: config.Values{}}
	partitions, err := r.headerNumber(headerPartitions, 1, topic.MaxPartitions)
	if err != nil {
		return s, err
	}
	if partitions != nil {
		s.Partitions = int(*partitions)
	}
	for header, config := range retentionHeaders {
		limit, err := r.headerNumber(header, -1, math.MaxInt64)
		if err != nil {
			return s, err
		}
		if limit != nil {
			s.Configs[config] = strconv.FormatInt(*limit, 10)
		}
	}
	s.Expiry, err = names.Expiry(r.Header)
	if err != nil {
		return s, err
	}
	s.Closed, err = r.closes()
	return s, err
}

// head describes the topic. But a request with a read's parameters or headers gets that read's response, with no body.
// If no partition is named, head leaves out the offsets and does not fail, because this is how a client learns the
// number of partitions.
func (h handler) head(w http.ResponseWriter, r request) error {
	if len(r.query) > 1 || len(r.query) == 1 && !r.has("partition") || r.Header[headerIfNoneMatch] != nil {
		return h.read(w, r)
	}
	t, err := h.open(r, auth.Describe)
	if err != nil {
		return err
	}
	if r.knowsPartition(t) {
		partition, err := r.partition(t)
		if err != nil {
			return err
		}
		info, err := partition.StatFor(r.Request)
		if err != nil {
			return err
		}
		describePartition(w, info)
	}
	describe(w, t)
	return nil
}

func describe(w http.ResponseWriter, t topics.Topic) {
	names.DescribeTopic(w, t)
	web.SetNumber(w, headerPartitions, int64(t.Partitions))
	if name := t.KafkaName(); name != nil {
		w.Header().Set(headerKafkaTopic, *name)
	}
	for header, config := range retentionHeaders {
		if limit := setting(t, config); limit != nil {
			web.SetNumber(w, header, *limit)
		}
	}
}

func describePartition(w http.ResponseWriter, info core.StreamInfo) {
	web.SetNumber(w, headerStartSeq, info.Start)
	web.SetNumber(w, headerNextSeq, info.End)
	web.SetFlag(w, names.Closed, info.Closed)
}

func (h handler) delete(w http.ResponseWriter, r request) error {
	t, err := h.open(r, auth.Delete)
	if err != nil {
		return err
	}
	return t.Delete(w, r.Request)
}

const maxSettingsBytes = 4 << 10

type settingsBody struct {
	KafkaTopic     *string `json:"kafkaTopic"`
	Partitions     int     `json:"partitions"`
	RetentionMs    *int64  `json:"retentionMs"`
	RetentionBytes *int64  `json:"retentionBytes"`
}

// setting returns the value of a config that the topic sets itself, or nil.
func setting(t topics.Topic, name string) *int64 {
	if _, set := t.Configs[name]; set {
		return new(config.OfTopic(t.Configs, nil).Int(name))
	}
	return nil
}

func (h handler) showSettings(w http.ResponseWriter, r request) error {
	t, err := h.open(r, auth.Describe)
	if err == nil {
		sendSettings(w, t)
	}
	return err
}

func sendSettings(w http.ResponseWriter, t topics.Topic) {
	web.SendJSON(w, http.StatusOK, settingsBody{
		KafkaTopic: t.KafkaName(), Partitions: t.Partitions,
		RetentionMs: setting(t, config.RetentionMs), RetentionBytes: setting(t, config.RetentionBytes),
	})
}

func (h handler) patchSettings(w http.ResponseWriter, r request) error {
	t, err := h.open(r, auth.Alter)
	if err != nil {
		return err
	}
	body, err := h.service.Bodies.Read(w, r.Request)
	if err != nil {
		return err
	}
	defer body.Release()
	edits, err := parseEdits(body.Data, t)
	if err != nil {
		return err
	}
	t, err = t.Alter(r.Context(), func(spec *topic.Spec) {
		for _, edit := range edits {
			edit(spec)
		}
	})
	if err == nil {
		sendSettings(w, t)
	}
	return err
}

func parseEdits(body []byte, t topics.Topic) (edits []func(*topic.Spec), _ error) {
	text, err := web.CheckJSON(body)
	if err != nil {
		return nil, err
	}
	var members map[string]json.RawMessage
	if len(text) > maxSettingsBytes || json.Unmarshal(text, &members) != nil || members == nil {
		return nil, web.BadRequest(`the body must be a JSON object such as {"retentionMs":3600000}, of at most %d bytes`, maxSettingsBytes)
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		edit, err := parseEdit(name, members[name], t)
		if err != nil {
			return nil, err
		}
		edits = append(edits, edit)
	}
	return edits, nil
}

func parseEdit(name string, value json.RawMessage, t topics.Topic) (func(*topic.Spec), error) {
	limited := config.RetentionBytes
	switch strings.ToLower(name) {
	case "kafkatopic":
		// Accept the current value, so that a client can send back what GET returned.
		var given *string
		if json.Unmarshal(value, &given) != nil || given != nil && *given != t.Name {
			return nil, web.BadRequest("kafkaTopic is derived from the path, and cannot be changed")
		}
		return func(*topic.Spec) {}, nil
	case "partitions":
		count, err := web.ParseNumber(name, string(value), 1, topic.MaxPartitions)
		return func(spec *topic.Spec) { spec.Partitions = int(count) }, err
	case "retentionms":
		limited = config.RetentionMs
	case "retentionbytes":
	default:
		return nil, web.BadRequest("there is no setting %.100q; there are partitions, retentionMs and retentionBytes", name)
	}
	if string(value) == "null" {
		return func(spec *topic.Spec) { delete(spec.Configs, limited) }, nil
	}
	limit, err := web.ParseNumber(name, string(value), -1, math.MaxInt64)
	return func(spec *topic.Spec) { spec.Configs[limited] = strconv.FormatInt(limit, 10) }, err
}
