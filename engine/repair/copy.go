package repair

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/journal"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/engine/storage"
)

// copyWidth is how many objects are copied at once.
const copyWidth = 8

// CopySummary counts the objects that the destination of a [Copy] has from its source.
type CopySummary struct{ Objects, Bytes int64 }

// Copy copies a store whose engines have all stopped cleanly, so that a restore or the same catalog can use the copy. It leaves
// the source as it is, and passes over what an interrupted copy has stored. It calls progress with bytes.
//
// The destination is marked until the copy is complete, so that no engine or restore accepts it.
func Copy(ctx context.Context, from, to storage.Store, progress func(done, total int64)) (CopySummary, error) {
	if from.Info().URL == to.Info().URL {
		return CopySummary{}, fmt.Errorf("%s is both the source and the destination", to.Info().URL)
	}
	for _, store := range []storage.Store{from, to} {
		unlock, err := backend.LockDirectory(store)
		if err != nil {
			return CopySummary{}, err
		}
		defer unlock()
	}
	source, err := findSealed(ctx, from)
	if err != nil {
		return CopySummary{}, err
	}
	c := &copier{from: from, to: to, progress: progress, mark: backend.CopyingKey(source.Cluster)}
	objects, stamps, err := c.plan(ctx)
	if err == nil {
		err = to.Put(ctx, c.mark, nil)
	}
	if err == nil {
		err = c.copyAll(ctx, objects)
	}
	if err != nil {
		return c.total, err
	}
	if now, err := findSealed(ctx, from); err != nil || now.Last != source.Last {
		return c.total, cmp.Or(ctx.Err(), fmt.Errorf("a node has started on %s during the copy; stop it, and copy again", from.Info().URL))
	}
	if err := c.copyAll(ctx, stamps); err != nil {
		return c.total, err
	}
	return c.total, to.Delete(ctx, []string{c.mark})
}

func findSealed(ctx context.Context, store storage.Store) (*journal.Source, error) {
	source, err := findJournal(ctx, store)
	if err == nil && !source.Sealed {
		err = fmt.Errorf("a node of %s is running, or has not stopped cleanly; start any node that has crashed, and then stop every node "+
			"with SIGTERM or Ctrl-C", store.Info().URL)
	}
	return source, err
}

type copier struct {
	from, to storage.Store
	progress func(done, total int64)
	mark     string
	total    CopySummary

	mu   sync.Mutex
	done int64
}

// plan returns what the destination lacks. The logs are all checkpointed, so none of them is needed.
func (c *copier) plan(ctx context.Context) (objects, stamps []storage.StoredObject, _ error) {
	sourceStamps, err := backend.ListStamps(ctx, c.from)
	if err != nil {
		return nil, nil, err
	}
	present := map[storage.StoredObject]bool{}
	for o, err := range c.to.List(ctx, "") {
		if err != nil {
			return nil, nil, err
		}
		if strings.HasPrefix(o.Key, storage.StampPrefix) && o.Key != c.mark && !slices.Contains(sourceStamps, o.Key) {
			return nil, nil, fmt.Errorf("%s is already in use by a cluster, or by a copy of one; copy to an empty prefix or directory", c.to.Info().URL)
		}
		present[o] = true
	}
	for _, prefix := range []string{storage.DataPrefix, storage.JournalPrefix, storage.AsidePrefix, storage.StampPrefix} {
		for o, err := range c.from.List(ctx, prefix) {
			if err != nil {
				return nil, nil, err
			}
			c.total.Objects, c.total.Bytes = c.total.Objects+1, c.total.Bytes+o.Size
			switch {
			case present[o]:
				c.done += o.Size
			case prefix == storage.StampPrefix:
				stamps = append(stamps, o)
			default:
				objects = append(objects, o)
			}
		}
	}
	return objects, stamps, nil
}

func (c *copier) copyAll(ctx context.Context, objects []storage.StoredObject) error {
	copies, ctx := errgroup.WithContext(ctx)
	copies.SetLimit(copyWidth)
	for _, o := range objects {
		copies.Go(func() error {
			data, err := work.Read(ctx, func() ([]byte, error) { return c.from.Get(ctx, o.Key, 0, o.Size) })
			if err == nil {
				err = c.to.Put(ctx, o.Key, [][]byte{data})
			}
			if err != nil {
				return fmt.Errorf("copy %s: %w", o.Key, err)
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			c.done += o.Size
			c.progress(c.done, c.total.Bytes)
			return nil
		})
	}
	return copies.Wait()
}
