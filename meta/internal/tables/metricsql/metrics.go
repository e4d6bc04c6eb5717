// Package metricsql implements [metrics.Catalog]: the backlog of upkeep and the positions of groups. It only reads.
package metricsql

import (
	"context"
	"errors"
	"time"

	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
	"github.com/pico/pico/metrics"
)

type gauges struct {
	db        db.Reader
	loadGroup func(context.Context, string) (group.Snapshot, error)
}

// New returns the queries of a scrape.
func New(r db.Reader, loadGroup func(context.Context, string) (group.Snapshot, error)) metrics.Catalog {
	return gauges{r, loadGroup}
}

func (g gauges) Backlog(ctx context.Context, log int64, now time.Time) (b metrics.Backlog, _ error) {
	count := func(rows string) string {
		return `(SELECT count(*) FROM (SELECT 1 FROM ` + rows + ` LIMIT $3) AS found)`
	}
	due := ` AND due IS NOT NULL AND due <= $2 AND ` + tables.OwnerOf("streams.number") + ` = $1`
	err := g.db.Read(ctx, func(s *db.Session) {
		s.Row(`SELECT `+count(`streams WHERE compacted = FALSE`+due)+`, `+count(`streams WHERE compacted = TRUE`+due)+
			`, `+count(`untidy_streams WHERE `+tables.OwnerOf("untidy_streams.number")+` = $1`)+
			`, `+count(`objects WHERE state = 'live' AND NOT settled AND `+tables.OwnsObject())+
			`, `+count(`objects WHERE state = 'live' AND spoiled_at IS NOT NULL AND `+tables.OwnsObject())+
			`, `+count(`objects WHERE state = 'dead' AND `+tables.OwnsObject()), log, now.UnixMilli(), metrics.MaxBacklogCount).
			Scan(&b.Retention, &b.Compaction, &b.Trims, &b.Merging, &b.Purging, &b.Collection)
	})
	return b, err
}

// EachPosition reads in pages, so that visit holds no connection.
func (g gauges) EachPosition(ctx context.Context, log int64, visit func(metrics.Position)) error {
	type key struct {
		group  string
		stream catalog.StreamID
	}
	if err := g.db.ApplyDeferred(ctx); err != nil {
		return err
	}
	// A partition whose first commit comes between the two passes must count once.
	visited := map[key]bool{}
	err := g.eachUncommitted(ctx, log, func(p metrics.Position) {
		visited[key{p.Group, p.Stream}] = true
		visit(p)
	})
	if err != nil {
		return err
	}
	return g.eachCommitted(ctx, log, func(p metrics.Position) {
		if !visited[key{p.Group, p.Stream}] {
			visit(p)
		}
	})
}

// eachUncommitted visits each partition that is assigned to a group but has no offset committed by that group.
func (g gauges) eachUncommitted(ctx context.Context, log int64, visit func(metrics.Position)) error {
	ids, err := db.List(ctx, g.db, db.ScanValue[string], `SELECT id FROM consumer_groups WHERE state <> $1`, string(classic.Empty))
	if err != nil {
		return err
	}
	for _, id := range ids {
		snapshot, err := g.loadGroup(ctx, id)
		if err != nil && !errors.Is(err, group.ErrNoGroup) {
			return err
		}
		for name, indexes := range snapshot.Assigned() {
			var positions []metrics.Position
			err := g.db.Read(ctx, func(s *db.Session) {
				positions = nil
				s.QueryAll(db.AppendTo(&positions, scanPosition), db.ForList(s, indexes, `
					SELECT CAST($2 AS TEXT), streams.number, -1, start_offset, end_offset FROM topics JOIN streams ON streams.topic = topics.number
					WHERE topics.name = $3 AND `+tables.OwnerOf("streams.number")+` = $1
						AND NOT EXISTS (SELECT 1 FROM group_offsets WHERE group_id = $2 AND stream = streams.number) AND partition_index IN (...)`,
					log, id, name))
			})
			if err != nil {
				return err
			}
			for _, p := range positions {
				visit(p)
			}
		}
	}
	return nil
}

func scanPosition(row db.Row, p *metrics.Position) error {
	return row.Scan(&p.Group, (*int64)(&p.Stream), &p.Offset, &p.Start, &p.End)
}

func (g gauges) eachCommitted(ctx context.Context, log int64, visit func(metrics.Position)) error {
	const pageLength = 5000
	for after := (metrics.Position{}); ; {
		page, err := db.List(ctx, g.db, scanPosition, `
			SELECT group_id, stream, committed_offset, start_offset, end_offset FROM group_offsets JOIN streams ON streams.number = stream
			WHERE (group_id, stream) > ($2, $3) AND `+tables.OwnerOf("stream")+` = $1 ORDER BY group_id, stream LIMIT $4`,
			log, after.Group, int64(after.Stream), pageLength)
		for _, after = range page {
			visit(after)
		}
		if len(page) < pageLength {
			return err
		}
	}
}
