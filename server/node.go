package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/meta/sqldb"
	"github.com/pico/pico/metrics"
)

// node is everything behind the protocol servers, in the order in which it is opened.
type node struct {
	stores stores
	db     *sqldb.DB
	// nodes is nil for a node that is alone.
	nodes        cluster.Store
	now          func() time.Time
	metrics      *metrics.Node
	gauges       metrics.Catalog
	engine       *core.Engine
	cluster      *cluster.Membership
	broker       *broker.Broker
	groups       *group.Coordinator
	transactions *txn.Coordinator
}

// open calls doing with the name of each step that may take long.
func (n *node) open(ctx context.Context, config Config, addresses cluster.Addresses, doing func(step string)) (err error) {
	if n.db == nil {
		err = n.openData(ctx, config.Data, config.Security, doing)
	}
	if err == nil {
		err = n.start(ctx, config, addresses, doing)
	}
	if err != nil {
		// Nothing has been served, so there is no checkpoint to wait for.
		ended, cancel := context.WithCancel(ctx)
		cancel()
		_ = n.close(ended)
	}
	return err
}

func (n *node) openData(ctx context.Context, data Data, security Security, doing func(step string)) (err error) {
	doing("opening the storage")
	if err := n.stores.open(ctx, data); err != nil {
		return err
	}
	doing("opening the metadata database")
	n.db, err = sqldb.OpenChecked(ctx, data.metaURL, security.checkSettings)
	if err != nil {
		return fmt.Errorf("--meta-url: %w", err)
	}
	n.nodes, n.stores.fullURLs = n.db.Nodes(), map[string]string{n.db.Location(): data.metaURL}
	return nil
}

func (n *node) start(ctx context.Context, config Config, addresses cluster.Addresses, doing func(step string)) (err error) {
	n.stores.logWarnings(config.Logger)
	n.stores.logFlagAdvice(config.Logger, n.db.Location())
	n.gauges = n.db.Measure(n.metrics.Database)
	if config.ClusterID != "" {
		if err := n.db.Catalog().NameCluster(ctx, config.ClusterID); err != nil {
			return fmt.Errorf("--cluster-id: %w", err)
		}
	}
	// Opening the engine takes over any running process with this node's id, so every check must come before that.
	stored, err := readSettings(ctx, n.db)
	if err := cmp.Or(err, config.Security.checkSettings(stored)); err != nil {
		return err
	}
	membership := cluster.Config{
		Self:  cluster.Node{ID: config.NodeID, Addresses: addresses, Slots: config.Slots, Unshareable: n.stores.unshareable()},
		Store: n.nodes, Interval: config.HeartbeatInterval, Timeout: config.NodeTimeout, Logger: config.Logger,
		Activity: func() string {
			text, _ := json.Marshal(n.metrics.Activity()) // numbers and text cannot fail to encode
			return string(text)
		},
	}
	if err := cluster.CheckJoin(ctx, membership); err != nil {
		return err
	}
	if membership.Store != nil {
		if err := n.stores.checkReach(ctx, n.db.Catalog(), config); err != nil {
			return err
		}
	}
	role := core.Node{NodeID: config.NodeID, SpareBytes: config.Memory.Spare, LayoutBytes: config.Memory.Layouts, ChunkBytes: config.Memory.Chunks}
	if n.nodes != nil {
		role.Shared, role.InlineBudget = true, config.InlineBudget
	}
	doing("recovering the log")
	n.engine, err = core.Open(ctx, core.Config{
		Store: n.metrics.WrapStore("data", n.stores.data), LogStore: n.metrics.WrapStore("log", n.stores.log),
		OpenStore: n.stores.openLog, Catalog: n.db.Catalog(), LogCacheBytes: config.Memory.LogCache, BlockCacheBytes: config.Memory.BlockCache,
		UpkeepInterval: config.UpkeepInterval, DeleteGrace: config.DeleteGrace, PurgeAfter: config.PurgeAfter,
		KeyMapBytes: config.Memory.KeyMap, AbandonLog: config.AbandonLog, Now: n.now, OnWrite: n.metrics.CountWrite, Logger: config.Logger,
	}, role)
	if err != nil {
		return n.nameFlags(err)
	}
	if !role.Shared {
		n.stores.logCostOfLog(config.Logger)
	}
	doing("joining the cluster")
	n.cluster, err = cluster.Join(ctx, n.engine, membership)
	if err != nil {
		return err
	}
	return n.startBroker(ctx, config)
}

