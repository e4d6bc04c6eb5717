package cli

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/internal/printable"
	"github.com/pico/pico/server"
)

type logFormat string

const textLog, jsonLog logFormat = "text", "json"

func (f *logFormat) UnmarshalText(text []byte) error {
	*f = logFormat(normalize(text))
	if *f != textLog && *f != jsonLog {
		return fmt.Errorf("%q is neither text nor json", text)
	}
	return nil
}

// nodeLog is a node's output. In JSON format every line is JSON, including the ready message and a fatal error.
type nodeLog struct {
	*slog.Logger
	out    io.Writer
	format logFormat
}

func newNodeLog(out io.Writer, format logFormat, level slog.Level) nodeLog {
	options := &slog.HandlerOptions{Level: level, ReplaceAttr: hideSecrets}
	if format == jsonLog {
		return nodeLog{slog.New(slog.NewJSONHandler(jsonLines{out}, options)), out, format}
	}
	return nodeLog{slog.New(slog.NewTextHandler(out, options)), out, format}
}

// announce prints the ready message at any log level. It uses a single write, so that a script that waits for the
// message gets all the addresses with it.
func (l nodeLog) announce(p server.Locations) {
	const ready = "Pico is ready."
	places := slices.DeleteFunc([]slog.Attr{
		slog.String("kafka", p.Kafka), slog.String("internal", p.InternalKafka), slog.String("http", p.HTTP), slog.String("ds", p.Durable),
		slog.String("admin", p.Admin), slog.String("storage", p.Storage), slog.String("log", p.Log), slog.String("metadata", p.Metadata),
	}, func(place slog.Attr) bool { return place.Value.String() == "" })
	// Write errors are ignored: a node serves even if nobody reads its output.
	if l.format == jsonLog {
		record := slog.NewRecord(time.Now(), slog.LevelInfo, ready, 0)
		record.AddAttrs(places...)
		_ = l.Handler().Handle(context.Background(), record)
		return
	}
	text := ready + "\n"
	for _, place := range places {
		text += fmt.Sprintf("  %-9s %s\n", place.Key, place.Value)
	}
	_, _ = io.WriteString(l.out, printable.Text(auth.WithoutSecrets(text)))
}

// loggedError is an error that has been logged, so [Run] does not print it again.
type loggedError struct{ error }

func (s loggedError) Unwrap() error { return s.error }

func (l nodeLog) end(err error) error {
	if err == nil || l.format != jsonLog {
		return err
	}
	l.Error("Pico has stopped.", "error", err)
	return loggedError{err}
}
