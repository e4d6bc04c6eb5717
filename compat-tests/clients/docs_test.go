package clients

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/pico/pico/internal/checktest"
)

// TestDocsListTheClients holds the page's table to the versions and limits that are tested.
func TestDocsListTheClients(t *testing.T) {
	t.Parallel()
	page := string(readFile(t, "../../docs/reference/clients.md"))
	checktest.Equal(t, "rows of clients", len(regexp.MustCompile("(?m)^\\| `.*` \\| \\d").FindAllString(page, -1)), len(clients))
	onEachClient(t, func(t *testing.T, c client) {
		protocols := "classic"
		if c.hasKIP848 {
			protocols = "both"
		}
		row := fmt.Sprintf("| `%s` | %s | %s | %s | %s |\n",
			c.name, c.version(t), strings.Join(c.codecs()[1:], ", "), protocols, cmp.Or(inWords(c.lacksCalls), "none"))
		if !strings.Contains(page, row) {
			t.Errorf("docs/reference/clients.md lacks the row\n%s", row)
		}
	})
}

// inWords turns deleteOffset into "delete offset".
func inWords(calls []call) string {
	var names []string
	for _, c := range calls {
		names = append(names, strings.ToLower(regexp.MustCompile("[A-Z]").ReplaceAllString(string(c), " $0")))
	}
	return strings.Join(names, ", ")
}

// pinned reads the version that follows a prefix in a file.
func pinned(path, prefix string) func(testing.TB) string {
	return func(t testing.TB) string { return versionAfter(t, prefix, string(readFile(t, path))) }
}

func versionAfter(t testing.TB, prefix, text string) string {
	t.Helper()
	found := regexp.MustCompile(regexp.QuoteMeta(prefix) + `(\d+\.\d+\.\d+)`).FindStringSubmatch(text)
	if found == nil {
		t.Fatalf("no version follows %q", prefix)
	}
	return found[1]
}
