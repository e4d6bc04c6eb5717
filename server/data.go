package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/meta/sqldb"
)

// Where the data goes if nothing says otherwise.
const (
	DefaultMetaURL    = "sqlite:./data/meta.db"
	DefaultStorageURL = "file://./objects"
)

var (
	memoryStoreURL = regexp.MustCompile(`(?i)^(-?\d+@)?mem:`)
	bucketURL      = regexp.MustCompile(`(?i)^(-?\d+@)?s3:`)
	memoryMetaURL  = regexp.MustCompile(`(?i)^sqlite:(//)?:memory:$`)
)

// Data says where a node keeps its metadata, records and log. Either all three are in memory, or none is.
type Data struct {
	metaURL, storageURL string
	logURL              string // empty if the log is in the storage
}

// ChooseData fills in the URLs that are empty. It checks all the URLs before any is opened, because opening creates
// files. It rejects a mix of memory and durable storage, where a restart would lose data that seemed safe.
func ChooseData(metaURL, storageURL, logURL string) (Data, error) {
	d := Data{strings.TrimSpace(metaURL), strings.TrimSpace(storageURL), strings.TrimSpace(logURL)}
	defaultMeta, defaultStorage := DefaultMetaURL, DefaultStorageURL
	if memoryMetaURL.MatchString(d.metaURL) || d.InMemory() {
		defaultMeta, defaultStorage = "sqlite::memory:", "mem://"
	}
	d.metaURL, d.storageURL = cmp.Or(d.metaURL, defaultMeta), cmp.Or(d.storageURL, defaultStorage)
	if err := d.checkURLs(); err != nil {
		return Data{}, err
	}

	metaInMemory, logInMemory := memoryMetaURL.MatchString(d.metaURL), memoryStoreURL.MatchString(d.logURL)
	switch {
	case metaInMemory && !d.InMemory():
		return Data{}, errors.New("--meta-url is in memory and --storage is not, so a restart would lose track of every record; " +
			"use --meta-url sqlite:PATH, or leave --storage out")
	case !metaInMemory && d.InMemory():
		return Data{}, errors.New("--storage is in memory and --meta-url is not, so a restart would leave topics without their records; " +
			"use a --storage that lasts, or leave --meta-url out")
	case logInMemory && !d.InMemory():
		return Data{}, errors.New("--wal is in memory and --storage is not, so a crash would lose acknowledged records; " +
			"use a --wal that lasts, or leave it out")
	case d.logURL != "" && !logInMemory && d.InMemory():
		return Data{}, errors.New("--storage is in memory and --wal is not, so a restart would lose the records all the same; " +
			"use a --storage and a --meta-url that last, or leave --wal out")
	}
	return d, nil
}

func (d Data) checkURLs() error {
	storageErr := flagError("--storage", objstore.CheckURL(d.storageURL))
	if sqldb.IsPostgres(d.storageURL) {
		storageErr = errors.New("--storage: Postgres can hold the log, with --wal, but not the records; use s3://BUCKET/PREFIX or file://DIRECTORY")
	}
	var logErr error
	if sqldb.IsPostgres(d.logURL) {
		logErr = sqldb.CheckURL(d.logURL)
	} else if d.logURL != "" {
		logErr = objstore.CheckURL(d.logURL)
	}
	return cmp.Or(flagError("--meta-url", sqldb.CheckURL(d.metaURL)), storageErr, flagError("--wal", logErr))
}

// flagError names the flag that led to err. It returns nil if err is nil.
func flagError(flag string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", flag, err)
}

// InMemory reports whether the data ends with the process.
func (d Data) InMemory() bool { return memoryStoreURL.MatchString(d.storageURL) }

// InBucket reports whether the records are in S3.
func (d Data) InBucket() bool { return bucketURL.MatchString(d.storageURL) }

// stores are a node's own stores, and the stores of other nodes' logs that it has had to open.
type stores struct {
	data storage.Store
	log  storage.Store // nil if the log is with the data

	// fullURLs maps a log's stored location, which has no password, to the URL that does.
	fullURLs map[string]string

	mutex sync.Mutex
	// tables has the open stores that are in Postgres, by the URL that was asked for.
	tables map[string]*sqldb.Store
}

func (s *stores) open(ctx context.Context, data Data) (err error) {
	s.data, err = objstore.Open(ctx, data.storageURL)
	if err != nil || data.logURL == "" {
		return flagError("--storage", err)
	}
	s.log, err = s.openLog(ctx, data.logURL)
	return flagError("--wal", err)
}

// logWarnings logs each bucket setting that may cost the operator money or data, once even if both stores have it.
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

// logCostOfLog is for a node on SQLite, whose log is in the bucket unless --wal says otherwise. The price is S3 Standard's.
func (s *stores) logCostOfLog(logger *slog.Logger) {
	const dollarsPerPut, month = 0.005 / 1000, 730 * time.Hour
	info := s.data.Info()
	if s.log != nil || !strings.HasPrefix(info.URL, "s3://") {
		return
	}
	cost := "there is no limit on how many it sends"
	if info.BatchInterval > 0 {
		cost = fmt.Sprintf("even a steady trickle costs about $%.0f a month on S3", dollarsPerPut*float64(month)/float64(info.BatchInterval))
	}
	logger.Warn("The write-ahead log is in the bucket, so each acknowledgement waits for a PUT, and " + cost + ". " +
		"For acknowledgements in milliseconds at a few dollars a month, add --wal file://./wal, and accept that losing this machine " +
		"loses the last 5 s; or move the metadata to Postgres with pico restore")
}

// logFlagAdvice points out a --wal that does not do what its operator probably means.
func (s *stores) logFlagAdvice(logger *slog.Logger, database string) {
	if s.log == nil {
		return
	}
	switch data, log := s.data.Info(), s.log.Info(); {
	case log.URL == data.URL && log.BatchInterval != data.BatchInterval:
		logger.Warn("--wal is the same place as --storage, so only the batchInterval of --storage applies", "batchInterval", data.BatchInterval)
	case log.URL == database && data.Files == nil:
		logger.Info("--wal is the same database as --meta-url; without --wal the log has two lanes, which is faster and spares Postgres")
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

// checkReach fails at start-up, not at a takeover, if this node cannot open the store of another node's log.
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

// unshareable says why no other node could use these stores, or returns "".
func (s *stores) unshareable() string {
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
		_ = table.Close() // every write that it acknowledged is already committed
	}
}
