package db

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pico/pico/internal/checktest"
)

// A migration's version is its position. If a file were later put into a gap, a database would skip that file.
func TestEachMigrationIsNamedAfterItsVersion(t *testing.T) {
	for i, file := range checktest.Must(migrationFiles.ReadDir("migrations")) {
		if want := fmt.Sprintf("%04d_", i+1); !strings.HasPrefix(file.Name(), want) {
			t.Errorf("%s must begin with %s", file.Name(), want)
		}
	}
}
