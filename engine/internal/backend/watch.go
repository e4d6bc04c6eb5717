package backend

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
	// probeAfter is how long a kind of request may go without a success before a probe tries it.
	probeAfter = time.Second
	// ProbeTimeout is the usual limit for each of a probe's requests.
	ProbeTimeout = 2 * time.Second
	// probeBytes is several packets, because a faulty link may drop only large packets.
	probeBytes = 8 << 10
)

var errNoAnswer = errors.New("no answer")

// A Watch notices when a node of a cluster cannot reach its stores, so that another node can take over.
//
// A node can lose only a part of them: the writes but not the reads, or one prefix but not another. So the reads and
// the writes of data objects, of logs and of the journal are judged as six separate kinds of request. A kind is in doubt while
// its requests fail or hang, and one success ends the doubt, so a node that is only slow or busy is never reported.
// A kind that stays in doubt gets a probe, since one bad object may be all that fails. An idle node sends no probes.
//
// A nil Watch never reports a failure.
type Watch struct {
	stores    []*watchedStore
	probeName string
	prober    sync.WaitGroup
}

// Watch replaces b's stores with ones that are watched until ctx ends. It returns nil if either is a directory.
func (b *Backend) Watch(ctx context.Context, node int32) *Watch {
	if b.Store.Info().Files != nil || b.LogStore.Info().Files != nil {
		return nil
	}
	w := &Watch{probeName: fmt.Sprint("probe-", node)}
	b.Store = w.add(w.add(b.Store, storage.DataPrefix), storage.JournalPrefix)
	b.LogStore = w.add(b.LogStore, storage.LogPrefix)
	w.prober.Go(func() {
		for tick := time.Tick(probeAfter / 2); ; {
			select {
			case <-tick:
			case <-ctx.Done():
				return
			}
			if w.InDoubt(probeAfter) != nil {
				_ = w.Probe(ctx, ProbeTimeout) // its requests are judged like any others
			}
		}
	})
	return w
}

func (w *Watch) add(store storage.Store, prefix string) *watchedStore {
	s := &watchedStore{Store: store, prefix: prefix}
	w.stores = append(w.stores, s)
	return s
}

// InDoubt returns the error of a kind of request that has had no success for at least the given time.
func (w *Watch) InDoubt(atLeast time.Duration) error {
	if w == nil {
		return nil
	}
	for _, s := range w.stores {
		if err := s.inDoubt(atLeast); err != nil {
			return err
		}
	}
	return nil
}

// Probe writes, reads and deletes a small object under each prefix. The timeout is for each request.
func (w *Watch) Probe(ctx context.Context, timeout time.Duration) error {
	if w == nil {
		return nil
	}
	var probes errgroup.Group
	for _, s := range w.stores {
		probes.Go(func() error { return s.probe(ctx, w.probeName, timeout) })
	}
	return probes.Wait()
}

// Wait waits for a probe that is running. The watch's context must have ended.
func (w *Watch) Wait() {
	if w != nil {
		w.prober.Wait()
	}
}

// A watchedStore records the outcomes of the requests under one prefix.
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

// unlessAnswered drops the errors of a Get that still show that the store answers.
func unlessAnswered(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil
	}
	return err
}

func (s *watchedStore) inDoubt(atLeast time.Duration) error {
	if err := s.writes.inDoubt(atLeast); err != nil {
		return fmt.Errorf("write under %s: %w", s.prefix, err)
	}
	if err := s.reads.inDoubt(atLeast); err != nil {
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
	k.inFlight++
	if k.doubtSince.IsZero() {
		k.doubtSince = time.Now()
	}
}

// end counts a request that its caller has cancelled as neither a success nor a failure.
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

func (k *requestKind) inDoubt(atLeast time.Duration) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.doubtSince.IsZero() || time.Since(k.doubtSince) < atLeast {
		return nil
	}
	return cmp.Or(k.failure, errNoAnswer)
}
