package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"path"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/vfstest"
	"github.com/pico/pico/internal/retry"
)

const (
	longestHang  = 20 * time.Second
	longestDelay = 15 * time.Second
	// storeTimeout is about when the S3 client has given up all its attempts.
	storeTimeout = 30 * time.Second
	// diskBytes is more than any workload writes.
	diskBytes = 4 << 30
)

var errStore = errors.New("503 from the store")

// stores returns nil for a log that is with the data.
func (p *process) stores(disk *vfstest.Disk) (data, log storage.Store) {
	disk.SetHook(p.onDisk)
	data, directory := &bucket{process: p, inner: p.bucket}, objstore.NewDir(disk, "file:///disk")
	switch {
	case p.dataOnDisk:
		data = directory
	case p.logOnDisk:
		log = directory
	case p.logInOwnBucket:
		log = &bucket{process: p, inner: p.logBucket}
	}
	return data, log
}

// onDisk injects disk faults. It blocks only in a write or a sync: around other calls the engine may hold a mutex, and
// synctest's clock stands still while any goroutine waits for a mutex.
func (p *process) onDisk(op vfstest.Op, name string) error {
	step := fmt.Sprint("disk ", op, " ", name)
	if op == vfstest.Write || op == vfstest.Sync {
		time.Sleep(p.dice.upTo(20 * time.Millisecond))
		_ = p.step(step) // after a crash the disk fails by itself
	} else {
		p.checkTrap(step)
	}
	switch grows := op == vfstest.Write || op == vfstest.Create || op == vfstest.Link; {
	case grows && p.outageLeft(overQuota) > 0:
		return syscall.ENOSPC
	case op == vfstest.Sync || op == vfstest.SyncDir:
		if p.happens(syncFails) {
			return syscall.EIO
		}
	case p.happens(diskFails):
		return syscall.EIO
	}
	return nil
}

// A bucket is a store as one process reaches it.
type bucket struct {
	*process
	inner storage.Store
	// damaged has the keys whose last read was damaged in transit. The next read of such a key is left intact.
	damaged sync.Map
}

func (b *bucket) Info() storage.StoreInfo {
	return storage.StoreInfo{URL: b.inner.Info().URL, BatchInterval: b.batchInterval}
}

// call takes one step as the request goes out, and another as the response comes back.
func (b *bucket) call(ctx context.Context, what string, run func() error) error {
	latency := b.dice.upTo(30 * time.Millisecond)
	if b.happens(storeIsSlow) {
		latency = b.dice.upTo(time.Second)
	}
	if err := cmp.Or(retry.Sleep(ctx, latency), b.step(what)); err != nil {
		return err
	}
	switch manner := b.loses(what); {
	case manner == refused || b.happens(storeRefuses):
		return errStore
	case manner == unanswered:
		_ = run()
		fallthrough
	case manner == hanging:
		b.hungCalls.Add(1)
		defer b.hungCalls.Add(-1)
		return cmp.Or(retry.Sleep(ctx, storeTimeout), errStore)
	}
	if b.happens(storeHangs) {
		b.hungCalls.Add(1)
		defer b.hungCalls.Add(-1)
		return cmp.Or(retry.Sleep(ctx, b.dice.upTo(longestHang)), errStore)
	}
	err := run()
	return cmp.Or(retry.Sleep(ctx, b.dice.upTo(10*time.Millisecond)), b.step(what), err)
}

func (b *bucket) write(ctx context.Context, what string, run func(context.Context) error) error {
	return b.call(ctx, what, func() error {
		if b.happens(storeLandsLate) {
			b.landedLate.Store(strings.TrimPrefix(what, "put "), true)
			b.later(longestDelay, func() { _ = run(context.Background()) })
			return errStore
		}
		if err := run(context.Background()); err != nil || !b.happens(storeHides) {
			return err
		}
		return errStore
	})
}

func (b *bucket) Put(ctx context.Context, key string, parts [][]byte) error {
	return b.write(ctx, "put "+key, func(ctx context.Context) error {
		if _, late := b.collected.Load(path.Dir(key)); late {
			b.landedLate.Store(key, true)
		}
		b.lanes.seePut(key, parts)
		return b.inner.Put(ctx, key, parts)
	})
}

// Delete goes in two halves, so that it can fail for some of the keys.
func (b *bucket) Delete(ctx context.Context, keys []string) error {
	if path.Base(keys[0]) == "elsewhere" {
		b.collected.Store(path.Dir(keys[0]), true)
	}
	for _, half := range [][]string{keys[len(keys)/2:], keys[:len(keys)/2]} {
		if err := b.write(ctx, "delete "+strings.Join(half, " "), func(ctx context.Context) error { return b.inner.Delete(ctx, half) }); err != nil {
			return err
		}
	}
	return nil
}

func (b *bucket) Get(ctx context.Context, key string, offset, length int64) (data []byte, err error) {
	err = b.call(ctx, "get "+key, func() error {
		data, err = b.inner.Get(context.Background(), key, offset, length)
		return err
	})
	if err != nil {
		return nil, err
	}
	switch _, spared := b.damaged.LoadAndDelete(key); {
	case spared || len(data) == 0:
		return data, nil
	case b.happens(readIsFlipped):
		data[b.dice.IntN(len(data))] ^= 1 << b.dice.IntN(8)
	case !b.happens(readIsShort):
		return data, nil
	case length < 0:
		data = data[:b.dice.IntN(len(data))]
	default:
		data, err = nil, io.ErrUnexpectedEOF
	}
	b.damaged.Store(key, true)
	return data, err
}

// List takes each page at another moment. A key's page goes by its hash, as on S3 Express.
func (b *bucket) List(ctx context.Context, prefix string) iter.Seq2[storage.StoredObject, error] {
	return func(yield func(storage.StoredObject, error) bool) {
		if strings.HasPrefix(prefix, "logs/") {
			b.collected.Store(path.Dir(prefix), true)
		}
		pages := uint32(1)
		if b.happens(listIsPaged) {
			pages = 3
		}
		for page := range pages {
			var found []storage.StoredObject
			err := b.call(ctx, "list "+prefix, func() error {
				for o, err := range b.inner.List(context.Background(), prefix) {
					if err != nil {
						return err
					}
					if crc32.ChecksumIEEE([]byte(o.Key))%pages == page {
						found = append(found, o)
					}
				}
				return nil
			})
			if err != nil {
				yield(storage.StoredObject{}, err)
				return
			}
			for _, i := range b.dice.Perm(len(found)) {
				if !yield(found[i], nil) {
					return
				}
			}
		}
	}
}
