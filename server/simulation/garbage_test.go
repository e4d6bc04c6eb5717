package simulation

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/meta/sqldb"
)

// allStores returns the stores without their faults, the data store first.
func (r run) allStores() []storage.Store {
	stores := []storage.Store{r.bucket, r.logBucket, objstore.NewDir(r.machines[0].currentDisk(), "file:///disk")}
	if r.dataOnDisk {
		slices.Reverse(stores)
	}
	return stores
}

func (r run) fsck() {
	db := sqldb.OpenConnector(connector{r.newCommand()}, time.Now)
	defer db.Close()
	_, err := repair.Check(r.t.Context(), repair.CheckConfig{
		Store: r.allStores()[0], Catalog: db.Catalog(),
		Progress: func(int64, int64) {}, Found: func(f repair.Fault) { r.t.Errorf("fsck: %+v", f) },
	})
	checktest.NoError(r.t, err)
}

// testDeletingTheTopics deletes every topic. Only the store's identity objects, its journal, probes, and one empty live log for each
// node may remain.
func (r run) testDeletingTheTopics() {
	db := sqldb.OpenConnector(connector{r.newCommand()}, time.Now)
	defer db.Close()
	request := &kmsg.DeleteTopicsRequest{Version: 4, TopicNames: slices.Collect(maps.Keys(topicConfigs))}
	deleted := ask[*kmsg.DeleteTopicsResponse](r.judge, r.judge.anyNode(), request)
	if deleted == nil || slices.ContainsFunc(deleted.Topics, func(t kmsg.DeleteTopicsResponseTopic) bool { return t.ErrorCode != 0 }) {
		r.t.Fatalf("the topics were not deleted: %+v", deleted)
	}
	var left []string
	defer func() {
		if len(left) > 0 {
			rows, err := runAlone(r.t.Context(), r.database.reader, call{query: `SELECT * FROM objects`, wantsRows: true})
			r.t.Errorf("left behind: %q, with the rows %v: %v", left, rows, err)
		}
	}()
	r.await("an empty store", r.wallClockTimeout()+longestOutage+strayLogTimeout, func() bool {
		logs, err := db.Catalog().Logs(r.t.Context())
		checktest.NoError(r.t, err)
		left = r.entryRows()
		if len(logs) > len(r.machines) {
			left = append(left, fmt.Sprintf("%+v", logs))
		}
		for _, store := range r.allStores() {
			left = append(left, r.garbageIn(store, logs)...)
		}
		return len(left) == 0
	})
}

func (r run) query(sql string) *answer {
	a, err := runAlone(r.t.Context(), r.database.reader, call{query: sql, wantsRows: true})
	checktest.NoError(r.t, err)
	return a
}

// entryRows describes the rows in all the tables of log entries.
func (r run) entryRows() (rows []string) {
	tables := r.query(`SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB 'log_entries_*'`).rows
	if len(tables) == 0 {
		r.t.Fatal("the database has no tables of log entries")
	}
	for _, table := range tables {
		for _, row := range r.query(fmt.Sprint(`SELECT log, entry FROM `, table[0])).rows {
			rows = append(rows, fmt.Sprintf("entry %v of log %v in %v", row[1], row[0], table[0]))
		}
	}
	return rows
}

// garbageIn lists the objects that should have been deleted. It allows a PUT that landed late in a live log, and the
// keys of a log whose head object landed late.
func (r run) garbageIn(store storage.Store, logs []catalog.Log) (keys []string) {
	late := func(key string) bool {
		_, landed := r.landedLate.Load(key)
		return landed
	}
	for o, err := range store.List(r.t.Context(), "") {
		checktest.NoError(r.t, err)
		folder, name := path.Split(o.Key)
		switch i := slices.IndexFunc(logs, func(l catalog.Log) bool { return folder == "logs/"+l.ID+"/" && l.State == catalog.LogLive }); {
		case folder == "" || strings.HasPrefix(folder, "markers/") || strings.HasPrefix(folder, "journal/") || strings.HasPrefix(name, "probe-"):
		case i >= 0 && (idleLogNeeds(logs[i], name) || late(o.Key)):
		case late(o.Key) && (name == "elsewhere" || late(folder+"head")):
		default:
			keys = append(keys, o.Key)
		}
	}
	return keys
}

// idleLogNeeds reports whether a live log that has checkpointed all its records needs an object. It needs no staged
// object and no copy.
func idleLogNeeds(l catalog.Log, name string) bool {
	entry, err := strconv.ParseInt(strings.TrimSuffix(name, ".seg"), 10, 64)
	return name == "head" || name == "elsewhere" || err == nil && entry > l.Checkpoint
}
