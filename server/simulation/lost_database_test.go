package simulation

import (
	"database/sql/driver"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/meta/sqldb"
	"github.com/pico/pico/server/historytest"
)

// longestTrail is how far a working bucket may be behind the acknowledgements.
const longestTrail = 5 * time.Second

// testLosingTheDatabase destroys the database while clients are writing, and restores the cluster into the database at spare.
func (r run) testLosingTheDatabase(spare string) {
	r.awaitWorkingBucket()
	stopClients := r.startClients(r.dice.fork(), "last-", role{"definer", 1, true, definer})
	defer stopClients()
	time.Sleep(time.Second + r.dice.upTo(pick(r.dice, 6*time.Second, 12*time.Second)))
	if r.dice.chance(0.2) {
		r.makeSnapshotDue()
	}
	found := historytest.Restore{Killed: r.dice.chance(0.5)}
	r.destroyDatabaseSoon(&found)
	if !found.Killed {
		r.endNodes()
	}
	stopClients()
	r.judge.close()
	r.stragglers.Wait()

	next := r.successor(spare)
	_, restoreErr := next.restore(&found)
	restored := newRun(r.t, next)
	defer restored.shutDown()
	checktest.NoError(r.t, restoreErr)
	restored.readRestored(&found)
	for _, anomaly := range r.history.CheckRestored(found) {
		r.t.Error(anomaly)
	}
	restored.wantWritable()
	restored.fsck()
}

// testRestoringAfterACleanStop compares the restored database with the old one, table by table.
func (r run) testRestoringAfterACleanStop(spare string) {
	r.await("the end of stray logs", r.wallClockTimeout()+longestOutage+strayLogTimeout, func() bool {
		return len(r.query(`SELECT number FROM logs WHERE state <> 'recovered'`).rows) == len(r.machines)
	})
	stopClients := r.startClients(r.dice.fork(), "last-", role{"definer", 1, true, definer})
	time.Sleep(time.Second + r.dice.upTo(3*time.Second))
	r.ending.Store(true)
	for _, m := range r.machines {
		m.process().stop()
	}
	stopClients()
	r.judge.close()
	r.stragglers.Wait()

	next := run{world: r.successor(spare), t: r.t}
	defer func() { checktest.NoError(r.t, next.database.close()) }()
	summary, err := next.restore(new(historytest.Restore))
	if err != nil || !summary.Exact {
		r.t.Fatalf("the restore returns %+v, %v, of a database with the logs %v and the journal %v", summary, err,
			r.query(`SELECT number, state FROM logs`).rows, r.query(`SELECT last, stored FROM journal`).rows)
	}
	r.faults.tally("a restore after a clean stop")
	for _, table := range r.query(`SELECT name FROM journal_tables WHERE kind <> 'derived'`).rows {
		checktest.Equal(r.t, fmt.Sprint("the table ", table[0]), next.rowsOf(table[0]), r.rowsOf(table[0]))
	}
}

// rowsOf leaves out the counter of the store's markers.
func (r run) rowsOf(table driver.Value) (rows []string) {
	for _, row := range r.query(fmt.Sprint(`SELECT * FROM `, table)).rows {
		if row[0] != "marker" {
			rows = append(rows, fmt.Sprintf("%#v", row))
		}
	}
	slices.Sort(rows)
	return rows
}

// destroyDatabaseSoon waits a little for a node to reach one of the steps of its log or its journal, and returns at the destruction.
// If the restore is to follow a kill, the nodes lose their power at the same moment.
func (w *world) destroyDatabaseSoon(found *historytest.Restore) {
	destroyed := make(chan struct{})
	destroy := sync.OnceFunc(func() {
		what := "the database is destroyed"
		if found.Lost = w.history.Now(); found.Killed {
			what += " with every node"
		}
		w.history.Note("%s", what)
		w.faults.tally(what)
		w.ending.Store(true)
		w.database.silent.Store(w.dice.chance(0.5))
		w.database.destroyed.Store(true)
		for _, m := range w.machines {
			m.mu.Lock()
			m.outages[noDatabase] = time.Now().Add(time.Hour) // for the notifications and locks
			m.mu.Unlock()
			if found.Killed {
				m.process().cutPower()
			}
		}
		close(destroyed)
	})
	place := pick(w.dice, "INTO log_entries", "put *.staged", "put *.trail", "put data/", "SET checkpoint", "delete ",
		"INTO commits", "INTO commits", "INTO journal_deltas", "put journal/", "DELETE FROM topics", "DELETE FROM tokens", "SET start_offset")
	w.faults.arm(&trap{place: place, skip: w.dice.IntN(2), disrupt: func(*process) { destroy() }})
	select {
	case <-destroyed:
	case <-time.After(3 * time.Second):
		w.faults.arm(nil)
		destroy()
	}
}

