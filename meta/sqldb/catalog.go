package sqldb

import (
	"context"
	"fmt"

	"github.com/pico/pico/engine/catalog"
)

const keptMarkers = 256

// engineCatalog is [catalog.Catalog], whose comments are the contract of its methods.
type engineCatalog struct{ db *DB }

func (c engineCatalog) Cluster(ctx context.Context) (cluster catalog.Cluster, err error) {
	err = c.db.snapshot(ctx, func(s *session) error {
		err := s.row(`
			SELECT id, (SELECT last FROM counters WHERE name = 'log'), (SELECT last FROM counters WHERE name = 'stream')
			FROM cluster`).Scan(&cluster.ID, &cluster.LastLog, &cluster.LastStream)
		if err != nil {
			return err
		}
		cluster.Stamps, err = collect(s, func(row scanner, m *catalog.Stamp) error {
			return row.Scan(&m.Number, &m.Token)
		}, `SELECT number, token FROM markers ORDER BY number`)
		return err
	})
	return cluster, err
}

func (c engineCatalog) IssueStamp(ctx context.Context, token string, stored int64) (catalog.Stamp, error) {
	m := catalog.Stamp{Token: token}
	err := c.db.write(ctx, func(s *session) (err error) {
		if m.Number, err = nextNumbers(s, "marker", 1); err != nil {
			return err
		}
		if _, err = s.exec(`INSERT INTO markers (number, token) VALUES ($1, $2)`, m.Number, token); err != nil {
			return err
		}
		_, err = s.exec(`DELETE FROM markers WHERE number <= $1`, stored-keptMarkers)
		return err
	})
	return m, err
}

func (c engineCatalog) NameCluster(ctx context.Context, id string) error {
	return c.db.write(ctx, func(s *session) error {
		markers, err := nextNumbers(s, "marker", 0)
		if err != nil {
			return err
		}
		var has string
		if err := s.row(`UPDATE cluster SET id = CASE WHEN $2 THEN $1 ELSE id END RETURNING id`, id, markers == 1).Scan(&has); err != nil || has == id {
			return err
		}
		return fmt.Errorf("the database is of cluster %q; name that one, or use another database", has)
	})
}
