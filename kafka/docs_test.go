package kafka

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/dustin/go-humanize"
)

func TestTheDocsListTheRouteTable(t *testing.T) {
	page, err := os.ReadFile("../docs/kafka.md")
	if err != nil {
		t.Fatal(err)
	}
	got := regexp.MustCompile(`(?m)^\| \d+ \| \w+ \| \d+-\d+ \|[^|]+\|`).FindAllString(string(page), -1)

	var want []string
	for _, r := range slices.SortedFunc(slices.Values(routes()), func(a, b route) int { return int(a.key - b.key) }) {
		size := humanize.IBytesN(uint64(r.maxBytes), 1)
		want = append(want, fmt.Sprintf("| %d | %s | %d-%d | %s |", r.key, r.key.Name(), r.minVersion, r.maxVersion, size))
	}
	wantEqual(t, "the table of APIs", got, want)
}
