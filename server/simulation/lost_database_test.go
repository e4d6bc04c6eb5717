package simulation

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/meta/sqldb"
	"github.com/pico/pico/server/historytest"
)

// longestTrail is how far a working bucket may be behind the acknowledgements.
const longestTrail = 5 * time.Second

// testLosingTheDatabase destroys the database while clients are writing. It then restores a backup that has only the
// empty topics, so every record that comes back was in the bucket.
func (r run) testLosingTheDatabase(backup string) {
	r.await("a working bucket", timeout, func() bool { return r.hungCalls.Load() == 0 && r.ready() })
	stopClients := r.startClients(r.dice.fork(), "last-")
	defer stopClients()
	time.Sleep(time.Second + r.dice.upTo(6*time.Second))
	r.destroyDatabaseSoon()
	r.endNodes()
	stopClients()
	r.judge.close()
	r.stragglers.Wait()

	db, err := openDatabase(backup)
	checktest.NoError(r.t, err)
	next := r.successor(db)
	restoreErr := next.restore()
	restored := newRun(r.t, next)
	defer restored.shutDown()
	checktest.NoError(r.t, restoreErr)
	for _, anomaly := range r.history.CheckRestored(restored.readRestored()) {
		r.t.Error(anomaly)
	}
	restored.fsck()
}

// destroyDatabaseSoon waits a little for a node to reach one of the log's steps, and returns at the destruction.
func (w *world) destroyDatabaseSoon() {
	destroyed := make(chan struct{})
	destroy := sync.OnceFunc(func() {
		w.history.Note("the database is destroyed")
		w.faults.tally("the database is destroyed")
		w.ending.Store(true)
		w.database.silent.Store(w.dice.chance(0.5))
		w.database.destroyed.Store(true)
		for _, m := range w.machines {
			m.mu.Lock()
			m.outages[noDatabase] = time.Now().Add(time.Hour) // for the notifications and locks
			m.mu.Unlock()
		}
		close(destroyed)
	})
	place := pick(w.dice, "INTO log_entries", "put *.staged", "put *.trail", "put data/", "SET checkpoint", "delete logs/")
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

// successor returns a world that has this world's bucket, another database, and one new machine.
func (w *world) successor(db *database) *world {
	next := &world{
		layout: layout{nodes: 1, alone: true}, dice: w.dice.fork(), history: w.history, config: w.config,
		bucket: w.bucket, logBucket: objstore.NewMemory(), database: db,
	}
	next.faults.counts = w.faults.counts
	next.addMachines()
	return next
}

// restore runs the work of pico restore. A trap may kill the first attempt, and the second must then succeed.
func (w *world) restore() error {
	attempt := func() (killed bool, _ error) {
		p := w.newCommand()
		db := sqldb.OpenConnector(connector{p}, time.Now)
		defer db.Close()
		_, err := repair.Restore(p.alive, repair.RestoreConfig{
			Store: &bucket{process: p, inner: w.bucket}, Catalog: db.Catalog(),
			Lost: func(l repair.Loss) { w.history.Note("the restore reports %+v", l) },
		})
		return p.alive.Err() != nil, err
	}
	place := pick(w.dice, "get *.trail", "get *.staged", "put data/", "INTO extents", "delete *.trail", "delete ")
	w.faults.arm(&trap{place: place, skip: w.dice.IntN(2), disrupt: func(p *process) {
		w.history.Note("the restore is killed")
		w.faults.tally("a restore is killed")
		p.die()
	}})
	killed, err := attempt()
	w.faults.arm(nil)
	if killed {
		_, err = attempt()
	}
	return err
}

// readRestored reads every partition, with the records of all transactions.
func (r run) readRestored() (reads []historytest.Event) {
	r.await("the start after the restore", timeout, r.ready)
	for _, p := range partitions {
		r.await(fmt.Sprint("the restored end of ", p), timeout, func() bool {
			began, all := r.history.Now(), r.judge.readAll(p, true)
			if all != nil {
				r.history.Note("after the restore, %v has %d records from offset %d", p, len(all.Records), all.From)
				reads = append(reads, historytest.Event{Began: began, Ended: r.history.Now(), Poll: all})
			}
			return all != nil
		})
	}
	return reads
}
