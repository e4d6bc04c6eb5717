package sqldb_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/checktest"
)

func (c contract) openRowLog(id string) int64 {
	return checktest.Must(c.OpenLog(c.Context(), catalog.Log{ID: id, Form: catalog.LogRows})).Number
}

func entryRow(number int64) catalog.EntryRow {
	return catalog.EntryRow{Number: number, Frame: fmt.Appendf(nil, "\x00%9d", number)}
}

func (c contract) insert(log int64, numbers ...int64) {
	c.Helper()
	for _, number := range numbers {
		c.is(c.InsertEntry(c.Context(), log, entryRow(number)), nil)
	}
}

func (c contract) wantEntries(log, after, maxBytes int64, numbers ...int64) {
	c.Helper()
	var want []catalog.EntryRow
	for _, number := range numbers {
		want = append(want, entryRow(number))
	}
	equal(c, checktest.Must(c.ReadEntries(c.Context(), log, after, maxBytes)), want)
}

func (c contract) checkpointEntries(log, from, through int64) {
	c.Helper()
	c.is(c.Commit(c.Context(), catalog.Checkpoint{Log: log, By: log, From: from, Through: through}), nil)
}

func (c contract) pruneEntries(wantBlocked bool) {
	c.Helper()
	equal(c, checktest.Must(c.PruneEntries(c.Context())).Blocked, wantBlocked)
}

// tableSizes counts the rows in each of the log's tables.
func (c contract) tableSizes() (rows [4]int) {
	for i := range rows {
		rows[i] = c.db.Count(fmt.Sprint(`SELECT count(*) FROM log_entries_`, i))
	}
	return rows
}

// rival connects as the application of [onPostgres], and begins a transaction with some statements.
func (c contract) rival(url, statements string) *pgx.Conn {
	conn := checktest.Must(pgx.Connect(c.Context(), url+"&application_name="+c.Name()))
	c.Cleanup(func() { _ = conn.Close(context.Background()) })
	checktest.Must(conn.Exec(c.Context(), `BEGIN; `+statements))
	return conn
}

// startAndBlock starts a call, and returns once it is waiting for a lock.
func (c contract) startAndBlock(call func() error) <-chan error {
	c.Helper()
	waiting := fmt.Sprintf(`SELECT count(*) FROM pg_stat_activity WHERE application_name = '%.63s' AND wait_event_type = 'Lock'`, c.Name())
	before, done := c.db.Count(waiting), make(chan error, 1)
	go func() { done <- call() }()
	for c.db.Count(waiting) == before {
		select {
		case err := <-done:
			c.Fatalf("the call returned %v, and did not wait", err)
		case <-time.After(time.Millisecond):
		}
	}
	return done
}

func TestEntriesAreReadInOrderAndEachOnce(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		log, other := c.openRowLog("a"), c.openRowLog("b")
		c.insert(log, 2, 1, 1)
		c.insert(other, 3)
		c.pruneEntries(false)
		c.insert(log, 5, 2, 4) // the first of these learns that the turn has passed
		equal(c, c.tableSizes(), [4]int{4, 2})
		c.wantEntries(log, 0, 1000, 1, 2, 4, 5)
		c.wantEntries(log, 2, 11, 4, 5)
		c.wantEntries(log, 2, 1, 4)
		c.wantEntries(log, 5, 1000)
	})
}

func TestOnlyALiveLogTakesEntries(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		ctx, fenced, finished := c.Context(), c.openRowLog("a"), c.openRowLog("b")
		c.insert(fenced, 1)
		checktest.Must(c.Fence(ctx, fenced))
		c.is(c.Commit(ctx, catalog.Checkpoint{Log: finished, By: finished, Final: true}), nil)
		for number := range int64(catalog.ConcurrentInserts + 1) {
			c.is(c.InsertEntry(ctx, fenced, entryRow(number+1)), catalog.ErrFenced)
			c.is(c.InsertEntry(ctx, finished, entryRow(number+1)), catalog.ErrFenced)
		}
		c.wantEntries(fenced, 0, 1000, 1)
	})
}

func TestAFenceWaitsForAnInsertThatIsUnderWay(t *testing.T) {
	c, url, _ := onPostgres(t)
	ctx, log := c.Context(), c.openRowLog("a")
	// A rival's row with the same key stops the insert after it has seen that the log is live.
	rival := c.rival(url, fmt.Sprintf(`INSERT INTO log_entries_0 VALUES (%d, 1, '')`, log))
	inserted := c.startAndBlock(func() error { return c.InsertEntry(ctx, log, entryRow(1)) })
	fenced := c.startAndBlock(func() error { return checktest.ErrorOf(c.Fence(ctx, log)) })
	checktest.Must(rival.Exec(ctx, `ROLLBACK`))
	c.is(<-fenced, nil)
	c.wantEntries(log, 0, 1000, 1)
	c.is(<-inserted, nil)
}

