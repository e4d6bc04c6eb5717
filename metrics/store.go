package metrics

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"strings"
	"sync/atomic"
	"time"

	"github.com/pico/pico/client/adminapi"
	"github.com/pico/pico/engine/storage"
)

// keysPerList is how many keys one request lists in S3.
const keysPerList = 1000

type storeTotals struct{ writes, reads, deletes atomic.Int64 }

func (t *storeTotals) load() adminapi.Requests {
	return adminapi.Requests{Writes: t.writes.Load(), Reads: t.reads.Load(), Deletes: t.deletes.Load()}
}

// add counts a list with the writes, as S3's prices do.
func (t *storeTotals) add(operation string) {
	switch operation {
	case "get":
		t.reads.Add(1)
	case "delete":
		t.deletes.Add(1)
	default:
		t.writes.Add(1)
	}
}

type countedStore struct {
	storage.Store
	node       *Node
	role       string
	chargeable bool
}

// WrapStore returns a store that counts the calls to s, labelled with its role. It returns nil if s is nil.
func (n *Node) WrapStore(role string, s storage.Store) storage.Store {
	if s == nil {
		return nil
	}
	return countedStore{s, n, role, strings.HasPrefix(s.Info().URL, "s3://")}
}

// count does not treat a missing object, or a call that its caller cancelled, as a failure.
func (s countedStore) count(ctx context.Context, operation string, began time.Time, bytes int, err error) {
	s.node.store.ObserveResult(began, err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(ctx.Err(), context.Canceled), s.role, operation)
	s.node.requests.add(operation)
	if s.chargeable {
		s.node.chargeable.add(operation)
	}
	if err == nil && bytes > 0 {
		s.node.storeBytes.WithLabelValues(s.role, operation).Add(float64(bytes))
	}
}

func (s countedStore) Put(ctx context.Context, key string, parts [][]byte) error {
	began, bytes := time.Now(), 0
	for _, part := range parts {
		bytes += len(part)
	}
	err := s.Store.Put(ctx, key, parts)
	s.count(ctx, "put", began, bytes, err)
	return err
}

func (s countedStore) Get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	began := time.Now()
	data, err := s.Store.Get(ctx, key, offset, length)
	s.count(ctx, "get", began, len(data), err)
	return data, err
}

func (s countedStore) Delete(ctx context.Context, keys []string) error {
	began := time.Now()
	err := s.Store.Delete(ctx, keys)
	s.count(ctx, "delete", began, 0, err)
	return err
}

func (s countedStore) List(ctx context.Context, prefix string) iter.Seq2[storage.StoredObject, error] {
	return func(yield func(storage.StoredObject, error) bool) {
		began, keys, failure := time.Now(), 0, error(nil)
		for found, err := range s.Store.List(ctx, prefix) {
			failure, keys = err, keys+1
			if keys%keysPerList == 0 {
				s.count(ctx, "list", began, 0, nil)
				began = time.Now()
			}
			if !yield(found, err) {
				break
			}
		}
		s.count(ctx, "list", began, 0, failure)
	}
}
