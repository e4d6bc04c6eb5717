package compat

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func TestSIGTERMDrains(t *testing.T) {
	t.Parallel()
	harness.OnEachStore(t, func(t *testing.T, store harness.Store) {
		node := harness.StartNode(t, store)
		load := startLoad(t, node, 0)
		for range 5 {
			load.awaitProgress(500)
			node.Stop()
			// A drain answers every append that it admitted, and then checkpoints them all.
			checkpointed := checkpointedRecords(t, node)
			harness.Eventually(t, func() error {
				if acknowledged := load.total(); acknowledged != checkpointed {
					return fmt.Errorf("%d records are acknowledged, and %d checkpointed", acknowledged, checkpointed)
				}
				return nil
			})
			node.Start()
		}
		load.awaitProgress(1)
		load.finish()
	})
}

func checkpointedRecords(t *testing.T, node *harness.Node) (records int) {
	database := openDatabase(t, node)
	defer database.Close()
	checktest.NoError(t, database.QueryRowContext(t.Context(), `SELECT sum(end_offset) FROM streams`).Scan(&records))
	return records
}

func TestMinIOGoesAwayAndComesBack(t *testing.T) {
	t.Parallel()
	minio := harness.StartMinIO(t)
	testOutage(t, harness.StartNode(t, minio.CreateBucket("pico")), func() { minio.Kill() }, minio.Start)
}

func TestDiskFillsAndIsFreed(t *testing.T) {
	t.Parallel()
	for name, databaseToo := range map[string]bool{"objects": false, "objects and database": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk := harness.SmallDisk(t, 256<<20)
			node := harness.NewNode(t, harness.Directory(filepath.Join(disk, "objects")), "--wal-cache-size", "4MiB")
			if databaseToo {
				node.Database = filepath.Join(disk, "meta.db")
			}
			node.Start()
			ballast := filepath.Join(disk, "ballast")
			testOutage(t, node, func() { fillDisk(t, ballast) }, func() { checktest.NoError(t, os.Remove(ballast)) })
		})
	}
}

// fillDisk lengthens a file until there is no room.
func fillDisk(t *testing.T, path string) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	checktest.NoError(t, err)
	defer file.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
}

const probeTopic = "probe"

// testOutage breaks the node's store under load, and later mends it. It calls
// breakStore repeatedly, since a node frees space as it goes.
func testOutage(t *testing.T, node *harness.Node, breakStore, restoreStore func()) {
	createTopic(t, node, probeTopic, 1)
	load := startLoad(t, node, time.Millisecond)
	load.awaitProgress(500)

	// The first appends wait in the log, and time out. Later ones are refused.
	acknowledged, refused := map[string]int64{}, map[string]bool{}
	prober, attempts := rawConnection(t, node), 0
	node.Await(func() error {
		breakStore()
		attempts++
		value := fmt.Sprint("kafka ", attempts)
		answer := rawProduce(t, prober, probeTopic, value, 500*time.Millisecond)
		err := kerr.ErrorForCode(answer.ErrorCode)
		switch {
		case err == nil:
			acknowledged[value] = answer.BaseOffset
			return errors.New("appends still succeed")
		case !kerr.IsRetriable(err) || answer.BaseOffset != -1:
			t.Fatalf("Produce answered %v with base offset %d, want a retriable error and -1", err, answer.BaseOffset)
		case errors.Is(err, kerr.RequestTimedOut):
			return errors.New("appends still wait, and are not refused")
		}
		refused[value] = true
		return nil
	})
	response := request(t, http.MethodPost, node.HTTP+"/"+probeTopic, "http")
	checktest.Equal(t, "status of an append", response.status, http.StatusServiceUnavailable)
	if response.header.Get("Retry-After") == "" {
		t.Error("the refusal has no Retry-After")
	}
	refused["http"] = true
	node.Await(func() error {
		breakStore()
		if ready := request(t, http.MethodGet, node.Admin+"/ready", ""); ready.status != http.StatusServiceUnavailable || !strings.Contains(ready.body, "temporarily unavailable: ") {
			return fmt.Errorf("/ready says %d %s", ready.status, ready.body)
		}
		return nil
	})
	checktest.Equal(t, "status of /health", request(t, http.MethodGet, node.Admin+"/health", "").status, http.StatusOK)

	restoreStore()
	load.awaitProgress(500)
	checktest.Equal(t, "status of /ready", request(t, http.MethodGet, node.Admin+"/ready", "").status, http.StatusOK)
	last := rawProduce(t, prober, probeTopic, "mended", 10*time.Second)
	checktest.NoError(t, kerr.ErrorForCode(last.ErrorCode))
	acknowledged["mended"] = last.BaseOffset
	load.finish()

	stored := map[string]int64{}
	for _, r := range franzConsume(t, node, probeTopic) {
		if refused[string(r.Value)] {
			t.Errorf("%q was refused, yet is stored at %d", r.Value, r.Offset)
		}
		if _, ok := acknowledged[string(r.Value)]; ok {
			stored[string(r.Value)] = r.Offset
		}
	}
	checktest.Equal(t, "offsets of the acknowledged probes", stored, acknowledged)
}

type answer struct {
	status int
	header http.Header
	body   string
}

func request(t *testing.T, method, target, body string) answer {
	t.Helper()
	return requestWith(t, method, target, body, http.Header{})
}

func requestWith(t *testing.T, method, target, body string, header http.Header) answer {
	t.Helper()
	request, err := http.NewRequestWithContext(harness.Context(t), method, "http://"+target, strings.NewReader(body))
	checktest.NoError(t, err)
	request.Header = header
	response, err := http.DefaultClient.Do(request)
	checktest.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	checktest.NoError(t, err)
	return answer{response.StatusCode, response.Header, string(text)}
}
