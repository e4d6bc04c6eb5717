package native

import (
	"errors"
	"math"
	"net/http"
	"strconv"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/streams"
)

// retentionHeaders has the config that each sets.
var retentionHeaders = map[string]string{headerRetentionMs: config.RetentionMs, headerRetentionBytes: config.RetentionBytes}

func (h handler) create(w http.ResponseWriter, r request) error {
	settings, err := settingsOf(r)
	if err != nil {
		return err
	}
	stream, created, err := h.service.Create(r.Context(), r.who, r.path, settings)
	if err == nil && created && settings.Closed {
		err = stream.EachPartition(func(p streams.Partition) error {
			err := p.CloseAnywhere(r.Context())
			if errors.Is(err, core.ErrNotFound) {
				return nil // it has expired at birth, and was created all the same
			}
			return err
		})
	}
	if err != nil {
		return err
	}
	describe(w, stream)
	if streams.SetFlag(w, words.Closed, settings.Closed); created {
		w.WriteHeader(http.StatusCreated)
	}
	return nil
}

func settingsOf(r request) (streams.Settings, error) {
	s := streams.Settings{ContentType: r.Header.Get("Content-Type"), Partitions: 1, Configs: config.Values{}}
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
	if s.Expiry, err = words.Expiry(r.Header); err != nil {
		return s, err
	}
	s.Closed, err = r.closes()
	return s, err
}

// head answers a request that says anything of a read as that read would, with no body.
func (h handler) head(w http.ResponseWriter, r request) error {
	if len(r.query) > 1 || len(r.query) == 1 && !r.has("partition") || r.Header[headerIfNoneMatch] != nil {
		return h.read(w, r)
	}
	return h.inspect(w, r)
}

// inspect leaves the offsets out if it cannot tell which partition is meant: this
// is how a client learns how many there are.
func (h handler) inspect(w http.ResponseWriter, r request) error {
	stream, err := h.open(r, auth.Describe)
	if err != nil {
		return err
	}
	if r.knowsPartition(stream) {
		partition, err := r.partition(stream)
		if err != nil {
			return err
		}
		info, err := partition.StatFor(r.Request)
		if err != nil {
			return err
		}
		describePartition(w, info)
	}
	describe(w, stream)
	return nil
}

func describe(w http.ResponseWriter, stream streams.Stream) {
	words.DescribeTopic(w, stream)
	streams.SetNumber(w, headerPartitions, int64(stream.Partitions))
	if name := stream.KafkaName(); name != nil {
		w.Header().Set(headerKafkaTopic, *name)
	}
	for header, config := range retentionHeaders {
		if limit := setting(stream, config); limit != nil {
			streams.SetNumber(w, header, *limit)
		}
	}
}

func describePartition(w http.ResponseWriter, info core.StreamInfo) {
	streams.SetNumber(w, headerStartSeq, info.Start)
	streams.SetNumber(w, headerNextSeq, info.End)
	streams.SetFlag(w, words.Closed, info.Closed)
}

func (h handler) delete(w http.ResponseWriter, r request) error {
	stream, err := h.open(r, auth.Delete)
	if err != nil {
		return err
	}
	if err := stream.Delete(r.Context()); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}
