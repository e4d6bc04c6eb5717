package native

import (
	"bytes"
	"iter"

	"github.com/pico/pico/http/internal/streams"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/lines"
)

func recordPerLine(body, key []byte) (iter.Seq[batch.Record], error) {
	body, err := lines.Begin(body)
	if err != nil {
		return nil, streams.BadRequest("?lines cannot split the body: %w", err)
	}
	return func(yield func(batch.Record) bool) {
		for line := range bytes.Lines(body) {
			if line = lines.Record(line); len(line) > 0 && !yield(batch.Record{Key: key, Value: line}) {
				return
			}
		}
	}, nil
}
