package server

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/meta/sqldb"
)

// stores is a node's, and those of other logs that it has had to reach.
type stores struct {
	data storage.Store
	log  storage.Store // nil if the log is with the data

	// fullURLs has the password that a log's location lacks, by that.
	fullURLs map[string]string

	mutex sync.Mutex
	// tables has those in Postgres, by the URL that was asked for.
	tables map[string]*sqldb.Store
}

func (s *stores) open(ctx context.Context, data Data) (err error) {
	if s.data, err = objstore.Open(ctx, data.storageURL); err != nil {
		return fmt.Errorf("--storage: %w", err)
	}
	if data.logURL != "" {
		if s.log, err = s.openLog(ctx, data.logURL); err != nil {
			return fmt.Errorf("--wal: %w", err)
		}
	}
	return nil
}

// logWarnings says, once each, what the buckets' settings may cost the operator.
func (s *stores) logWarnings(logger *slog.Logger) {
	var warnings []string
	for _, store := range []storage.Store{s.data, s.log} {
		if bucket, ok := store.(interface{ Warnings() []string }); ok {
			warnings = append(warnings, bucket.Warnings()...)
		}
	}
	slices.Sort(warnings)
	for _, warning := range slices.Compact(warnings) {
		logger.Warn(warning)
	}
}

func (s *stores) openLog(ctx context.Context, url string) (storage.Store, error) {
	if !sqldb.IsPostgres(url) {
		return objstore.Open(ctx, url)
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.tables[url] == nil {
		table, err := sqldb.OpenStore(ctx, cmp.Or(s.fullURLs[url], url))
		if err != nil {
			return nil, err
		}
		if s.tables == nil {
			s.tables = map[string]*sqldb.Store{}
		}
		s.tables[url] = table
	}
	return s.tables[url], nil
}

// checkReach refuses a node that could not take over another's log, when that came to be needed.
func (s *stores) checkReach(ctx context.Context, db catalog.Catalog, config Config) error {
	logs, err := db.Logs(ctx)
	for _, l := range logs {
		own := l.Location == "" || s.log != nil && l.Location == s.log.Info().URL
		if own || l.Node == config.NodeID || l.Number == config.AbandonLog || l.OwnedShards == 0 || l.Form != catalog.LogObjects {
			continue
		}
		if _, err := s.openLog(ctx, l.Location); err != nil {
			return fmt.Errorf("node %d has log %d in a store that this one cannot open: %w; use the same --wal", l.Node, l.Number, err)
		}
	}
	return err
}

// sole is why no other node could use these, or empty.
func (s *stores) sole() string {
	switch {
	case s.data.Info().Files != nil:
		return "its --storage is a directory, which one process locks"
	case s.log != nil && s.log.Info().Files != nil:
		return "its --wal is a directory, where no other node could recover it"
	}
	return ""
}

func (s *stores) close() {
	for _, table := range s.tables {
		_ = table.Close() // all that it acknowledged is committed
	}
}
