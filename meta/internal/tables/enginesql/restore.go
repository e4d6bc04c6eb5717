package enginesql

import (
	"context"
	"iter"

	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
	"github.com/pico/pico/meta/internal/tables/groupsql"
)

// These are how far numbers skip after a loss. Each is far more than a cluster gives out in the time by which its journal can trail.
const epochLeap, logLeap, streamLeap = 1_000_000, 1_000_000, 1 << 30

func (c engineCatalog) Load(ctx context.Context, pages iter.Seq2[catalog.Page, error], progress func(done, total int64)) (catalog.Contents, error) {
	if err := c.Replace(ctx, pages, progress); err != nil {
		return catalog.Contents{}, err
	}
	return db.Get(ctx, c.db.WriteMany, func(s *db.Session) (found catalog.Contents) {
		s.Exec(`INSERT INTO log_confirmations (log, live, confirmed) SELECT number, FALSE, 0 FROM logs`)
		s.Exec(`INSERT INTO placement (shard, node) SELECT number, -1 FROM shards WHERE NOT EXISTS (SELECT 1 FROM placement)`)
		s.Row(`
			SELECT (SELECT count(*) FROM topics), (SELECT count(*) FROM streams), (SELECT count(*) FROM consumer_groups), last
			FROM counters WHERE name = 'stream'`).Scan(&found.Topics, &found.Streams, &found.Groups, (*int64)(&found.LastStream))
		return found
	})
}

func (c engineCatalog) AllowForLoss(ctx context.Context) error {
	return c.db.WriteMany(ctx, func(s *db.Session) {
		s.Exec(`UPDATE shards SET epoch = epoch + $1`, epochLeap)
		tables.NextNumbers(s, "log", logLeap)
		tables.NextNumbers(s, "stream", streamLeap)
		tables.NextNumbers(s, "producer", tables.ProducerLeap())
		s.Exec(`UPDATE consumer_groups SET state = $1, leader = '', assignment_epoch = generation, state_time = $2 WHERE state <> $1`,
			string(classic.Empty), s.Now().UnixMilli())
	})
}

func (c engineCatalog) Decisions(ctx context.Context) ([]catalog.Decision, error) {
	return db.List(ctx, c.db, func(row db.Row, d *catalog.Decision) (err error) {
		var encoded []byte
		if err = row.Scan(&d.ProducerID, &d.Number, &encoded); err == nil && len(encoded) > 0 {
			*d, err = catalog.DecodeDecision(encoded)
		}
		return err
	}, `SELECT producer_id, number, decision FROM commits`)
}

func (c engineCatalog) RestoreOffset(
	ctx context.Context, group string, stream catalog.StreamID, choose func(catalog.GroupOffset) catalog.GroupOffset,
) error {
	return c.db.Write(ctx, func(s *db.Session) {
		s.CommitWithoutSync()
		groupsql.RestoreOffset(s, group, stream, choose)
	})
}

func (c engineCatalog) FinishRecovery(ctx context.Context) error {
	const end = `(SELECT end_offset FROM streams WHERE number = stream)`
	return c.db.WriteMany(ctx, func(s *db.Session) {
		if s.Postgres {
			s.Exec(`SET LOCAL statement_timeout = 0`)
		}
		s.Exec(`UPDATE group_offsets SET committed_offset = ` + end + `, leader_epoch = -1 WHERE committed_offset > ` + end)
		s.Exec(`UPDATE logs SET location = ''`)
	})
}
