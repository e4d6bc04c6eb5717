package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/engine/storage"
)

const (
	// probeAfter is how long a kind of request goes with no success before a probe tries it.
	probeAfter = time.Second
	// probeTimeout is for each of a probe's requests. Before a new log opens they get patientProbeTimeout,
	// because a slow store is better than none.
	probeTimeout        = 2 * time.Second
	patientProbeTimeout = 10 * time.Second
	// probeBytes is several packets, because a link may drop only the large ones.
	probeBytes = 8 << 10
)

var errNoAnswer = errors.New("no answer")

// A storeWatch tells whether a node of a cluster has lost its stores, so that another can take over.
//
// A node can lose a part of them: the writes and not the reads, or one prefix and not the other. So
// each of these four kinds of request is judged alone. A kind is in doubt while its requests
// fail or wait, and one success ends the doubt. So a node that is only slow or busy is never in trouble.
// A kind that stays in doubt gets a probe, since one bad object may be all that fails. An idle node sends none.
//
// A nil storeWatch, which an engine has if it is alone, never reports trouble.
type storeWatch struct {
	data, log watchedStore
	probeName string
	prober    sync.WaitGroup
}

// watchStores puts the config's stores under a new watch, if its engine is shared and they are remote.
func watchStores(life context.Context, c *settings) *storeWatch {
	if !c.Shared || c.Store.Info().Files != nil || c.LogStore.Info().Files != nil {
		return nil
	}
	w := &storeWatch{probeName: fmt.Sprint("probe-", c.NodeID)}
	w.data.Store, w.data.prefix = c.Store, dataPrefix
	w.log.Store, w.log.prefix = c.LogStore, logPrefix
	c.Store, c.LogStore = &w.data, &w.log
	w.prober.Go(func() { w.probeWhileInDoubt(life) })
	return w
}

// trouble returns the error of a kind of request that has been in doubt for a while.
func (w *storeWatch) trouble() error {
	if err := w.doubt(lastingAfter); err != nil {
		return unavailable(err)
	}
	return nil
}

func (w *storeWatch) doubt(lasting time.Duration) error {
	if w == nil {
		return nil
	}
	return cmp.Or(w.data.doubt(lasting), w.log.doubt(lasting))
}

func (w *storeWatch) probeWhileInDoubt(life context.Context) {
	for tick := time.Tick(probeAfter / 2); ; {
		select {
		case <-tick:
		case <-life.Done():
			return
		}
		if w.doubt(probeAfter) != nil {
			_ = w.probe(life, probeTimeout) // its requests are counted like any others
		}
	}
}

func (w *storeWatch) probe(ctx context.Context, timeout time.Duration) error {
	if w == nil {
		return nil
	}
	var both errgroup.Group
	both.Go(func() error { return w.data.probe(ctx, w.probeName, timeout) })
	both.Go(func() error { return w.log.probe(ctx, w.probeName, timeout) })
	return both.Wait()
}

// close waits for a probe that is running. The engine's life must have ended.
func (w *storeWatch) close() {
	if w != nil {
		w.prober.Wait()
	}
}

// A watchedStore notes how the requests under one prefix fare.
type watchedStore struct {
	storage.Store
	prefix        string
	writes, reads requestKind
}

func (s *watchedStore) Put(ctx context.Context, key string, parts [][]byte) (err error) {
	if strings.HasPrefix(key, s.prefix) {
		s.writes.begin()
		defer func() { s.writes.end(ctx, err) }()
	}
	return s.Store.Put(ctx, key, parts)
}

func (s *watchedStore) Get(ctx context.Context, key string, offset, length int64) (_ []byte, err error) {
	if strings.HasPrefix(key, s.prefix) {
		s.reads.begin()
		defer func() { s.reads.end(ctx, unlessAnswered(err)) }()
	}
	return s.Store.Get(ctx, key, offset, length)
}

// unlessAnswered drops the errors of a Get that show the store at work.
func unlessAnswered(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil
	}
	return err
}

func (s *watchedStore) doubt(lasting time.Duration) error {
	if err := s.writes.doubt(lasting); err != nil {
		return fmt.Errorf("write under %s: %w", s.prefix, err)
	}
	if err := s.reads.doubt(lasting); err != nil {
		return fmt.Errorf("read under %s: %w", s.prefix, err)
	}
	return nil
}

// probe always uses the same key, so that failed deletes leave one small object for each node at most.
func (s *watchedStore) probe(ctx context.Context, name string, timeout time.Duration) error {
	key := s.prefix + name
	send := func(request func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return request(ctx)
	}
	putErr := send(func(ctx context.Context) error {
		return s.Put(ctx, key, [][]byte{slices.Repeat([]byte{'.'}, probeBytes)})
	})
	getErr := send(func(ctx context.Context) error {
		_, err := s.Get(ctx, key, 0, -1)
		return unlessAnswered(err)
	})
	if putErr == nil {
		_ = send(func(ctx context.Context) error { return s.Delete(ctx, []string{key}) })
	}
	return cmp.Or(putErr, getErr)
}

// A requestKind is the reads, or the writes, of a [watchedStore].
type requestKind struct {
	mu       sync.Mutex
	inFlight int
	// doubtSince is when the wait for a success began, or zero. failure is the last error since then.
	doubtSince time.Time
	failure    error
}

func (k *requestKind) begin() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.inFlight++; k.doubtSince.IsZero() {
		k.doubtSince = time.Now()
	}
}

// end takes a request that its caller has cancelled for neither a success nor a failure.
func (k *requestKind) end(ctx context.Context, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.inFlight--
	switch {
	case err == nil:
		k.doubtSince, k.failure = time.Now(), nil
	case ctx.Err() == nil:
		k.failure = err
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		k.failure = errNoAnswer
	}
	if k.inFlight == 0 && k.failure == nil {
		k.doubtSince = time.Time{}
	}
}

func (k *requestKind) doubt(lasting time.Duration) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.doubtSince.IsZero() || time.Since(k.doubtSince) < lasting {
		return nil
	}
	return cmp.Or(k.failure, errNoAnswer)
}
