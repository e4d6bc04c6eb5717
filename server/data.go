package server

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/meta/sqldb"
)

// Where the data goes if nothing says otherwise.
const (
	DefaultMetaURL    = "sqlite:./data/meta.db"
	DefaultStorageURL = "file://./objects"
)

var (
	memoryStoreURL = regexp.MustCompile(`(?i)^(-?\d+@)?mem:`)
	memoryMetaURL  = regexp.MustCompile(`(?i)^sqlite:(//)?:memory:$`)
)

// Data is where a node keeps things: all in memory, or none.
type Data struct {
	metaURL, storageURL string
	logURL              string // empty if the log is in the storage
}

// ChooseData fills in the URLs that are empty, and checks them all, since opening
// one makes files. It refuses to keep one part in memory and another for good: a
// restart would lose what seemed safe.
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
	if err := sqldb.CheckURL(d.metaURL); err != nil {
		return fmt.Errorf("--meta-url: %w", err)
	}
	if sqldb.IsPostgres(d.storageURL) {
		return errors.New("--storage: Postgres can hold the log, with --wal, but not the records; use s3://BUCKET/PREFIX or file://DIRECTORY")
	}
	if err := objstore.CheckURL(d.storageURL); err != nil {
		return fmt.Errorf("--storage: %w", err)
	}
	checkLogURL := objstore.CheckURL
	if sqldb.IsPostgres(d.logURL) {
		checkLogURL = sqldb.CheckURL
	}
	if d.logURL != "" {
		if err := checkLogURL(d.logURL); err != nil {
			return fmt.Errorf("--wal: %w", err)
		}
	}
	return nil
}

// InMemory reports whether the data ends with the process.
func (d Data) InMemory() bool { return memoryStoreURL.MatchString(d.storageURL) }
