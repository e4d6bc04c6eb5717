package sqldb_test

import (
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/pgtest"
	"github.com/pico/pico/meta/sqldb"
)

func TestSynchronousCommitIsAtLeastOn(t *testing.T) {
	url := pgtest.URL(t)
	for given, want := range map[string]string{"off": "on", "local": "on", "remote_write": "on", "on": "on", "remote_apply": "remote_apply"} {
		if got := checktest.Must(openURL(t, url+"&synchronous_commit="+given).Setting("synchronous_commit")); got != want {
			t.Errorf("%s became %s, want %s", given, got, want)
		}
	}
}

func addressOf(url string) string {
	_, rest, _ := strings.Cut(url, "@")
	address, _, _ := strings.Cut(rest, "/")
	return address
}

func TestWithASynchronousStandby(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	primary := pgtest.StartServer(t, nil, "synchronous_commit=local", "synchronous_standby_names=*")
	standby := pgtest.StartStandby(t, primary)
	db, store := openURL(t, primary.URL), checktest.Must(sqldb.OpenStore(ctx, primary.URL))
	defer store.Close()

	t.Run("the primary is found among several hosts", func(t *testing.T) {
		wantRefusal(t, standby.URL, "it is a standby")
		openURL(t, strings.Replace(primary.URL, "@", "@"+addressOf(standby.URL)+",", 1))
	})

	t.Run("no commit is acknowledged without the standby", func(t *testing.T) {
		standby.Stop()
		for name, commit := range map[string]func() error{
			"a write":     func() error { return checktest.ErrorOf(db.Catalog().CreateStream(ctx)) },
			"a log entry": func() error { return store.Put(ctx, "entry", [][]byte{{1}}) },
		} {
			wantWaitForStandby(t, primary.URL, name, commit)
		}
	})
}

// wantWaitForStandby cancels a commit's wait for a standby that has stopped, and expects the commit to fail.
func wantWaitForStandby(t *testing.T, url, name string, commit func() error) {
	t.Helper()
	ctx := t.Context()
	operator := checktest.Must(pgx.Connect(ctx, url))
	defer operator.Close(ctx)
	done := make(chan error, 1)
	go func() { done <- commit() }()
	// Postgres reports success, with a warning, for a commit whose wait is cancelled.
	for len(done) == 0 {
		checktest.Must(operator.Exec(ctx, `SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`))
		time.Sleep(10 * time.Millisecond)
	}
	if err := <-done; err == nil || !strings.Contains(err.Error(), "standby") {
		t.Errorf("%s returned %v", name, err)
	}
}

func TestOnlyNeonMayRunWithoutFsync(t *testing.T) {
	t.Parallel()
	server := pgtest.StartServer(t, nil, "fsync=off")
	wantRefusal(t, server.URL, "fsync=off")
	wantRefusal(t, server.URL+"&options=-c%20neon.timeline_id%3D1", "fsync=off")
	pgtest.Exec(t, server.URL, `ALTER DATABASE postgres SET neon.timeline_id = 'de200bd42b49cc1814412c7e592dd6e9'`)
	openURL(t, server.URL)
}
