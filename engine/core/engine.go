// Package core is the engine.
package core

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/pico/pico/engine/internal/cache"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/vfs"
)

const (
	// lockFile is in each directory that an engine uses.
	lockFile = "lock"
	// complaintInterval is how often an engine that cannot open a new log says so.
	complaintInterval = 10 * time.Second
)

// Engine serves a catalog's streams. It is safe for concurrent use.
type Engine struct {
	config      settings
	clusterID   string
	unlock      func()
	cache       *cache.Cache
	watch       *storeWatch
	disks       disks
	checkpoints atomic.Int64
	// current is the latest tenure. While the next one opens, it is one that has ended.
	current atomic.Pointer[tenure]

	closing atomic.Bool
	stop    context.CancelFunc
	done    chan struct{}
	err     error
}

// Open starts an engine. It takes over every earlier log, so an engine that is
// still running on the same catalog stops, having lost nothing. A directory
// admits one engine at a time: a second gets [ErrLocked].
func Open(ctx context.Context, c Config, node Node) (*Engine, error) {
	config := settings{c, node}
	if err := config.check(); err != nil {
		return nil, err
	}
	config = config.withDefaults()
	unlock, err := lockStores(config.Config)
	if err != nil {
		return nil, err
	}
	e := &Engine{config: config, unlock: unlock, disks: openDisks(config.Config), cache: cache.New(config.BlockCacheBytes), done: make(chan struct{})}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	e.stop, e.watch = stop, watchStores(life, &e.config)
	if err := e.open(ctx, life); err != nil {
		e.release()
		return nil, err
	}
	go e.supervise(life)
	return e, nil
}

func (e *Engine) open(ctx, life context.Context) error {
	cluster, err := e.config.Catalog.Cluster(ctx)
	if err != nil {
		return fmt.Errorf("read the catalog: %w", err)
	}
	e.clusterID = cluster.ID
	t := e.newTenure()
	if err := t.open(ctx); err != nil {
		t.discard()
		t.cleanUpFailedStart(ctx, err)
		t.withdrawMarker(ctx)
		return err
	}
	e.serve(life, t)
	return nil
}

// lockStores locks those that are directories.
func lockStores(c Config) (unlock func(), _ error) {
	stores, locks := []storage.Store{c.Store}, []io.Closer(nil)
	if c.logLocation() != "" {
		stores = append(stores, c.LogStore)
	}
	unlock = func() {
		for _, lock := range locks {
			_ = lock.Close() // the file is empty
		}
	}
	for _, store := range stores {
		if store.Info().Files != nil {
			lock, err := lockDirectory(store)
			if err != nil {
				unlock()
				return nil, err
			}
			locks = append(locks, lock)
		}
	}
	return unlock, nil
}

func lockDirectory(store storage.Store) (io.Closer, error) {
	lock, err := store.Info().Files.Lock(lockFile)
	switch {
	case errors.Is(err, vfs.ErrLocked):
		return nil, fmt.Errorf("%s is %w: stop that one, or use another directory", store.Info().URL, err)
	case err != nil:
		return nil, fmt.Errorf("lock %s: %w", store.Info().URL, err)
	}
	return lock, nil
}

func (e *Engine) release() {
	e.stop()
	e.watch.close()
	e.cache.Close()
	e.unlock()
}

// supervise follows a log that fails with a new one, which recovers it, until
// the engine closes or has no right to go on.
func (e *Engine) supervise(life context.Context) {
	defer close(e.done)
	defer e.release()
	for e.replaceTenure(life, e.current.Load().wait()) {
		e.config.Logger.Info("A new log is open")
	}
}

// replaceTenure reports whether a new tenure serves.
func (e *Engine) replaceTenure(life context.Context, cause error) bool {
	t := e.nextTenure()
	var logged time.Time
	for delay := newBackoff(); !e.closing.Load(); {
		fenced := errors.Is(cause, ErrFenced)
		if fenced && !e.config.Shared || errors.Is(cause, ErrForeignCatalog) {
			e.err = cause
			break
		}
		if fenced {
			t.discard()
			t = e.nextTenure()
		}
		if time.Since(logged) >= complaintInterval {
			logged = time.Now()
			e.config.Logger.Error("The log cannot go on; opening a new one", "error", cause)
		}
		if !delay.sleep(life) {
			break
		}
		// A new log gets shards, which a node that lacks a part of its stores would only lose again.
		if cause = e.watch.probe(life, patientProbeTimeout); cause == nil {
			cause = t.open(life)
		}
		if cause == nil {
			e.serve(life, t)
			return true
		}
	}
	t.discard()
	return false
}

// Close refuses new appends, finishes those admitted, and checkpoints them.
// If ctx ends first it stops where it is, which loses nothing that
// was acknowledged: the next [Open] recovers the log.
func (e *Engine) Close(ctx context.Context) error {
	var err error
	if e.closing.Swap(true) {
		await(ctx, e.done)
	} else {
		err = e.current.Load().finish(ctx)
	}
	e.stop()
	<-e.done
	return err
}

// Done is closed when the engine has stopped, through Close or by itself.
func (e *Engine) Done() <-chan struct{} { return e.done }

// Err says why the engine stopped by itself, and is nil if it has not. It
// matches [ErrFenced] or [ErrForeignCatalog].
func (e *Engine) Err() error {
	select {
	case <-e.done:
		return e.err
	default:
		return nil
	}
}

// ClusterID is the id that the catalog and the store share.
func (e *Engine) ClusterID() string { return e.clusterID }
