package server

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/meta/sqldb"
)

// Fault is an [core.Fault], with the partition that its stream is, if any.
type Fault struct {
	core.Fault
	Topic     string
	Partition int
}

// Check is [core.Check] on a node's data.
func Check(ctx context.Context, data Data, found func(Fault), progress func(done, total int64)) (core.CheckSummary, error) {
	if data.InMemory() {
		return core.CheckSummary{}, errors.New("what a node has in memory cannot be checked from outside it")
	}
	db, err := sqldb.OpenReadOnly(ctx, data.metaURL)
	if err != nil {
		return core.CheckSummary{}, fmt.Errorf("--meta-url: %w", err)
	}
	defer db.Close()
	store, err := objstore.OpenReadOnly(ctx, data.storageURL)
	if err != nil {
		return core.CheckSummary{}, fmt.Errorf("--storage: %w", err)
	}
	return core.Check(ctx, core.CheckConfig{Store: store, Catalog: db.Catalog(), Progress: progress, Found: func(f core.Fault) {
		fault := Fault{Fault: f}
		fault.Topic, fault.Partition = partitionOf(ctx, db, f.Stream)
		found(fault)
	}})
}

// partitionOf gives no topic for a stream whose number must do.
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
