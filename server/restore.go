package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/internal/retry"
	"github.com/pico/pico/meta/sqldb"
)

// RestoreConfig is what [Restore] works on. The fields without comments are as in [repair.RestoreConfig].
type RestoreConfig struct {
	Data Data
	// NodeTimeout is the silence after which a node counts as stopped.
	NodeTimeout            time.Duration
	StopNodes, AbandonLogs bool
	// DryRun restores into a temporary database, and leaves the one in Data alone.
	DryRun bool
	// Lost is told of each loss. It can call partition for the topic and partition of the loss's stream, which costs a query.
	Lost     func(l repair.Loss, partition func() (topic string, index int))
	Progress func(step repair.RestoreStep, done, total int64)
}

// Restored is what [Restore] has done, and whether the nodes must start with auth.
type Restored struct {
	repair.RestoreSummary
	AuthRequired bool
	// Database is where the restored database is, without any password.
	Database string
}

// Restore is [repair.Restore] on a cluster's data.
func Restore(ctx context.Context, config RestoreConfig) (none Restored, _ error) {
	data := config.Data
	if data.InMemory() {
		return none, errors.New("what a node has in memory cannot be restored")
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
	if config.DryRun {
		folder, err := os.MkdirTemp("", "pico-restore-")
		if err != nil {
			return none, err
		}
		defer os.RemoveAll(folder)
		data.metaURL = "sqlite:" + filepath.Join(folder, "meta.db")
	}
	clusterID, err := repair.ClusterOf(ctx, s.data)
	if err != nil {
		return none, err
	}
	db, err := sqldb.OpenToRestore(ctx, data.metaURL, clusterID)
	if err != nil {
		return none, fmt.Errorf("--meta-url: %w", err)
	}
	defer db.Close()
	if err := checkStopped(ctx, db.Nodes(), config.NodeTimeout); err != nil {
		return none, err
	}
	s.fullURLs = map[string]string{db.Location(): data.metaURL}
	// The report leaves out __consumer_offsets, which a node fills again from the groups' offsets.
	internal := sync.OnceValue(func() []core.StreamID {
		if t, err := db.Topics().TopicByName(ctx, topic.ConsumerOffsets); err == nil {
			return t.Streams
		}
		return nil
	})
	var losses int64
	summary, err := repair.Restore(ctx, repair.RestoreConfig{
		Store: s.data, LogStore: s.log, OpenStore: s.openLog, Catalog: db.Catalog(), Quiet: config.NodeTimeout,
		StopEngines: config.StopNodes, AbandonLogs: config.AbandonLogs, DryRun: config.DryRun, Progress: config.Progress,
		Lost: func(l repair.Loss) {
			if l.Kind == repair.LossLog || !slices.Contains(internal(), l.Stream) {
				losses++
				config.Lost(l, func() (string, int) { return partitionOf(ctx, db, l.Stream) })
			}
		},
	})
	switch _, lost := errors.AsType[*core.LostLogError](err); {
	case lost:
		return none, fmt.Errorf("%w; check --wal and run pico restore again, or if the log is lost for good add --abandon-logs", err)
	case errors.Is(err, repair.ErrInUse):
		return none, fmt.Errorf("%w, or if a node cannot be reached add --stop-nodes", err)
	case err != nil:
		return none, err
	}
	summary.Losses, summary.Topics, summary.Streams = losses, summary.Topics-min(int64(len(internal())), 1), summary.Streams-int64(len(internal()))
	settings, err := readSettings(ctx, db)
	return Restored{summary, settings.Auth == auth.Required, db.Location()}, err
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

// CopyStorage is [repair.Copy] between the stores at two URLs.
func CopyStorage(ctx context.Context, fromURL, toURL string, progress func(done, total int64)) (none repair.CopySummary, _ error) {
	if memoryStoreURL.MatchString(fromURL) || memoryStoreURL.MatchString(toURL) {
		return none, errors.New("a store in memory ends with its process, so it cannot be copied, or be copied to")
	}
	// Opening a mistyped path for writing would create a directory.
	if _, err := objstore.OpenReadOnly(ctx, fromURL); err != nil {
		return none, fmt.Errorf("--from: %w", err)
	}
	from, err := objstore.Open(ctx, fromURL)
	if err != nil {
		return none, fmt.Errorf("--from: %w", err)
	}
	to, err := objstore.Open(ctx, toURL)
	if err != nil {
		return none, fmt.Errorf("--to: %w", err)
	}
	return repair.Copy(ctx, from, to, progress)
}
