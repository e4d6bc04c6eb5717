package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/internal/retry"
	"github.com/pico/pico/meta/sqldb"
)

// RestoreConfig is what [Restore] works on.
type RestoreConfig struct {
	Data Data
	// NodeTimeout is the silence after which a node counts as stopped.
	NodeTimeout time.Duration
	AbandonLogs bool
	Lost        func(Loss)
}

// Loss is a [repair.Loss], with the topic and partition of its stream if they are known.
type Loss struct {
	repair.Loss
	Topic     string
	Partition int
}

// Restored is what [Restore] has done, and whether the nodes must start with auth.
type Restored struct {
	repair.RestoreSummary
	AuthRequired bool
}

// Restore is [repair.Restore] on a cluster's data.
func Restore(ctx context.Context, config RestoreConfig) (none Restored, _ error) {
	data := config.Data
	if data.InMemory() {
		return none, errors.New("what a node has in memory cannot be restored")
	}
	if err := checkDatabasePresent(ctx, data); err != nil {
		return none, err
	}
	// Opening a mistyped path for writing would create a directory.
	if _, err := objstore.OpenReadOnly(ctx, data.storageURL); err != nil {
		return none, fmt.Errorf("--storage: %w", err)
	}
	var s stores
	defer s.close()
	if err := s.open(ctx, data); err != nil {
		return none, err
	}
	db, err := sqldb.Open(ctx, data.metaURL)
	if err != nil {
		return none, fmt.Errorf("--meta-url: %w", err)
	}
	defer db.Close()
	if err := checkStopped(ctx, db.Nodes(), config.NodeTimeout); err != nil {
		return none, err
	}
	// This comes first, since a node can start as soon as the engine has finished.
	authRequired, err := restoreAuth(ctx, s.data, db)
	if err != nil {
		return none, err
	}
	s.fullURLs = map[string]string{db.Location(): data.metaURL}
	summary, err := repair.Restore(ctx, repair.RestoreConfig{
		Store: s.data, LogStore: s.log, OpenStore: s.openLog, Catalog: db.Catalog(), Quiet: config.NodeTimeout, AbandonLogs: config.AbandonLogs,
		Lost: func(l repair.Loss) {
			topic, partition := partitionOf(ctx, db, l.Stream)
			config.Lost(Loss{l, topic, partition})
		},
	})
	if _, unreachable := errors.AsType[*core.LostLogError](err); unreachable {
		err = fmt.Errorf("%w; check --wal, or if the log is lost for good add --abandon-logs", err)
	}
	return Restored{summary, authRequired}, err
}

// checkStopped returns an error if a node is running. It looks again after the timeout, because a backup that is only
// seconds old has recent heartbeats in it.
func checkStopped(ctx context.Context, nodes cluster.Store, timeout time.Duration) error {
	for looks := 0; nodes != nil; looks++ {
		survey, err := nodes.Survey(ctx)
		running := slices.IndexFunc(survey.Nodes, func(n cluster.Node) bool { return n.State != cluster.Left && n.Silence < timeout })
		if err != nil || running < 0 {
			return err
		}
		if looks > 0 {
			return fmt.Errorf("node %d is running on this database; stop every node first", survey.Nodes[running].ID)
		}
		if err := retry.Sleep(ctx, timeout); err != nil {
			return err
		}
	}
	return nil
}
