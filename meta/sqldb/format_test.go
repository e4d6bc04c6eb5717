package sqldb_test

import (
	"strings"
	"testing"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/checktest"
)

// olderLog is the row with which a Pico that knows only format 1 opens a log.
const (
	olderLog     = 100
	openOlderLog = `INSERT INTO logs (number, id, node, location, form, state, checkpoint) VALUES (100, 'old', 1, '', 'objects', 'live', 0)`
)

// inFormat1 makes the database look like one that has been migrated from the last release.
func (c contract) inFormat1() {
	c.db.Exec(`INSERT INTO allowed_formats (format) VALUES (1)`)
	c.db.Exec(`UPDATE cluster SET format = 1`)
}

func (c contract) wantFormat(format int) {
	c.Helper()
	equal(c, checktest.Must(c.RaiseFormat(c.Context())), format == catalog.Format)
	equal(c, c.db.Count(`SELECT format FROM cluster`), format)
}

func (c contract) wantOlderLogRefused(err error) {
	c.Helper()
	if err == nil || !strings.Contains(err.Error(), "this_cluster_needs_a_newer_pico") {
		c.Fatalf("the older node got %v", err)
	}
}

func TestTheFormatRisesOnlyOnceNoOlderNodeHasALiveLog(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		c.inFormat1()
		c.db.Exec(openOlderLog)
		c.db.Exec(`INSERT INTO log_confirmations (log, live, confirmed) VALUES (100, TRUE, 0)`)
		c.openLog("newer")
		c.wantFormat(1)
		checktest.Must(c.Fence(c.Context(), olderLog))
		c.wantFormat(2)
	})
}

func TestADatabaseInFormat2RefusesAnOlderNodesLog(t *testing.T) {
	for _, history := range []string{"new", "raised"} {
		t.Run(history, func(t *testing.T) {
			c, url, _ := onPostgres(t)
			if history == "raised" {
				c.inFormat1()
			}
			c.wantFormat(2)
			c.wantOlderLogRefused(checktest.ErrorOf(c.rival(url, "").Exec(c.Context(), openOlderLog)))
			c.openRowLog("newer")
		})
	}
}

func TestTheFormatStaysIfAnOlderNodeIsJustOpeningALog(t *testing.T) {
	c, url, _ := onPostgres(t)
	c.inFormat1()
	var raised bool
	c.is(c.behind(url, openOlderLog, func() (err error) {
		raised, err = c.RaiseFormat(c.Context())
		return err
	}), nil)
	equal(c, raised, false)
	c.wantFormat(1)
}

func TestAnOlderNodesLogIsRefusedIfTheFormatIsJustRising(t *testing.T) {
	c, url, _ := onPostgres(t)
	c.inFormat1()
	ctx, older := c.Context(), c.rival(url, "")
	rival := c.rival(url, `SELECT FROM cluster FOR UPDATE`) // the last row that the rise changes
	raised := c.startAndBlock(func() error { return checktest.ErrorOf(c.RaiseFormat(ctx)) })
	opened := c.startAndBlock(func() error { return checktest.ErrorOf(older.Exec(ctx, openOlderLog)) })
	checktest.Must(rival.Exec(ctx, `ROLLBACK`))
	c.is(<-raised, nil)
	c.wantOlderLogRefused(<-opened)
	c.wantFormat(2)
}
