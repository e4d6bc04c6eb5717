package oracle

import (
	_ "embed" // for the list
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pico/pico/internal/checktest"
)

//go:embed differences.txt
var differencesFile string

type difference struct {
	paths  []*regexp.Regexp
	reason string
	place  int
}

var differences = sync.OnceValue(func() map[string]difference {
	all := map[string]difference{}
	for place, paragraph := range strings.Split(strings.TrimSpace(differencesFile), "\n\n")[1:] {
		heading, reason, _ := strings.Cut(paragraph, "\n")
		words, d := strings.Fields(heading), difference{reason: reason, place: place}
		for _, path := range words[1:] {
			d.paths = append(d.paths, regexp.MustCompile("^"+strings.ReplaceAll(regexp.QuoteMeta(path), `\*`, ".*")+"$"))
		}
		all[words[0]] = d
	}
	return all
})

// excused reports whether a field may differ in every scenario.
func excused(path string) bool {
	for _, d := range differences() {
		if slices.ContainsFunc(d.paths, func(p *regexp.Regexp) bool { return p.MatchString(path) }) {
			return true
		}
	}
	return false
}

func TestEachDifferenceIsShown(t *testing.T) {
	files, err := filepath.Glob("*_test.go")
	checktest.NoError(t, err)
	var sources []byte
	for _, file := range files {
		source, err := os.ReadFile(file)
		checktest.NoError(t, err)
		sources = append(sources, source...)
	}
	for name, d := range differences() {
		if len(d.paths) == 0 && !strings.Contains(string(sources), `.differs("`+name+`"`) {
			t.Errorf("no scenario shows the difference %q", name)
		}
	}
}

func TestTheDocsListTheDifferences(t *testing.T) {
	const path = "../../docs/reference/kafka.md"
	items := make([]string, len(differences()))
	for _, d := range differences() {
		items[d.place] = "- " + strings.ReplaceAll(d.reason, "\n", "\n  ") + "\n"
	}
	page, err := os.ReadFile(path)
	checktest.NoError(t, err)
	list := regexp.MustCompile(`(?s)(<!-- differences -->\n).*(<!-- end -->)`).FindSubmatchIndex(page)
	if list == nil {
		t.Fatalf("%s has no place for the list", path)
	}
	want := slices.Concat(page[:list[3]], []byte(strings.Join(items, "")), page[list[4]:])
	if *update {
		checktest.NoError(t, os.WriteFile(path, want, 0o644))
	} else if !slices.Equal(page, want) {
		t.Errorf("%s does not have the list of differences.txt; run this test with -update", path)
	}
}
