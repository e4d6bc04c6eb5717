package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

func checkAdministrator(who auth.Principal) error { return who.Check(auth.Alter, auth.Cluster()) }

// checkMigration is for a change of a topic's configs.
func checkMigration(who auth.Principal, from, to config.Values) error {
	if maps.Equal(from.Migration(), to.Migration()) {
		return nil
	}
	return checkAdministrator(who)
}

// CheckSpec returns nil if who may give a new topic all that the spec has.
func (b *Topics) CheckSpec(ctx context.Context, who auth.Principal, spec topic.Spec) error {
	if err := cmp.Or(checkMigration(who, nil, spec.Configs), spec.Check()); err != nil {
		return err
	}
	if _, given := spec.Configs[config.TopicID]; !given {
		return nil
	}
	id := givenID(spec)
	switch other, err := b.topicByID(ctx, id); {
	case id == topic.ID{}:
		return fmt.Errorf("%w: %s cannot be zero", config.ErrInvalid, config.TopicID)
	case err == nil && other.Name != spec.Name:
		return fmt.Errorf("%w: topic %q has the id %s", config.ErrInvalid, other.Name, id.Text())
	case err == nil || errors.Is(err, ErrNoTopic):
		return nil
	default:
		return err
	}
}

func givenID(spec topic.Spec) topic.ID {
	return topic.ParseID(strings.TrimSpace(spec.Configs[config.TopicID]))
}

// CheckNotMirroring returns nil if the topic takes producers' records, and their transactions' markers.
func (p Partition) CheckNotMirroring() error {
	if p.topic.Configs.Mirroring() {
		return ErrMirroring
	}
	return nil
}

// Mirror submits another broker's batches as they are, if the partition ends where its caller
// believes. The answer is that of the last. After an error in that, some may have been written.
func (p Partition) Mirror(ctx context.Context, end int64, data []byte) (Produced, error) {
	if err := cmp.Or(checkAdministrator(p.who), p.checkChange(auth.Write)); err != nil {
		return Produced{}, err
	}
	if !p.topic.Configs.Mirroring() {
		return Produced{}, ErrNotMirroring
	}
	batches, err := checkMirrored(end, data)
	if err != nil {
		return Produced{}, err
	}
	var pending core.Pending
	for i, b := range batches {
		pending = p.engine.Submit(ctx, p.stream, core.Append{Batch: b, Match: &end, More: i < len(batches)-1, KeepOffsets: true})
		if err := pending.Refused(); err != nil && i > 0 {
			return Produced{}, fmt.Errorf("%w: %q", core.ErrUnknownOutcome, err.Error())
		} else if err != nil {
			break
		}
		end = b.NextOffset()
	}
	return Produced{pending, -1}, nil
}

func checkMirrored(end int64, data []byte) (batches []batch.Batch, err error) {
	for len(data) > 0 || len(batches) == 0 {
		var b batch.Batch
		if b, data, err = batch.First(data); err != nil {
			return nil, err
		}
		if b.BaseOffset() < end {
			return nil, fmt.Errorf("%w: a batch at offset %d cannot follow offset %d", batch.ErrInvalid, b.BaseOffset(), end-1)
		}
		if err := cmp.Or(checkSize(len(b), core.MaxBatchBytes), b.CheckStored()); err != nil {
			return nil, fmt.Errorf("the batch at offset %d: %w", b.BaseOffset(), err)
		}
		batches, end = append(batches, b), b.NextOffset()
	}
	return batches, nil
}

// Inventory returns the topics after a name, for a migration away from this cluster. Whoever may
// describe the cluster learns every name, as from Kafka's log dirs.
func (b *Listings) Inventory(ctx context.Context, who auth.Principal, after string) (page topic.Inventory, err error) {
	const pageLength = 1000
	lister, _ := who.WithClusterRight(auth.Describe)
	topics, more, err := b.Listings().ByPrefix(ctx, lister, "", after, pageLength)
	for _, t := range topics {
		entry := topic.InventoryEntry{Name: t.Name, Hidden: true}
		if who.May(auth.Describe, auth.Topic(t.Name)) {
			entry = topic.InventoryEntry{Name: t.Name, Path: t.Path, ContentType: t.ContentType, Expiry: t.Expiry.Kind}
		}
		page.Topics = append(page.Topics, entry)
	}
	page.More = more
	return page, err
}

// HTTPState is what a copy of the partition's batches would lack.
func (p Partition) HTTPState(ctx context.Context) (topic.HTTPState, error) {
	info, err := p.Stat(ctx)
	if err != nil {
		return topic.HTTPState{}, err
	}
	sequences, err := p.engine.HasSequences(ctx, p.stream)
	return topic.HTTPState{Closed: info.Closed, Sequences: sequences}, err
}
