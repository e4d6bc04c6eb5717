package server

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/metrics"
)

func TestNodeThatIsTakenOverStops(t *testing.T) {
	ctx, logger := t.Context(), slog.New(slog.DiscardHandler)
	s := &server{config: Config{
		Data: checktest.Must(ChooseData("", "mem://", "")), HTTPListen: "127.0.0.1:0", KafkaListen: "127.0.0.1:0",
		NodeID: 1, ShutdownTimeout: time.Minute, Logger: logger, OnReady: func(Locations) {},
	}}
	s.listeners.config = s.config
	defer s.listeners.close()
	if err := s.listeners.bind(ctx); err != nil {
		t.Fatal(err)
	}
	n := &node{now: time.Now, metrics: metrics.New()}
	if err := n.open(ctx, s.config, cluster.Addresses{}, s.notReady); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = n.close(ctx) })
	topic := checktest.Must(n.broker.Topics().Create(ctx, auth.Trusted(), broker.KafkaSpec("t", 1, nil)))

	rival := checktest.Must(core.Open(ctx, core.Config{Store: n.stores.data, Catalog: n.db.Catalog(), Logger: logger}, core.Node{NodeID: 1}))
	defer rival.Close(context.WithoutCancel(ctx))
	// A node learns that it has been fenced when it next tries to write.
	n.engine.Submit(ctx, topic.Streams[0], core.Append{Batch: batch.Build([]batch.Record{{}}, batch.Options{})})

	if _, err := s.serve(ctx, n); !errors.Is(err, core.ErrFenced) {
		t.Errorf("got %v, want the engine's error", err)
	}
}
