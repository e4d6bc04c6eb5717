package server

import (
	"strings"
	"testing"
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