// endNodes either stops the nodes at once, or cuts their power as soon as they must have copied their logs.
func (r run) endNodes() {
	end := (*process).cutPower
	if r.dice.chance(0.5) {
		time.Sleep(longestTrail)
	} else {
		end = func(p *process) { p.stop() }
	}
	for _, m := range r.machines {
		end(m.process())
	}
	r.await("the exit of every node", timeout, func() bool {
		return !slices.ContainsFunc(r.machines, func(m *machine) bool { return m.process().alive.Err() == nil })
	})
}

// successor returns a world that has this world's stores, and the database at path. It may have a node alone in place of a cluster.
func (r run) successor(path string) *world {
	db, err := openDatabase(path)
	checktest.NoError(r.t, err)
	next := &world{
		layout: r.layout, dice: r.dice.fork(), history: r.history, config: r.config, bucket: r.bucket, logBucket: r.logBucket, database: db,
		padding: 1, hints: hints{listeners: map[*process]chan cluster.Hint{}},
	}
	if r.twoLanes && r.dice.chance(0.5) {
		next.layout = layout{nodes: 1, alone: true}
	}
	next.faults.counts = r.faults.counts
	next.addMachines()
	next.machines[0].disk = r.machines[0].currentDisk()
	return next
}

// restore runs the work of pico restore, and adds its report to found. A trap may kill the first attempt, and the second must then succeed.
func (w *world) restore(found *historytest.Restore) (summary repair.RestoreSummary, err error) {
	attempt := func() (killed bool) {
		p := w.newCommand()
		db := sqldb.OpenConnector(connector{p}, time.Now)
		defer db.Close()
		earlier := *found
		found.Reported, found.Partial = nil, nil
		config := repair.RestoreConfig{Catalog: db.Catalog(), Lost: func(l repair.Loss) {
			w.history.Note("the restore reports %+v", l)
			w.faults.tally(fmt.Sprintf("a restore reports a loss of the kind %q", l.Kind))
			topic, err := db.Topics().TopicOfStream(p.alive, l.Stream)
			if err != nil { // the loss is of a log, or the restore has been killed
				return
			}
			if name := (partition{topic.Name, int32(slices.Index(topic.Streams, l.Stream))}).String(); l.Kind == repair.LossPartial {
				found.Partial = append(found.Partial, name)
			} else {
				found.ReportFrom(name, l.Start)
			}
		}}
		config.Store, config.LogStore = p.stores(w.machines[0].disk)
		if summary, err = repair.Restore(p.alive, config); summary.Repeated {
			*found = earlier
		}
		return p.alive.Err() != nil
	}
	place := pick(w.dice, "get *.trail", "get *.staged", "put data/", "INTO extents", "put journal/", "put markers/", "CREATE TRIGGER", "delete ", "disk ")
	w.faults.arm(&trap{place: place, skip: w.dice.IntN(3), disrupt: func(p *process) {
		w.history.Note("the restore is killed")
		w.faults.tally("a restore is killed")
		w.machines[0].disk = w.machines[0].disk.Kill()
		p.die()
	}})
	killed := attempt()
	w.faults.arm(nil)
	if killed {
		attempt()
	}
	return summary, err
}

// readRestored reads every partition, the groups' offsets, and the names of the topics and tokens.
func (r run) readRestored(found *historytest.Restore) {
	r.await("the start after the restore", timeout, r.ready)
	for _, p := range partitions {
		r.await(fmt.Sprint("the restored end of ", p), timeout, func() bool {
			began, all := r.history.Now(), r.judge.readAll(p, false)
			if all != nil {
				r.history.Note("after the restore, %v has %d records from offset %d", p, len(all.Records), all.From)
				found.Reads = append(found.Reads, historytest.Event{Began: began, Ended: r.history.Now(), Poll: all})
			}
			return all != nil
		})
	}
	for _, group := range []coordinated{copyGroup, readerGroup} {
		r.await(fmt.Sprint("the restored offset of ", group), timeout, func() bool {
			offset, ok := r.judge.lookUp(group, kept, true)
			if ok {
				found.Lookups = append(found.Lookups, historytest.Lookup{Group: group.id, Partition: kept.String(), Offset: offset})
			}
			return ok
		})
	}
	found.Defined = r.judge.listDefined()
}

// wantWritable commits a transaction, which needs a new producer id, a coordinator, and the leaders of its partitions.
func (r run) wantWritable() {
	t := &transactor{client: r.judge, id: coordinated{"after the restore", 1}, position: -1, transaction: "after the restore"}
	r.await("a commit after the restore", timeout, func() bool {
		t.self = t.initialize(t.id, &t.id.id)
		return t.self != nil && !slices.ContainsFunc(sharedPartitions, func(p partition) bool { return !t.write(p) }) && t.end(true)
	})
}
