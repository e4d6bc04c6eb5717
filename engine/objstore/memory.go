package objstore

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io/fs"
	"iter"
	"strings"
	"sync"
	"time"

	"github.com/pico/pico/engine/storage"
)

type memoryStore struct {
	info storage.StoreInfo

	mu      sync.RWMutex
	objects map[string][]byte // a value is replaced, never changed
}

// NewMemory returns an empty store whose objects last until the process ends. Its URL is unique, but cannot be opened.
func NewMemory() storage.Store { return newMemory(0) }

func newMemory(batchInterval time.Duration) *memoryStore {
	return &memoryStore{
		info:    storage.StoreInfo{URL: "mem://" + strings.ToLower(rand.Text()), BatchInterval: batchInterval},
		objects: map[string][]byte{},
	}
}

func (s *memoryStore) Info() storage.StoreInfo { return s.info }

func (s *memoryStore) Put(ctx context.Context, key string, parts [][]byte) error {
	if err := checkKeys(ctx, key); err != nil {
		return err
	}
	object := bytes.Join(parts, nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects[key] = object
	return nil
}

func (s *memoryStore) Get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	if err := checkGet(ctx, key, offset, length); err != nil {
		return nil, err
	}
	s.mu.RLock()
	object, ok := s.objects[key]
	s.mu.RUnlock()
	if !ok {
		return nil, fmt.Errorf("get %s: %w", key, fs.ErrNotExist)
	}
	length, err := resultLength(offset, length, int64(len(object)))
	if err != nil {
		return nil, fmt.Errorf("get %s: %w", key, err)
	}
	return bytes.Clone(object[offset : offset+length]), nil
}

func (s *memoryStore) List(ctx context.Context, prefix string) iter.Seq2[storage.StoredObject, error] {
	return func(yield func(storage.StoredObject, error) bool) {
		if err := checkList(ctx, prefix); err != nil {
			yield(storage.StoredObject{}, err)
			return
		}
		for _, object := range s.snapshot(prefix) {
			if !yield(object, nil) {
				return
			}
		}
	}
}

func (s *memoryStore) snapshot(prefix string) []storage.StoredObject {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var found []storage.StoredObject
	for key, object := range s.objects {
		if strings.HasPrefix(key, prefix) {
			found = append(found, storage.StoredObject{Key: key, Size: int64(len(object))})
		}
	}
	return found
}

func (s *memoryStore) Delete(ctx context.Context, keys []string) error {
	if err := checkKeys(ctx, keys...); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		delete(s.objects, key)
	}
	return nil
}
