package sqldb_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/pgtest"
	"github.com/pico/pico/meta/sqldb"
)

func TestAPoolerInSessionModeWorks(t *testing.T) {
	direct := pgtest.URL(t)
	pooled := pgtest.StartPgBouncer(t, direct, "pool_mode=session", "default_pool_size=40")
	ctx := t.Context()
	for _, url := range []string{pooled, strings.Replace(pooled, "&search_path=", "&options=-c%20search_path%3D", 1)} {
		db := openURL(t, url)
		c := contract{t, db.Catalog(), db}
		id := checktest.Must(c.CreateStream(ctx))
		equal(c, checktest.Must(db.Setting("statement_timeout")), "30s")
		equal(c, checktest.Must(openURL(t, direct).Catalog().Cluster(ctx)).LastStream, id)

		reader, store := checktest.Must(sqldb.OpenReadOnly(ctx, url)), checktest.Must(sqldb.OpenStore(ctx, url))
		equal(c, checktest.Must(reader.Catalog().Cluster(ctx)).LastStream, id)
		c.is(store.Put(ctx, "entry", [][]byte{{1}}), nil)
		_, _ = reader.Close(), store.Close()

		heard := make(chan cluster.Hint, 2)
		go func() { _ = db.Nodes().Listen(ctx, func(h cluster.Hint) { passOn(h, heard) }) }()
		<-heard
		hint := cluster.Hint{To: 7, Subject: "test"}
		c.is(db.Nodes().Send(ctx, []cluster.Hint{hint}), nil)
		equal(c, <-heard, hint)
	}
}

func passOn(h cluster.Hint, heard chan<- cluster.Hint) {
	select {
	case heard <- h:
	default:
	}
}

func TestAPoolerThatSharesSessionsIsRefusedAndLeftClean(t *testing.T) {
	direct := pgtest.URL(t)
	openURL(t, direct)
	for _, settings := range [][]string{
		{"pool_mode=transaction"},
		{"pool_mode=transaction", "default_pool_size=1"},
		{"pool_mode=transaction", "server_round_robin=1", "min_pool_size=2"},
		{"pool_mode=statement"},
	} {
		ctx := t.Context()
		url, _, _ := strings.Cut(pgtest.StartPgBouncer(t, direct, settings...), "&search_path=")
		for _, err := range []error{checktest.ErrorOf(sqldb.Open(ctx, url)), checktest.ErrorOf(sqldb.OpenReadOnly(ctx, url)), checktest.ErrorOf(sqldb.OpenStore(ctx, url))} {
			if err == nil || !strings.Contains(err.Error(), "pool_mode") {
				t.Fatalf("%s: got %v", settings, err)
			}
		}
		other := checktest.Must(pgx.Connect(ctx, url+"&default_query_exec_mode=simple_protocol"))
		for range 4 {
			var left string
			err := other.QueryRow(ctx, `
				SELECT concat((SELECT string_agg(name, ' ') FROM pg_settings WHERE source = 'session' AND name <> 'application_name'),
					(SELECT string_agg(statement, ' ') FROM pg_prepared_statements))`).Scan(&left)
			if err != nil || left != "" {
				t.Errorf("%s: the pool has %q, %v", settings, left, err)
			}
		}
		_ = other.Close(ctx)
	}
}

func TestAPoolerWithNoRoomIsNamed(t *testing.T) {
	t.Parallel()
	wantRefusal(t, pgtest.StartPgBouncer(t, pgtest.URL(t), "default_pool_size=1"), "its pool needs room")
}
