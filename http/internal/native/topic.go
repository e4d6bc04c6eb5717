package native

import (
	"net/http"

	"github.com/pico/pico/http/internal/streams"
	"github.com/pico/pico/internal/topic"
)

func (h *handler) create(w http.ResponseWriter, r request) error {
	settings := streams.Settings{ContentType: r.Header.Get("Content-Type"), Partitions: 1}
	if given := r.Header[headerPartitions]; given != nil {
		partitions, err := parseNumber(headerPartitions, given[0], 1, topic.MaxPartitions)
		if err != nil {
			return err
		}
		settings.Partitions = int(partitions)
	}
	stream, created, err := h.service.Create(r.Context(), r.who, r.URL.Path, settings)
	if err != nil {
		return err
	}
	describe(w, stream)
	if created {
		w.WriteHeader(http.StatusCreated)
	}
	return nil
}

// inspect leaves the offsets out if it cannot tell which partition is meant: this
// is how a client learns how many there are.
func (h *handler) inspect(w http.ResponseWriter, r request) error {
	stream, err := h.open(r)
	if err != nil {
		return err
	}
	partition, known, err := r.partition(stream)
	if err != nil {
		return err
	}
	if known {
		info, err := partition.Stat(r.Context())
		if err != nil {
			return err
		}
		setNumber(w, headerStartSeq, info.Start)
		setNumber(w, headerNextSeq, info.End)
	}
	describe(w, stream)
	return nil
}

func describe(w http.ResponseWriter, stream streams.Stream) {
	w.Header().Set("Content-Type", stream.ContentType)
	setNumber(w, headerPartitions, int64(stream.Partitions))
	if topic.CheckKafkaName(stream.Name) == nil {
		w.Header().Set(headerKafkaTopic, stream.Name)
	}
}

func (h *handler) delete(w http.ResponseWriter, r request) error {
	stream, err := h.open(r)
	if err != nil {
		return err
	}
	if err := stream.Delete(r.Context()); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}
