package native

import (
	"encoding/json"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/http/internal/streams"
)

const maxSettingsBytes = 4 << 10

type settingsBody struct {
	KafkaTopic     *string `json:"kafkaTopic"`
	Partitions     int     `json:"partitions"`
	RetentionMs    *int64  `json:"retentionMs"`
	RetentionBytes *int64  `json:"retentionBytes"`
}

// setting is nil unless the topic sets the config.
func setting(stream streams.Stream, name string) *int64 {
	if _, set := stream.Configs[name]; set {
		return new(config.OfTopic(stream.Configs, nil).Int(name))
	}
	return nil
}

func (h handler) showSettings(w http.ResponseWriter, r request) error {
	stream, err := h.open(r, auth.Describe)
	if err == nil {
		sendSettings(w, stream)
	}
	return err
}

func sendSettings(w http.ResponseWriter, stream streams.Stream) {
	streams.SendJSON(w, http.StatusOK, settingsBody{
		KafkaTopic: stream.KafkaName(), Partitions: stream.Partitions,
		RetentionMs: setting(stream, config.RetentionMs), RetentionBytes: setting(stream, config.RetentionBytes),
	})
}

func (h handler) patchSettings(w http.ResponseWriter, r request) error {
	stream, err := h.open(r, auth.Alter)
	if err != nil {
		return err
	}
	body, err := h.service.ReadBody(w, r.Request)
	if err != nil {
		return err
	}
	defer body.Release()
	edits, err := parseEdits(body.Data, stream)
	if err != nil {
		return err
	}
	stream, err = stream.Alter(r.Context(), func(spec *topic.Spec) {
		for _, edit := range edits {
			edit(spec)
		}
	})
	if err == nil {
		sendSettings(w, stream)
	}
	return err
}

func parseEdits(body []byte, stream streams.Stream) (edits []func(*topic.Spec), _ error) {
	text, err := streams.CheckJSON(body)
	if err != nil {
		return nil, err
	}
	var members map[string]json.RawMessage
	if len(text) > maxSettingsBytes || json.Unmarshal(text, &members) != nil || members == nil {
		return nil, streams.BadRequest(`the body must be a JSON object such as {"retentionMs":3600000}, of at most %d bytes`, maxSettingsBytes)
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		edit, err := parseEdit(name, members[name], stream)
		if err != nil {
			return nil, err
		}
		edits = append(edits, edit)
	}
	return edits, nil
}

func parseEdit(name string, value json.RawMessage, stream streams.Stream) (func(*topic.Spec), error) {
	limited := config.RetentionBytes
	switch strings.ToLower(name) {
	case "kafkatopic":
		// It is taken as it stands, so that what GET gave can be sent back.
		var given *string
		if json.Unmarshal(value, &given) != nil || given != nil && *given != stream.Name {
			return nil, streams.BadRequest("kafkaTopic follows from the path, and cannot be changed")
		}
		return func(*topic.Spec) {}, nil
	case "partitions":
		count, err := streams.ParseNumber(name, string(value), 1, topic.MaxPartitions)
		return func(spec *topic.Spec) { spec.Partitions = int(count) }, err
	case "retentionms":
		limited = config.RetentionMs
	case "retentionbytes":
	default:
		return nil, streams.BadRequest("there is no setting %.100q; there are partitions, retentionMs and retentionBytes", name)
	}
	if string(value) == "null" {
		return func(spec *topic.Spec) { delete(spec.Configs, limited) }, nil
	}
	limit, err := streams.ParseNumber(name, string(value), -1, math.MaxInt64)
	return func(spec *topic.Spec) { spec.Configs[limited] = strconv.FormatInt(limit, 10) }, err
}
