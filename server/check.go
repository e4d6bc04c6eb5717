package server

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/meta/sqldb"
)

// Fault is a [repair.Fault], with the topic and partition of its stream if they are known.
type Fault struct {
	repair.Fault
	Topic     string
	Partition int
}

// Check is [repair.Check] on a node's data.
func Check(ctx context.Context, data Data, found func(Fault), progress func(done, total int64)) (repair.CheckSummary, error) {
	if data.InMemory() {
		return repair.CheckSummary{}, errors.New("what a node has in memory cannot be checked from outside it")
	}
	db, err := sqldb.OpenReadOnly(ctx, data.metaURL)
	if err != nil {
		return repair.CheckSummary{}, fmt.Errorf("--meta-url: %w", err)
	}
	defer db.Close()
	store, err := objstore.OpenReadOnly(ctx, data.storageURL)
	if err != nil {
		return repair.CheckSummary{}, fmt.Errorf("--storage: %w", err)
	}
	return repair.Check(ctx, repair.CheckConfig{Store: store, Catalog: db.Catalog(), Progress: progress, Found: func(f repair.Fault) {
		topic, partition := partitionOf(ctx, db, f.Stream)
		found(Fault{f, topic, partition})
	}})
}

// partitionOf returns an empty topic if it cannot find the stream's topic. The caller then shows the stream's number.
func partitionOf(ctx context.Context, db *sqldb.DB, id core.StreamID) (topic string, partition int) {
	if t, err := db.Topics().TopicOfStream(ctx, id); err == nil {
		return t.Name, slices.Index(t.Streams, id)
	}
	return "", 0
}

// ReadObject reads one object of a store, whole.
func ReadObject(ctx context.Context, storageURL, key string) ([]byte, error) {
	store, err := objstore.OpenReadOnly(ctx, storageURL)
	if err != nil {
		return nil, fmt.Errorf("--storage: %w", err)
	}
	return store.Get(ctx, key, 0, -1)
}
