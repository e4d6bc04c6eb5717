package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/cluster"
	"github.com/pico/pico/meta"
)

// quietBeforeRestore is the silence after which a node counts as stopped.
const quietBeforeRestore = 3 * time.Second

// Loss is an [engine.Loss], with the partition that its stream is, if any.
type Loss struct {
	engine.Loss
	Topic     string
	Partition int
}

// Restore is [engine.Restore] on a cluster's data.
func Restore(ctx context.Context, data Data, lost func(Loss)) (none engine.RestoreSummary, _ error) {
	if data.InMemory() {
		return none, errors.New("what a node has in memory cannot be restored")
	}
	var s stores
	defer s.close()
	if err := s.open(ctx, data); err != nil {
		return none, err
	}
	db, err := meta.Open(ctx, data.metaURL)
	if err != nil {
		return none, fmt.Errorf("--meta-url: %w", err)
	}
	defer db.Close()
	if err := checkStopped(ctx, db.Nodes()); err != nil {
		return none, err
	}
	return engine.Restore(ctx, engine.RestoreConfig{Store: s.data, LogStore: s.log, Catalog: db.Catalog(), Lost: func(l engine.Loss) {
		loss := Loss{Loss: l}
		loss.Topic, loss.Partition = partitionOf(ctx, db, l.Stream)
		lost(loss)
	}})
}

// checkStopped looks twice, since a backup may be only seconds old.
func checkStopped(ctx context.Context, nodes cluster.Store) error {
	for looks := 0; nodes != nil; looks++ {
		survey, err := nodes.Survey(ctx)
		running := slices.IndexFunc(survey.Nodes, func(n cluster.Node) bool { return n.State != cluster.Left && n.Silence < quietBeforeRestore })
		if err != nil || running < 0 {
			return err
		}
		if looks > 0 {
			return fmt.Errorf("node %d is running on this database; stop every node first", survey.Nodes[running].ID)
		}
		time.Sleep(quietBeforeRestore)
	}
	return nil
}
