package sqldb_test

import (
	"slices"
	"testing"
	"time"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/pgtest"
	"github.com/pico/pico/meta/sqldb"
)

func TestAnIncarnationIsPresentUntilItsConnectionsEnd(t *testing.T) {
	t.Parallel()
	for name, reach := range map[string]func(*testing.T) string{
		"directly": func(t *testing.T) string { return pgtest.URL(t) },
		"through a pooler": func(t *testing.T) string {
			return pgtest.StartPgBouncer(t, pgtest.URL(t), "pool_mode=session", "default_pool_size=40")
		},
	} {
		t.Run(name, func(t *testing.T) {
			url, ctx := reach(t), t.Context()
			first, second := name+" 1", name+" 2"
			join := func(incarnation string) *sqldb.DB {
				db := openURL(t, url)
				checktest.Must(db.Nodes().Join(ctx, cluster.Node{ID: 1}, incarnation, func([]cluster.Node) error { return nil }))
				return db
			}
			call := func(db *sqldb.DB) cluster.Presence {
				return checktest.Must(db.Nodes().CheckPresence(ctx, []string{first, second}))
			}
			monitor := openURL(t, url)
			empty := call(monitor)
			checktest.Equal(t, "the presence before any node joins", len(empty.Connected), 0)

			earlier, later := join(first), join(second)
			checktest.Equal(t, "the presence", call(monitor), cluster.Presence{Connected: []string{first, second}, Connection: empty.Connection})
			checktest.Equal(t, "two connections have one name", call(later).Connection == empty.Connection, false)

			checktest.NoError(t, earlier.Close())
			for deadline := time.Now().Add(time.Minute); slices.Contains(call(monitor).Connected, first) && time.Now().Before(deadline); {
				time.Sleep(10 * time.Millisecond)
			}
			checktest.Equal(t, "the presence after one process has ended", call(monitor).Connected, []string{second})
		})
	}
}
