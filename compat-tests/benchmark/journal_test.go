//go:build linux

package benchmark

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

var noJournalBinary = flag.String("no-journal", "", "a pico binary from before the journal, to compare the creation of topics with")

// neverIdle has a node take records, commit a transaction and a group's offset, and create and write to a topic, in each second.
func (c *comparison) neverIdle(b *testing.B) {
	const margin, counted = 5 * time.Second, 2 * time.Minute
	c.once(b, []side{pico}, func(t turn) {
		s := newSite(t.B)
		on := s.start(1, 12)
		producer, web := on.startTrickle(10, scaledTime(margin+counted+margin)), dial(t.B, s.Nodes[0].HTTP)
		admin := kadm.NewClient(on.client())
		defer admin.Close()
		var before int64
		var countedFrom time.Time
		goesOn, began := during(scaledTime(margin+counted)), time.Now()
		on.anotherTopic("transactions", nil).transactWhile(1, func(second int) bool {
			checktest.Must(web.call("PUT "+streamName(int64(second)), ""))
			checktest.Must(web.call("POST "+streamName(int64(second)), "a record"))
			offset := kadm.OffsetsList{{Topic: on.topic, At: int64(second), LeaderEpoch: -1}}
			checktest.NoError(t.B, admin.CommitAllOffsets(t.Context(), "group", offset.Offsets()))
			time.Sleep(time.Until(began.Add(time.Duration(second+1) * time.Second)))
			if countedFrom.IsZero() && time.Since(began) >= scaledTime(margin) {
				before, countedFrom = s.model.billed.Load(), time.Now()
			}
			if goesOn(second) {
				return true
			}
			t.report(neverIdleCost, float64(s.model.billed.Load()-before)/time.Since(countedFrom).Seconds()*month.Seconds()*dollarsPerRequest)
			return false
		})
		producer.finish()
	})
}

// journaledCreation is on SQLite and a directory, where no trailing copy can carry the journal.
func (c *comparison) journaledCreation(b *testing.B) {
	sides := []side{pico}
	if *noJournalBinary != "" {
		sides = append(sides, noJournal)
	}
	c.interleave(b, sides, func(t turn) {
		node, count := harness.NewNode(t.B, harness.Directory(t.TempDir())), int64(scaled(1_000_000*recordBytes))
		if t.side == noJournal {
			node.Binary = *noJournalBinary
		}
		node.Start()
		t.report(creationTime, seconds(func() { createStreams(t.B, node, count) }))
		node.Crash()
	})
}

// rebuild restores a million topics after a crash, into SQLite, and then after a clean stop, into Postgres.
func (c *comparison) rebuild(b *testing.B) {
	c.once(b, []side{pico}, func(t turn) {
		folder, count := t.TempDir(), int64(scaled(1_000_000*recordBytes))
		node := harness.StartNode(t.B, harness.Directory(folder))
		createStreams(t.B, node, count)
		node.Crash()
		node.Database = filepath.Join(t.TempDir(), "meta.db")
		t.restore("sqlite", node, folder, count)
		node.Stop()
		node.MetaURL = harness.StartPostgres(t.B).URL("pico")
		t.restore("postgres", node, folder, count)
	})
}

// restore hides the data objects from pico restore, and then starts the node and reads its last topic.
func (t turn) restore(database string, node *harness.Node, folder string, count int64) {
	hidden, objects := t.TempDir(), checktest.Must(filepath.Glob(filepath.Join(folder, "data", "*")))
	for _, path := range objects {
		checktest.NoError(t.B, os.Rename(path, filepath.Join(hidden, filepath.Base(path))))
	}
	var restoring *harness.Process
	t.report(rebuildTime(database), seconds(func() {
		restoring = harness.Start(t, node.Command("restore"))
		t.report(rebuildMemory(database), float64(restoring.AwaitPeak())/mebibyte)
	}))
	if restoring.Wait() != 0 || !strings.Contains(strings.ReplaceAll(restoring.Stderr(), ",", ""), fmt.Sprint("Restored ", count, " topic")) {
		t.Fatal("the restore has failed, or has not brought every topic back")
	}
	for _, path := range objects {
		checktest.NoError(t.B, os.Rename(filepath.Join(hidden, filepath.Base(path)), path))
	}
	node.Start()
	body := checktest.Must(dial(t.B, node.HTTP).call("GET "+streamName(count-1)+"?format=raw", ""))
	checktest.Equal(t.B, "the last topic's record", body, fmt.Sprintf("%100d", count-1))
}
