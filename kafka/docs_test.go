package kafka

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/dustin/go-humanize"

	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/kafka/internal/wire"
)

func TestTheDocsListTheRouteTable(t *testing.T) {
	page, err := os.ReadFile("../docs/reference/kafka.md")
	if err != nil {
		t.Fatal(err)
	}
	got := regexp.MustCompile(`(?m)^\| \d+ \| \w+ \| \d+-\d+ \|[^|]+\|`).FindAllString(string(page), -1)

	var want []string
	for _, r := range slices.SortedFunc(slices.Values(routes()), func(a, b wire.Route) int { return int(a.Key - b.Key) }) {
		if r.Unlisted {
			continue
		}
		size := humanize.IBytesN(uint64(r.MaxBytes), 1)
		want = append(want, fmt.Sprintf("| %d | %s | %d-%d | %s |", r.Key, r.Key.Name(), r.MinVersion, r.MaxVersion, size))
	}
	wantEqual(t, "the table of APIs", got, want)
}

func TestTheDocsNameEveryTopicConfig(t *testing.T) {
	page, err := os.ReadFile("../docs/reference/kafka.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "## Configs")
	for name := range config.Topics {
		if !strings.Contains(section, "`"+name+"`") {
			t.Errorf("the docs do not say whether %s acts", name)
		}
	}
}