func TestAFenceEndsAnInsertWhoseNodeHasStoppedBeforeCommittingIt(t *testing.T) {
	c, url, _ := onPostgres(t)
	ctx, log := c.Context(), c.openRowLog("a")
	stopped := checktest.Must(pgconn.Connect(ctx, url))
	defer stopped.Close(ctx)
	insert := fmt.Sprintf(`INSERT INTO log_entries_0 SELECT log, 1, '' FROM log_locks WHERE log = %d AND slot = 1 FOR SHARE`, log)
	pipeline := stopped.StartPipeline(ctx)
	pipeline.SendQueryParams(insert, nil, nil, nil, nil)
	pipeline.SendFlushRequest()
	c.is(pipeline.Flush(), nil)
	checktest.Must(checktest.Must(pipeline.GetResults()).(*pgconn.ResultReader).Close())

	checktest.Must(c.Fence(ctx, log))
	c.wantEntries(log, 0, 1000)
}

func TestAnInsertThatMeetsAFenceUnderWayNeverCommits(t *testing.T) {
	c, url, _ := onPostgres(t)
	ctx, log := c.Context(), c.openRowLog("a")
	// A fence marks the log's reserved objects as dead after it has ended the log's inserts.
	c.is(c.Reserve(ctx, log, []string{"data/a"}), nil)
	rival := c.rival(url, `SELECT FROM objects FOR UPDATE`)
	fenced := c.startAndBlock(func() error { return checktest.ErrorOf(c.Fence(ctx, log)) })
	inserted := c.startAndBlock(func() error { return c.InsertEntry(ctx, log, entryRow(1)) })
	checktest.Must(rival.Exec(ctx, `ROLLBACK`))
	c.is(<-fenced, nil)
	c.is(<-inserted, catalog.ErrFenced)
	c.wantEntries(log, 0, 1000)
}

func TestTheLogsTablesAreEmptiedInTurnWhileEntriesKeepComing(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		log := c.openRowLog("a")
		for last := int64(0); last < 100; last += 5 {
			c.insert(log, last+1, last+2, last+3, last+4, last+5)
			c.checkpointEntries(log, max(last-2, 0), last+3)
			c.pruneEntries(false)
			c.wantEntries(log, last+3, 1000, last+4, last+5)
			if rows := c.tableSizes(); rows[0]+rows[1]+rows[2]+rows[3] > 15 {
				c.Fatalf("after %d entries the tables have %v", last+5, rows)
			}
		}
		c.checkpointEntries(log, 98, 100)
		c.pruneEntries(false)
		equal(c, c.tableSizes(), [4]int{})
	})
}

func TestAnEmptiedTableGivesItsSpaceBackWithoutAVacuum(t *testing.T) {
	c, _, _ := onPostgres(t)
	log := c.openRowLog("a")
	c.insert(log, 1)
	c.checkpointEntries(log, 0, 1)
	c.pruneEntries(false)
	equal(c, c.db.Count(`SELECT pg_relation_size('log_entries_0')`), 0)
}

func TestADumpsLocksStopNeitherInsertsNorLaterPruning(t *testing.T) {
	c, url, _ := onPostgres(t)
	log := c.openRowLog("a")
	c.insert(log, 1)
	c.checkpointEntries(log, 0, 1)
	dump := c.rival(url, `LOCK TABLE log_entries_0, log_entries_1, log_entries_2, log_entries_3 IN ACCESS SHARE MODE`)
	c.pruneEntries(true) // if it waited, inserts would queue behind it
	c.insert(log, 2, 3)
	c.checkpointEntries(log, 1, 3)
	c.pruneEntries(true)
	equal(c, c.tableSizes(), [4]int{2, 1})
	checktest.Must(dump.Exec(c.Context(), `COMMIT`))
	c.pruneEntries(false)
	equal(c, c.tableSizes(), [4]int{})
}

func TestAStuckLogKeepsItsEntriesAndDoesNotKeepOtherLogsEntries(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		stuck, live := c.openRowLog("a"), c.openRowLog("b")
		for number := int64(1); number < 8; number += 2 {
			c.insert(stuck, number, number+1)
			c.pruneEntries(false)
		}
		equal(c, c.tableSizes(), [4]int{3, 2, 2, 1})
		checktest.Must(c.Fence(c.Context(), stuck))
		for last := int64(0); last < 20; last += 2 {
			c.insert(live, last+1, last+2)
			c.checkpointEntries(live, max(last-1, 0), last+1)
			equal(c, checktest.Must(c.PruneEntries(c.Context())).NoTableFree, true)
			c.is(c.DeleteEntries(c.Context()), nil)
			c.wantEntries(live, 0, 1000, last+2)
		}
		c.wantEntries(stuck, 0, 1000, 1, 2, 3, 4, 5, 6, 7, 8)
	})
}
