package server

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/internal/logtest"
)

func TestChooseData(t *testing.T) {
	for given, want := range map[Data]Data{
		{}:                              {"sqlite:./data/meta.db", "file://./objects", ""},
		{metaURL: "sqlite::memory:"}:    {"sqlite::memory:", "mem://", ""},
		{metaURL: " SQLite::memory:\r"}: {"SQLite::memory:", "mem://", ""},
		{storageURL: "-2@MEM://"}:       {"sqlite::memory:", "-2@MEM://", ""},
		{storageURL: "memories"}:        {"sqlite:./data/meta.db", "memories", ""},
		{"", "mem://", "mem://"}:        {"sqlite::memory:", "mem://", "mem://"},
		{"", "s3://b", "file://./log"}:  {"sqlite:./data/meta.db", "s3://b", "file://./log"},
	} {
		if got, err := ChooseData(given.metaURL, given.storageURL, given.logURL); got != want || err != nil {
			t.Errorf("%q gave %q, %v; want %q", given, got, err, want)
		}
	}
	for given, want := range map[Data]string{
		{"sqlite::memory:", "s3://b", ""}: "--meta-url is in memory and --storage is not",
		{"sqlite:a.db", "1@mem://", ""}:   "--storage is in memory and --meta-url is not",
		{logURL: "mem://"}:                "--wal is in memory and --storage is not",
		{"sqlite::memory:", "", "./log"}:  "--storage is in memory and --wal is not",
	} {
		if _, err := ChooseData(given.metaURL, given.storageURL, given.logURL); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", given, err, want)
		}
	}
}

// A place is a store of which only the description is used.
type place struct {
	storage.Store
	info storage.StoreInfo
}

func (p place) Info() storage.StoreInfo { return p.info }

func TestANodeSaysAtStartWhatItsLogCostsAndWhichSettingsDoNothing(t *testing.T) {
	const database = "postgres://db/pico"
	at := func(url string, intervalMs int) storage.Store {
		return place{info: storage.StoreInfo{URL: url, BatchInterval: time.Duration(intervalMs) * time.Millisecond}}
	}
	for _, c := range []struct {
		data, log storage.Store
		want      string
	}{
		{at("s3://b", 100), nil, "$131 a month"},
		{at("s3://b", 500), nil, "$26 a month"},
		{at("s3://b", 0), nil, "no limit"},
		{at("s3://b", 100), at("s3://b", 500), "only the batchInterval of --storage applies"},
		{at("s3://b", 100), at(database, 0), "without --wal the log has two lanes"},
		{at("s3://b", 100), at("s3://b", 100), ""},
		{at("s3://b", 100), at("file:///wal", 0), ""},
		{at("file:///objects", 0), nil, ""},
	} {
		var said logtest.Buffer
		s, logger := &stores{data: c.data, log: c.log}, slog.New(slog.NewTextHandler(&said, nil))
		s.logCostOfLog(logger)
		s.logFlagAdvice(logger, database)
		if !strings.Contains(said.String(), c.want) || c.want == "" && said.Len() > 0 {
			t.Errorf("with %v and %v it says %q, want %q", c.data, c.log, said.String(), c.want)
		}
	}
}
