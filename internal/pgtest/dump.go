package pgtest

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// ofTheServer matches what a dump says of the server and the schema that it came from.
var ofTheServer = regexp.MustCompile(`(?m)^(--|\\|SET |SELECT pg_catalog\.set_config|CREATE SCHEMA ).*\n`)

// Dump returns statements that make the tables of a [URL], with their rows, in any other.
func Dump(t testing.TB, url string) string {
	t.Helper()
	database, schema, _ := strings.Cut(url, "&search_path=")
	dump, err := exec.Command(filepath.Join(programs(), "pg_dump"), "--column-inserts", "--rows-per-insert=500", "--no-owner", "--schema", schema, database).Output()
	if err != nil {
		t.Fatal("pg_dump:", err)
	}
	return strings.ReplaceAll(ofTheServer.ReplaceAllString(string(dump), ""), schema+".", "")
}
