package server

import (
	"context"
	"errors"
	"fmt"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/vfs"
	"github.com/pico/pico/internal/broker"
	"github.com/pico/pico/internal/group"
	"github.com/pico/pico/internal/txn"
	"github.com/pico/pico/meta"
)

// node is everything behind the front ends, in the order in which it is opened.
type node struct {
	store        engine.Store
	logStore     engine.Store // nil if the log is in store
	db           *meta.DB
	engine       *engine.Engine
	broker       *broker.Broker
	groups       *group.Coordinator
	transactions *txn.Coordinator
}

// openNode tells doing of each step that may take long.
func openNode(ctx context.Context, config Config, doing func(step string)) (*node, error) {
	n := &node{}
	if err := n.open(ctx, config, doing); err != nil {
		// Nothing has been served, so there is no checkpoint to wait for.
		ended, cancel := context.WithCancel(ctx)
		cancel()
		_ = n.close(ended)
		return nil, err
	}
	return n, nil
}

func (n *node) open(ctx context.Context, config Config, doing func(step string)) (err error) {
	doing("opening the storage")
	if n.store, err = objstore.Open(ctx, config.Data.storageURL); err != nil {
		return fmt.Errorf("--storage: %w", err)
	}
	if url := config.Data.logURL; url != "" {
		if n.logStore, err = objstore.Open(ctx, url); err != nil {
			return fmt.Errorf("--wal: %w", err)
		}
	}
	doing("opening the metadata database")
	if n.db, err = meta.Open(ctx, config.Data.metaURL); err != nil {
		return fmt.Errorf("--meta-url: %w", err)
	}
	doing("recovering the log")
	n.engine, err = engine.Open(ctx, engine.Config{
		Store: n.store, LogStore: n.logStore, OpenStore: objstore.Open, Catalog: n.db.Catalog(),
		NodeID: config.NodeID, LogCacheBytes: config.LogCacheBytes, BlockCacheBytes: config.BlockCacheBytes,
		UpkeepInterval: config.UpkeepInterval, DeleteGrace: config.DeleteGrace, PurgeAfter: config.PurgeAfter,
		KeyMapBytes: config.KeyMapBytes, AbandonLog: config.AbandonLog, Logger: config.Logger,
	})
	if err != nil {
		return n.blameFlags(err)
	}
	n.broker, err = broker.New(ctx, broker.Config{
		Engine: n.engine, Catalog: n.db.Topics(), NodeID: config.NodeID,
		AutoCreateTopics: config.AutoCreateTopics, DefaultPartitions: config.DefaultPartitions, DefaultRetention: config.DefaultRetention,
		Flags: config.asKafkaConfigs(),
	})
	if err != nil {
		return fmt.Errorf("--meta-url: %w", err)
	}
	n.groups = group.New(group.Config{
		Store: n.db.Groups(), Broker: n.broker, Logger: config.Logger,
		InitialRebalanceDelay: config.InitialRebalanceDelay,
	})
	n.transactions = txn.New(txn.Config{Store: n.db.Transactions(), Broker: n.broker, Logger: config.Logger, MaxTimeout: config.TransactionMaxTimeout})
	return nil
}

// blameFlags adds what the engine cannot know: the flags that led to its error.
func (n *node) blameFlags(err error) error {
	switch lost, isLost := errors.AsType[*engine.LostLogError](err); {
	case isLost:
		return fmt.Errorf("%w; if it is lost for good, --abandon-log %d goes on without its records", err, lost.Log)
	case errors.Is(err, engine.ErrForeignCatalog):
		return fmt.Errorf("--meta-url and --storage: %w", err)
	case errors.Is(err, vfs.ErrLocked) && n.logStore != nil:
		return fmt.Errorf("--storage or --wal: %w", err)
	case errors.Is(err, vfs.ErrLocked):
		return fmt.Errorf("--storage: %w", err)
	}
	return err
}

// close stops whatever was opened.
func (n *node) close(ctx context.Context) error {
	var engineErr, dbErr error
	if n.groups != nil {
		n.transactions.Close()
		n.groups.Close()
	}
	if n.engine != nil {
		engineErr = n.engine.Close(ctx)
	}
	if n.db != nil {
		dbErr = n.db.Close()
	}
	if engineErr != nil {
		return fmt.Errorf("stopped without a checkpoint: %w; the next start recovers from the log, and --shutdown-timeout-sec allows more time", engineErr)
	}
	if dbErr != nil {
		return fmt.Errorf("close the metadata database: %w", dbErr)
	}
	return nil
}
