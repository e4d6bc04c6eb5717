package sqldb_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/checktest"
)

// A write to a row waits for a commit that is on its way, and its own commit for the standby. A read does neither.
func TestARepeatWritesTheRowThatGuardsIt(t *testing.T) {
	c, url, _ := onPostgres(t)
	ctx, log := c.Context(), c.openLog("a")
	conn := checktest.Must(pgx.Connect(ctx, url))
	defer conn.Close(ctx)
	id := checktest.Must(c.CreateStream(ctx))
	lease, cp := checktest.Must(c.Claim(ctx, log, []int{catalog.ShardOf(id)}))[0], c.checkpoint(log, log, 1, id)
	for guard, call := range map[string]func() error{
		"logs":                           func() error { return c.Commit(ctx, cp) },
		"log_confirmations":              func() error { return c.Confirm(ctx, log, 1) },
		"shards WHERE owner IS NOT NULL": func() error { return c.Trim(ctx, lease, id, 0) },
		"transactions": func() error {
			return checktest.ErrorOf(c.db.Transactions().Update(ctx, "id", func(t *txn.Transaction) error {
				t.State = txn.Empty
				return nil
			}))
		},
	} {
		var writers [2]string
		for i := range writers {
			c.is(call(), nil)
			c.is(conn.QueryRow(ctx, `SELECT xmin::TEXT FROM `+guard).Scan(&writers[i]), nil)
		}
		if writers[0] == writers[1] {
			t.Errorf("a repeat has not written to %s", guard)
		}
	}
}

func TestAFrozenNodeLosesItsLocks(t *testing.T) {
	c, _, _ := onPostgres(t)
	equal(c, checktest.Must(c.db.Setting("statement_timeout")), "30s")
	count := func(meanwhile func()) error {
		return checktest.ErrorOf(c.db.Transactions().Update(c.Context(), "id", func(t *txn.Transaction) error {
			meanwhile()
			t.State, t.Number = txn.Empty, t.Number+1
			return nil
		}))
	}
	c.is(count(func() {}), nil)
	if count(func() { c.is(count(func() {}), nil) }) == nil {
		t.Error("a transaction has outlived its locks")
	}
	equal(c, checktest.Must(c.db.Transactions().Load(c.Context(), "id")).Number, 2)
}

func TestAConfirmationDoesNotWaitForACheckpoint(t *testing.T) {
	c, url, _ := onPostgres(t)
	log := c.openLog("a")
	conn := checktest.Must(pgx.Connect(c.Context(), url))
	defer conn.Close(c.Context())
	checktest.Must(conn.Exec(c.Context(), `BEGIN; UPDATE logs SET state = state`))
	ctx, cancel := context.WithTimeout(c.Context(), 10*time.Second)
	defer cancel()
	c.is(c.Confirm(ctx, log, 1), nil)
}

// behind makes a call while a rival's transaction has run some statements, and commits that once
// the call is waiting for it.
func (c contract) behind(url, statements string, call func() error) error {
	c.Helper()
	return c.behindThen(url, statements, "", call)
}

