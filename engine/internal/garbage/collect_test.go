package garbage_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/garbage"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/meta/sqldb"
)

func TestAbandonedObjectsAreDeletedOnlyIfTheCatalogIsCurrent(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		ctx, store, db := t.Context(), objstore.NewMemory(), checktest.Must(sqldb.Open(t.Context(), "sqlite::memory:"))
		defer db.Close()
		c := &garbage.Collector{
			Backend: backend.Backend{Store: store, LogStore: store, Catalog: db.Catalog()}, Queue: garbage.NewQueue(),
			Stamps: &backend.Stamps{Store: store, Catalog: db.Catalog()}, Retrier: &work.Retrier{}, Grace: time.Second,
			FlushJournal: func(context.Context) error { return nil },
		}
		checktest.NoError(t, c.Stamps.Renew(ctx))
		c.Log = checktest.Must(c.Catalog.OpenLog(ctx, catalog.Log{ID: "log", Form: catalog.LogObjects})).Number
		checktest.Must(c.Catalog.Claim(ctx, c.Log, catalog.AllShards()))
		const abandoned, inProgress = "data/abandoned", "data/in-progress"
		checktest.NoError(t, c.Catalog.Reserve(ctx, c.Log, []string{abandoned, inProgress}))
		checktest.NoError(t, store.Put(ctx, abandoned, nil), store.Put(ctx, inProgress, nil))
		c.Queue.Abandon([]catalog.Object{{Key: abandoned}})
		present := func(key string) bool { return checktest.ErrorOf(store.Get(ctx, key, 0, -1)) == nil }

		newerStamp := fmt.Sprintf("markers/%s/%020d-%s", checktest.Must(c.Catalog.Cluster(ctx)).ID, 9, rand.Text())
		checktest.NoError(t, store.Put(ctx, newerStamp, nil))
		checktest.ErrorIs(t, c.Run(ctx), catalog.ErrOld)
		checktest.Equal(t, "the abandoned object is present, with an old catalog", present(abandoned), true)

		minute, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		checktest.NoError(t, store.Delete(ctx, []string{newerStamp}), c.Run(minute))
		checktest.Equal(t, "the abandoned object is present", present(abandoned), false)
		checktest.Equal(t, "the object in progress is present", present(inProgress), true)
	})
}
