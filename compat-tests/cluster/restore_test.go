package cluster

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/server/historytest"
)

func keysOf(t *testing.T, m *harness.MinIO) (keys []string) {
	t.Helper()
	for pages := s3.NewListObjectsV2Paginator(m.Client, &s3.ListObjectsV2Input{Bucket: new("pico")}); pages.HasMorePages(); {
		page, err := pages.NextPage(harness.Context(t))
		checktest.NoError(t, err)
		for _, o := range page.Contents {
			keys = append(keys, *o.Key)
		}
	}
	return keys
}

// outliveBackup writes a topic that the backup lacks, and waits until no older database would know the store.
func outliveBackup(t *testing.T, m *harness.MinIO, node *harness.Node) {
	before := keysOf(t, m)
	call(t, 201, node.HTTP, "PUT /newer", "")
	call(t, 200, node.HTTP, "POST /newer", "of a newer topic")
	until(t, "there is a newer marker", func() bool {
		return slices.ContainsFunc(keysOf(t, m), func(key string) bool { return strings.Contains(key, "/markers/") && !slices.Contains(before, key) })
	})
}

// wantRestored takes a node whose database is the backup.
func wantRestored(t *testing.T, m *harness.MinIO, node *harness.Node) {
	t.Helper()
	before := keysOf(t, m)
	node.Launch()
	wantRefusal(t, node.Process, "pico restore")
	checktest.Equal(t, "the keys after a refused start", keysOf(t, m), before)

	harness.RunWithin(t, 2*harness.Timeout, node.Command("restore", "--node-timeout-sec=1"))
	node.Start()
	checktest.Equal(t, "the newer topic", call(t, 200, node.HTTP, "GET /newer?format=lines", "").body, "of a newer topic\n")
	harness.Run(t, node.Command("fsck"))
}

func TestRestoreOfPostgres(t *testing.T) {
	t.Parallel()
	c, l := startLoaded(t, twoLanes)
	dump := c.Postgres.Dump()
	outliveBackup(t, c.MinIO, c.Nodes[0])
	l.awaitProgress()
	wantRefusal(t, harness.Start(t, c.Nodes[0].Command("restore", "--node-timeout-sec=3")), "is running on this database")
	l.finish()

	// The backup takes the database's place under the running nodes, whose last records are only in their logs.
	c.Postgres.Exec("postgres", `CREATE DATABASE backup`)
	c.Postgres.Load("backup", dump)
	var want []*historytest.Poll
	for _, p := range kept {
		checktest.Equal(t, "the last append", l.ask("POST", p, "", "last").status, 200)
		want = append(want, l.readAll(p))
	}
	c.Postgres.Exec("postgres", `DROP DATABASE pico WITH (FORCE)`, `ALTER DATABASE backup RENAME TO pico`)
	for _, n := range c.Nodes {
		wantRefusal(t, n.Process, "older backup")
	}

	wantRestored(t, c.MinIO, c.Nodes[0])
	c.Nodes[1].Start()
	for i, p := range kept {
		checktest.Equal(t, "the records", l.readAll(p), want[i])
	}
}

func TestRestoreOfSQLite(t *testing.T) {
	t.Parallel()
	m := harness.StartMinIO(t)
	node := harness.NewNode(t, m.CreateBucket("pico"), "--upkeep-interval=100ms", "--delete-grace=100ms")
	node.MetaURL = ""
	node.Start()
	call(t, 201, node.HTTP, "PUT /known", "")
	call(t, 200, node.HTTP, "POST /known", "before")
	node.Stop()
	backup := filepath.Join(t.TempDir(), "backup")
	checktest.NoError(t, os.CopyFS(backup, os.DirFS(filepath.Dir(node.Database))))
	node.Start()
	call(t, 200, node.HTTP, "POST /known", "after")
	outliveBackup(t, m, node)
	call(t, 200, node.HTTP, "POST /known", "last")
	node.Crash()

	node.Database = filepath.Join(backup, filepath.Base(node.Database))
	wantRestored(t, m, node)
	checktest.Equal(t, "the records", call(t, 200, node.HTTP, "GET /known?format=lines", "").body, "before\nafter\nlast\n")
}
