package cli

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/server"
)

type logFormat string

const textLog, jsonLog logFormat = "text", "json"

func (f *logFormat) UnmarshalText(text []byte) error {
	if *f = logFormat(strings.ToLower(strings.TrimSpace(string(text)))); *f != textLog && *f != jsonLog {
		return fmt.Errorf("%q is neither text nor json", text)
	}
	return nil
}

// nodeLog is all that a node says. In JSON that is every line, its first and its last too.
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

// announce writes once and at any level, so that a script that waits for it has all the addresses.
func (l nodeLog) announce(p server.Locations) {
	const ready = "Pico is ready."
	places := slices.DeleteFunc([]slog.Attr{
		slog.String("kafka", p.Kafka), slog.String("internal", p.InternalKafka), slog.String("http", p.HTTP), slog.String("ds", p.Durable),
		slog.String("admin", p.Admin), slog.String("storage", p.Storage), slog.String("log", p.Log), slog.String("metadata", p.Metadata),
	}, func(place slog.Attr) bool { return place.Value.String() == "" })
	// A node serves whether or not anyone is watching.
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
	_, _ = io.WriteString(l.out, tame(auth.WithoutSecrets(text)))
}

// said is an error that needs no further line.
type said struct{ error }

func (s said) Unwrap() error { return s.error }

func (l nodeLog) end(err error) error {
	if err == nil || l.format != jsonLog {
		return err
	}
	l.Error("Pico has stopped.", "error", err)
	return said{err}
}