// behindThen is behind with more statements for the rival, once the call is waiting.
func (c contract) behindThen(url, statements, more string, call func() error) error {
	c.Helper()
	ctx := c.Context()
	rival := checktest.Must(pgx.Connect(ctx, url))
	defer rival.Close(ctx)
	checktest.Must(rival.Exec(ctx, `BEGIN; `+statements))
	done := make(chan error, 1)
	go func() { done <- call() }()
	for waiting := false; !waiting; {
		select {
		case err := <-done:
			c.Fatalf("the call returned %v, and did not wait for %s", err, statements)
		case <-time.After(time.Millisecond):
		}
		c.is(rival.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))`).Scan(&waiting), nil)
	}
	c.is(checktest.ErrorOf(rival.Exec(ctx, more+`; COMMIT`)), nil)
	return <-done
}

func TestEveryWriteOfOffsetsLocksItsGroup(t *testing.T) {
	const lock = `SELECT FROM consumer_groups FOR NO KEY UPDATE`
	c, url, _ := onPostgres(t)
	ctx, groups := c.Context(), c.db.Groups()
	lease := checktest.Must(c.Claim(ctx, c.openLog("a"), []int{0}))[0]
	offsets := []group.Offset{{Stream: checktest.Must(c.CreateStream(ctx))}}
	commit := func() error {
		return groups.Write(ctx, lease, group.Change{GroupID: "g", Time: time.Now(), Offsets: offsets})
	}
	moveTo := func(state txn.State) error {
		return checktest.ErrorOf(c.db.Transactions().Update(ctx, "id", func(t *txn.Transaction) error {
			t.State, t.Offsets = state, state == txn.Ongoing
			return nil
		}))
	}
	c.is(commit(), nil)
	c.is(moveTo(txn.Ongoing), nil)

	staged := group.Staged{Transaction: group.Transaction{ID: "id"}, GroupID: "g", Time: time.Now(), Offsets: offsets}
	c.is(c.behind(url, lock, commit), nil)
	c.is(c.behind(url, lock, func() error { return groups.Stage(ctx, lease, staged) }), nil)
	c.is(c.behind(url, lock, func() error { return moveTo(txn.CompleteCommit) }), nil)
}

func TestATopicIsLockedBeforeItIsRead(t *testing.T) {
	c, url, _ := onPostgres(t)
	ctx, topics, spec := c.Context(), c.db.Topics(), broker.KafkaSpec("t", 1, nil)
	spec.Expiry = topic.Expiry{Kind: topic.AtTime, Millis: 1}
	id := checktest.Must(topics.CreateTopic(ctx, topic.ID{1}, spec)).ID

	var seen string
	c.is(c.behind(url, `UPDATE topics SET content_type = 'text/plain'`, func() error {
		return checktest.ErrorOf(topics.AlterTopic(ctx, id, func(spec *topic.Spec) error {
			seen = spec.ContentType
			return nil
		}))
	}), nil)
	equal(c, seen, "text/plain")

	c.is(c.behind(url, `UPDATE topics SET deadline = 3`, func() error { return topics.ExpireTopic(ctx, id, time.UnixMilli(2)) }), broker.ErrNoTopic)
	c.is(checktest.ErrorOf(topics.TopicByID(ctx, id)), nil)
}

func TestAStreamIsLockedBeforeItsExtentsChange(t *testing.T) {
	const lock = `SELECT FROM streams FOR NO KEY UPDATE`
	c, url, _ := onPostgres(t)
	ctx := c.Context()
	log, id, lease := c.longStream(2)
	rewrite, _ := c.rewrite(log, id, c.allExtents(id)[1])
	c.is(c.behind(url, lock, func() error { return checktest.ErrorOf(c.Swap(ctx, rewrite)) }), nil)
	c.is(c.Trim(ctx, lease, id, 10), nil)
	c.is(c.behind(url, lock, func() error { return checktest.ErrorOf(c.PruneExtents(ctx, log, id)) }), nil)

	// The delete must see the stream's first checkpoint, or nothing would drop its extents.
	fresh := checktest.Must(c.CreateStream(ctx))
	c.is(c.behind(url, `UPDATE streams SET end_offset = 10 WHERE end_offset = 0`, func() error {
		return c.DeleteStreams(ctx, []catalog.StreamID{fresh})
	}), nil)
	equal(c, checktest.Must(c.PruneExtents(ctx, log, fresh)), fresh+1)
}

// holdsNothingWhileWaiting has a call wait for one lock, and checks that it has not taken a later one first.
func (c contract) holdsNothingWhileWaiting(url, earlier, later string, call func() error) {
	c.Helper()
	c.is(c.behindThen(url, earlier+` FOR NO KEY UPDATE`, later+` FOR UPDATE NOWAIT`, call), nil)
}

func TestWritesLockInOneOrder(t *testing.T) {
	c, url, _ := onPostgres(t)
	ctx, topics := c.Context(), c.db.Topics()
	log := c.openLog("a")
	lease := checktest.Must(c.Claim(ctx, log, catalog.AllShards()))[0]
	made := checktest.Must(topics.CreateTopic(ctx, topic.ID{1}, broker.KafkaSpec("t", 2, nil)))

	// CreateTopic has the counter when it meets a topic of the same name.
	c.holdsNothingWhileWaiting(url, `SELECT FROM counters WHERE name = 'stream'`, `SELECT FROM topics`, func() error {
		return checktest.ErrorOf(topics.AlterTopic(ctx, made.ID, func(*topic.Spec) error { return nil }))
	})
	// A commit of offsets has its group, and some offsets, when it refers to a stream.
	c.is(c.db.Groups().Write(ctx, lease, group.Change{GroupID: "g", Time: time.Now(), Offsets: []group.Offset{{Stream: made.Streams[0]}}}), nil)
	c.holdsNothingWhileWaiting(url, `SELECT FROM consumer_groups`, `SELECT FROM streams`, func() error { return topics.DeleteTopic(ctx, made.ID) })

	// PruneExtents changes objects in the order of their numbers.
	id := checktest.Must(c.CreateStream(ctx))
	for number := range int64(2) {
		c.is(c.Commit(ctx, c.checkpoint(log, log, number+1, id)), nil)
	}
	extents := c.allExtents(id)
	rewrite, _ := c.rewrite(log, id, extents[1])
	rewrite.Postponed = []string{extents[0].Object.Key}
	c.holdsNothingWhileWaiting(url, `SELECT FROM objects WHERE number = 1`, `SELECT FROM objects WHERE number = 2`, func() error {
		return checktest.ErrorOf(c.Swap(ctx, rewrite))
	})
}
