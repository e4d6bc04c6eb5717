package sqldb

import (
	"context"
	"errors"
	"time"

	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/metrics"
)

// Measure counts the database's calls from now on, and returns what a scrape asks of it. It is for
// Pico's own server.
func (db *DB) Measure(calls metrics.Calls) metrics.Catalog {
	db.calls.Store(&calls)
	return gauges{db}
}

// counted runs a call. Its work may refuse for reasons of its own, which are no failure of the database's.
func (db *DB) counted(kind string, work func(*session) error, call func(work func(*session) error) error) error {
	calls := db.calls.Load()
	if calls == nil {
		return call(work)
	}
	began, refused := time.Now(), false
	err := call(func(s *session) error {
		s.failed = false
		err := work(s)
		refused = err != nil && !s.failed
		return err
	})
	calls.ObserveResult(began, err != nil && !refused && !errors.Is(err, context.Canceled), kind)
	return err
}

type gauges struct{ db *DB }

func (g gauges) Backlog(ctx context.Context, log int64, now time.Time) (b metrics.Backlog, _ error) {
	count := func(rows string) string {
		return `(SELECT count(*) FROM (SELECT 1 FROM ` + rows + ` LIMIT $3) AS found)`
	}
	due := ` AND due IS NOT NULL AND due <= $2 AND ` + ownerOf("streams.number") + ` = $1`
	err := g.db.read(ctx, func(s *session) error {
		return s.row(`SELECT `+count(`streams WHERE compacted = FALSE`+due)+`, `+count(`streams WHERE compacted = TRUE`+due)+
			`, `+count(`untidy_streams WHERE `+ownerOf("untidy_streams.number")+` = $1`)+
			`, `+count(`objects WHERE state = 'live' AND NOT settled AND `+keptBy())+
			`, `+count(`objects WHERE state = 'live' AND spoiled_at IS NOT NULL AND `+keptBy())+
			`, `+count(`objects WHERE state = 'dead' AND `+keptBy()), log, now.UnixMilli(), metrics.MaxBacklogCount).
			Scan(&b.Retention, &b.Compaction, &b.Trims, &b.Merging, &b.Purging, &b.Collection)
	})
	return b, err
}

// EachPosition reads in pages, so that visit holds no connection.
func (g gauges) EachPosition(ctx context.Context, log int64, visit func(metrics.Position)) error {
	type key struct {
		group  string
		stream core.StreamID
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

// eachUncommitted visits the partitions that are assigned to a group which has no commit in them.
func (g gauges) eachUncommitted(ctx context.Context, log int64, visit func(metrics.Position)) error {
	ids, err := list(ctx, g.db, scanValue[string], `SELECT id FROM consumer_groups WHERE state <> $1`, string(classic.Empty))
	if err != nil {
		return err
	}
	for _, id := range ids {
		snapshot, err := g.db.Groups().Load(ctx, id)
		if err != nil && !errors.Is(err, group.ErrNoGroup) {
			return err
		}
		for name, indexes := range snapshot.Assigned() {
			var positions []metrics.Position
			err := g.db.read(ctx, func(s *session) error {
				positions = nil
				return s.eachOfAll(appendTo(&positions, scanPosition), overList(s, mapped(indexes, func(index int32) int { return int(index) }), `
					SELECT CAST($2 AS TEXT), streams.number, -1, start_offset, end_offset FROM topics JOIN streams ON streams.topic = topics.number
					WHERE topics.name = $3 AND `+ownerOf("streams.number")+` = $1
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

func scanPosition(row scanner, p *metrics.Position) error {
	return row.Scan(&p.Group, (*int64)(&p.Stream), &p.Offset, &p.Start, &p.End)
}

func (g gauges) eachCommitted(ctx context.Context, log int64, visit func(metrics.Position)) error {
	const pageLength = 5000
	for after := (metrics.Position{}); ; {
		page, err := list(ctx, g.db, scanPosition, `
			SELECT group_id, stream, committed_offset, start_offset, end_offset FROM group_offsets JOIN streams ON streams.number = stream
			WHERE (group_id, stream) > ($2, $3) AND `+ownerOf("stream")+` = $1 ORDER BY group_id, stream LIMIT $4`, log, after.Group, int64(after.Stream), pageLength)
		for _, after = range page {
			visit(after)
		}
		if len(page) < pageLength {
			return err
		}
	}
}