func (n *node) startBroker(ctx context.Context, config Config) error {
	guard, err := auth.New(ctx, auth.Config{
		Store: n.db.Access(), ClusterID: n.engine.ClusterID(), Required: config.Security.Required, Bootstrap: config.Security.Bootstrap,
		Propagate: n.cluster.Propagate, Logger: config.Logger,
	})
	if err != nil {
		return fmt.Errorf("--meta-url: %w", err)
	}
	if guard.AdmitsNobody() && config.Security.ClientCA == "" {
		return errors.New("--auth required would let nobody in; make a token with pico auth generate, and give it with --auth-bootstrap-token-file")
	}
	n.broker, err = broker.New(ctx, broker.Config{
		Engine: n.engine, Catalog: n.db.Topics(), Cluster: n.cluster, Guard: guard,
		AutoCreateTopics: config.AutoCreateTopics, DefaultPartitions: config.DefaultPartitions, DefaultRetention: config.DefaultRetention,
		Flags: config.asKafkaConfigs(), Scale: config.Memory.Budgets, Logger: config.Logger,
	})
	if err != nil {
		return fmt.Errorf("--meta-url: %w", err)
	}
	n.groups = group.New(group.Config{
		Store: n.db.Groups(), Broker: group.BrokerOf(n.broker), Logger: config.Logger,
		InitialRebalanceDelay: config.InitialRebalanceDelay, Scale: config.Memory.Budgets,
	})
	n.transactions = txn.New(txn.Config{
		Store: n.db.Transactions(), Broker: n.broker, Logger: config.Logger, MaxTimeout: config.TransactionMaxTimeout, Now: n.now,
	})
	n.cluster.Start(cluster.Hooks{CatchUp: n.broker.CatchUp, StreamsCreated: n.broker.NoteCreated,
		HintReceived: n.transactions.HandleHint, ShardsMoved: func() {
			n.groups.ShardsChanged()
			n.transactions.Wake()
		}})
	// This waits until the other nodes have applied the settings, so the membership must have started.
	return flagError("--meta-url", guard.SaveSettings(ctx, config.Security.settings()))
}

// awaitFailure returns the reason why the node cannot go on, or nil when ctx ends.
func (n *node) awaitFailure(ctx context.Context) error {
	select {
	case <-n.engine.Done():
		return fmt.Errorf("the node has stopped: %w", n.nameFlags(n.engine.Err()))
	case <-n.cluster.Done():
		return fmt.Errorf("the node has stopped: %w", n.nameFlags(n.cluster.Err()))
	case <-ctx.Done():
		return nil
	}
}

// nodeCertificates reads n.db at each call, because the admin listener starts before the database is open.
func (n *node) nodeCertificates(ctx context.Context) ([][]byte, error) {
	return n.db.NodeCertificates(ctx)
}

// nameFlags adds to an engine error the flags that the operator should look at, which the engine cannot know.
func (n *node) nameFlags(err error) error {
	switch lost, isLost := errors.AsType[*core.LostLogError](err); {
	case isLost:
		return fmt.Errorf("%w; if it is lost for good, --abandon-log %d goes on without its records", err, lost.Log)
	case errors.Is(err, core.ErrOldCatalog):
		return fmt.Errorf("--meta-url and --storage: %w, or if that is lost, stop every node and run pico restore", err)
	case errors.Is(err, core.ErrForeignCatalog):
		return fmt.Errorf("--meta-url and --storage: %w", err)
	case errors.Is(err, core.ErrLocked) && n.stores.log != nil:
		return fmt.Errorf("--storage or --wal: %w", err)
	case errors.Is(err, core.ErrLocked):
		return fmt.Errorf("--storage: %w", err)
	}
	return err
}

func (n *node) close(ctx context.Context) error {
	var engineErr, dbErr error
	if n.groups != nil {
		n.transactions.Close()
		n.groups.Close()
	}
	if n.engine != nil {
		engineErr = n.engine.Close(ctx)
	}
	if n.cluster != nil {
		n.cluster.Close(ctx, engineErr == nil)
	}
	n.stores.close()
	if n.db != nil {
		dbErr = n.db.Close()
	}
	if engineErr != nil {
		return fmt.Errorf("stopped uncleanly: %w; the next start recovers from the log, "+
			"and --shutdown-timeout-sec allows more time", engineErr)
	}
	if dbErr != nil {
		return fmt.Errorf("close the metadata database: %w", dbErr)
	}
	return nil
}

// expire deletes expired topics, group offsets and transactional ids, which the engine's upkeep knows nothing about.
// It returns nil when ctx ends.
func (n *node) expire(ctx context.Context, config Config) error {
	for tick := time.Tick(config.UpkeepInterval); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return nil
		}
		err := n.groups.ExpireOffsets(ctx, time.Now().Add(-config.OffsetsRetention))
		if controller, _ := n.cluster.Owner(catalog.ControllerShard); controller.Local {
			err = errors.Join(err, n.broker.Topics().DeleteExpired(ctx),
				n.transactions.ExpireIDs(ctx, time.Now().Add(-config.TransactionalIDRetention)))
		}
		if err != nil && ctx.Err() == nil {
			config.Logger.Warn("Expiry failed, and will be tried again", "error", err)
		}
	}
}
