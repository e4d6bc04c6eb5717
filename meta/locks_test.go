package meta_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pico/pico/internal/txn"
)

// A write to a row waits for a commit that is on its way, and its own commit for the standby. A read does neither.
func TestARepeatWritesTheRowThatGuardsIt(t *testing.T) {
	c, url, _ := onPostgres(t)
	ctx, log := c.Context(), c.openLog("a")
	conn := sure(pgx.Connect(ctx, url))
	defer conn.Close(ctx)
	id := sure(c.CreateStream(ctx))
	lease, cp := sure(c.Claim(ctx, log, []int{id.Shard()}))[0], c.checkpoint(log, log, 1, id)
	for guard, call := range map[string]func() error{
		"logs":                           func() error { return c.Commit(ctx, cp) },
		"log_confirmations":              func() error { return c.Confirm(ctx, log, 1) },
		"shards WHERE owner IS NOT NULL": func() error { return c.Trim(ctx, lease, id, 0) },
		"transactions": func() error {
			return errorOf(c.db.Transactions().Update(ctx, "id", func(t *txn.Transaction) error {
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
	equal(c, sure(c.db.Setting("statement_timeout")), "30s")
	count := func(meanwhile func()) error {
		return errorOf(c.db.Transactions().Update(c.Context(), "id", func(t *txn.Transaction) error {
			meanwhile()
			t.State, t.Number = txn.Empty, t.Number+1
			return nil
		}))
	}
	c.is(count(func() {}), nil)
	if count(func() { c.is(count(func() {}), nil) }) == nil {
		t.Error("a transaction has outlived its locks")
	}
	equal(c, sure(c.db.Transactions().Load(c.Context(), "id")).Number, 2)
}

func TestAConfirmationDoesNotWaitForACheckpoint(t *testing.T) {
	c, url, _ := onPostgres(t)
	log := c.openLog("a")
	conn := sure(pgx.Connect(c.Context(), url))
	defer conn.Close(c.Context())
	sure(conn.Exec(c.Context(), `BEGIN; UPDATE logs SET state = state`))
	ctx, cancel := context.WithTimeout(c.Context(), 10*time.Second)
	defer cancel()
	c.is(c.Confirm(ctx, log, 1), nil)
}
