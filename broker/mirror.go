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

// CheckMirrored checks batches from another cluster, which are to be stored unchanged. Each will be admitted only if the
// partition ends where the batch before it does, or for the first batch, at end.
func (p Partition) CheckMirrored(end int64, data []byte) ([]Checked, error) {
	if err := cmp.Or(checkAdministrator(p.who), p.checkMayChange(auth.Write)); err != nil {
		return nil, err
	}
	if !p.topic.Configs.Mirroring() {
		return nil, ErrNotMirroring
	}
	batches, err := splitMirrored(end, data)
	checked := make([]Checked, len(batches))
	for i, b := range batches {
		a := core.Append{Batch: b, Match: new(end), KeepOffsets: true}
		checked[i] = Checked{AppendTime: -1, engine: p.broker.engine, stream: p.stream, append: a}
		end = b.NextOffset()
	}
	return checked, err
}

func splitMirrored(end int64, data []byte) (batches []batch.Batch, _ error) {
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
