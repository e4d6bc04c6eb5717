package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

func checkAdministrator(who auth.Principal) error { return who.Check(auth.Alter, auth.Cluster()) }

// checkMigration lets only an administrator change the configs that control a migration.
func checkMigration(who auth.Principal, from, to config.Values) error {
	if maps.Equal(from.Migration(), to.Migration()) {
		return nil
	}
	return checkAdministrator(who)
}

// CheckNotMirroring returns nil if the topic accepts producers' records and transaction markers.
func (p Partition) CheckNotMirroring() error {
	if p.topic.Configs.Mirroring() {
		return ErrMirroring
	}
	return nil
}

// Mirror submits batches from another cluster unchanged, if the partition currently ends at end. The result is that of
// the last batch. If waiting for that result fails, some of the batches may have been written.
func (p Partition) Mirror(ctx context.Context, end int64, data []byte) (Produced, error) {
	if err := cmp.Or(checkAdministrator(p.who), p.checkMayChange(auth.Write)); err != nil {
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
		pending = p.broker.engine.Submit(ctx, p.stream, core.Append{Batch: b, Match: &end, More: i < len(batches)-1, KeepOffsets: true})
		if err := pending.Refused(); err != nil && i > 0 {
			return Produced{}, fmt.Errorf("%w: %q", core.ErrUnknownOutcome, err.Error())
		} else if err != nil {
			break
		}
		end = b.NextOffset()
	}
	return Produced{pending, -1}, nil
}

func checkMirrored(end int64, data []byte) (batches []batch.Batch, _ error) {
	for len(data) > 0 || len(batches) == 0 {
		b, rest, err := batch.First(data)
		if err != nil {
			return nil, err
		}
		if b.BaseOffset() < end {
			return nil, fmt.Errorf("%w: a batch at offset %d cannot follow offset %d", batch.ErrInvalid, b.BaseOffset(), end-1)
		}
		if err := cmp.Or(checkSize(len(b), core.MaxBatchBytes), b.CheckStored()); err != nil {
			return nil, fmt.Errorf("the batch at offset %d: %w", b.BaseOffset(), err)
		}
		batches, end, data = append(batches, b), b.NextOffset(), rest
	}
	return batches, nil
}

// HTTPState returns the state that a copy of the partition's batches would lose.
func (p Partition) HTTPState(ctx context.Context) (topic.HTTPState, error) {
	info, err := p.Stat(ctx)
	if err != nil {
		return topic.HTTPState{}, err
	}
	sequences, err := p.broker.engine.HasSequences(ctx, p.stream)
	return topic.HTTPState{Closed: info.Closed, Sequences: sequences}, err
}
