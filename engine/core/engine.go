package core

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/cache"
	"github.com/pico/pico/engine/internal/disk"
	"github.com/pico/pico/engine/internal/journal"
	"github.com/pico/pico/engine/internal/local"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/internal/retry"
)

const (
	// reopenLogInterval is how often an engine that cannot open a new log says so.
	reopenLogInterval = 10 * time.Second
	// reopenProbeTimeout is long, because a slow store is better than no log at all.
	reopenProbeTimeout = 10 * time.Second
)

// Engine serves a catalog's streams. It is safe for concurrent use.
type Engine struct {
	shared           shared
	unlock, unfollow func()
	watch            *backend.Watch

	// current is the latest term. While the next term opens, it is one that has ended.
	current atomic.Pointer[term]
	closing atomic.Bool
	stop    context.CancelFunc
	done    chan struct{}
	err     error
}

// shared is what outlives a term.
type shared struct {
	config  Config
	node    Node
	backend backend.Backend
	disks   disk.Disks
	cache   *cache.Cache
	// These two are nil unless the data store is a directory.
	layouts     *local.Layouts
	files       *local.Files
	checkpoints *atomic.Int64
	journal     *journal.Journal
}

// Open starts an engine. Unless the node is part of a cluster it takes over every earlier log, so an engine that is still
// running on the same catalog stops, having lost nothing. A directory admits one engine at a time: a second gets [ErrLocked].
func Open(ctx context.Context, config Config, node Node) (*Engine, error) {
	b, err := backend.Backend{Store: config.Store, LogStore: config.LogStore, Catalog: config.Catalog, OpenStore: config.OpenStore}.Checked()
	if err := cmp.Or(err, config.fillDefaults(&node)); err != nil {
		return nil, err
	}
	unlock, err := b.Lock()
	if err != nil {
		return nil, err
	}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	e := &Engine{unlock: unlock, unfollow: func() {}, stop: stop, done: make(chan struct{})}
	if node.Shared {
		e.watch = b.Watch(life, node.NodeID)
	}
	e.shared = shared{
		config: config, node: node, backend: b, disks: disk.Open(b.Store, b.LogStore), cache: cache.New(config.BlockCacheBytes),
		checkpoints: new(atomic.Int64),
	}
	if files := b.Store.Info().Files; files != nil {
		e.shared.layouts = local.NewLayouts(node.LayoutBytes)
		e.shared.files = local.NewFiles(files, e.shared.layouts, node.ChunkBytes)
	}
	if err := e.openFirstTerm(ctx, life); err != nil {
		e.release()
		return nil, err
	}
	go e.supervise(life)
	return e, nil
}

func (e *Engine) openFirstTerm(ctx, life context.Context) (err error) {
	b := e.shared.backend
	if e.shared.journal, err = journal.New(ctx, b.Store, b.Catalog); err != nil {
		return err
	}
	e.unfollow = b.Catalog.Follow(e.shared.journal)
	t := newTerm(e.shared, 0)
	if err := t.open(ctx); err != nil {
		t.undoFailedStart(ctx, err)
		return err
	}
	t.serve(life)
	e.current.Store(t)
	return nil
}

func (e *Engine) release() {
	e.stop()
	e.unfollow()
	e.watch.Wait()
	e.shared.cache.Close()
	e.shared.files.Close()
	e.unlock()
}

// supervise replaces each term that fails with a new one, which recovers the failed
// term's log. It ends when the engine closes, or must stop: see [Engine.Err].
func (e *Engine) supervise(life context.Context) {
	defer close(e.done)
	defer e.release()
	for e.replaceTerm(life, e.current.Load().wait()) {
		e.shared.config.Logger.Info("A new log is open")
	}
}

// replaceTerm opens the next term, and reports whether that term serves. It treats cause, which ended the last term,
// as the failure of a first attempt, so that the same rules decide whether to go on, and there is a pause before the first open.
func (e *Engine) replaceTerm(life context.Context, cause error) bool {
	previous := e.current.Load().life.log
	t := newTerm(e.shared, previous)
	var logged time.Time
	err := work.Backoff.Do(life, func() error {
		if firstAttempt := logged.IsZero(); firstAttempt {
			return cause
		}
		// A new log gets shards, which a node that cannot reach all its stores would only lose again.
		if err := e.watch.Probe(life, reopenProbeTimeout); err != nil {
			return err
		}
		return t.open(life)
	}, func(f retry.Failure) bool {
		fenced := errors.Is(f.Err, ErrFenced)
		switch {
		case e.closing.Load():
			return false
		case fenced && !e.shared.node.Shared || errors.Is(f.Err, ErrForeignCatalog):
			e.err = f.Err
			return false
		case fenced:
			t.discard()
			t = newTerm(e.shared, previous)
		}
		if errors.Is(f.Err, errFinished) {
			logged = time.Now() // the term has ended itself, to change the form of its log
		}
		if time.Since(logged) >= reopenLogInterval {
			logged = time.Now()
			e.shared.config.Logger.Error("The write-ahead log has failed or been taken over; opening a new one", "error", f.Err)
		}
		return true
	})
	if err != nil {
		t.discard()
		return false
	}
	t.serve(life)
	e.current.Store(t)
	return true
}

// Close refuses new appends, finishes those that were admitted, and checkpoints them. If ctx ends first, Close stops
// where it is. That loses nothing that was acknowledged, because the next [Open] recovers the log.
func (e *Engine) Close(ctx context.Context) error {
	var err error
	if alreadyClosing := e.closing.Swap(true); alreadyClosing {
		work.Await(ctx, e.done)
	} else {
		err = e.current.Load().finish(ctx)
	}
	e.stop()
	<-e.done
	return err
}

// Done is closed when the engine has stopped, through Close or by itself.
func (e *Engine) Done() <-chan struct{} { return e.done }

// Err says why the engine stopped by itself, and is nil if it has not. It matches [ErrFenced] or [ErrForeignCatalog].
func (e *Engine) Err() error {
	if work.Ready(e.done) {
		return e.err
	}
	return nil
}

// ClusterID is the id that the catalog and the store share.
func (e *Engine) ClusterID() string { return e.shared.journal.Cluster() }
