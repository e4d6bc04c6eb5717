package cluster

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
)

// What a node may keep from its work: the caches of busyFlags with the runtime's and the codecs' own
// memory, and its connections to Postgres.
const (
	keptHeapBytes = 16 << 20
	keptFiles     = 11 + 8
)

var heapInUse = regexp.MustCompile(`# HeapAlloc = (\d+)`)

// holdings leaves out the connections that an HTTP client keeps for its next request, and the goroutines of idle connections.
type holdings struct {
	goroutines, files, heapBytes int
	stacks                       string
}

func holdingsOf(t *testing.T, nodes []*harness.Node) (all []holdings) {
	for _, n := range nodes {
		h := holdings{stacks: call(t, http.StatusOK, n.Admin, "GET /debug/pprof/goroutine?debug=2", "").body, files: n.Usage().OpenFiles}
		for stack := range strings.SplitSeq(h.stacks, "\n\n") {
			switch {
			case strings.Contains(stack, "persistConn).readLoop") && strings.Contains(stack, "Peek"), strings.Contains(stack, "http.(*conn).serve") && strings.Contains(stack, "Peek"):
				h.files--
			// After a slow write, pgx leaves one reader on a connection until that connection's next query.
			case !strings.Contains(stack, "persistConn).writeLoop") && !strings.Contains(stack, "BGReader).bgRead"):
				h.goroutines++
			}
		}
		h.heapBytes, _ = strconv.Atoi(heapInUse.FindStringSubmatch(call(t, http.StatusOK, n.Admin, "GET /debug/pprof/heap?debug=1&gc", "").body)[1])
		all = append(all, h)
	}
	return all
}

// awaitNoLeftovers compares nodes whose clients have gone with themselves before any came.
func awaitNoLeftovers(t *testing.T, nodes []*harness.Node, before []holdings) {
	t.Helper()
	harness.Eventually(t, func() error {
		for i, now := range holdingsOf(t, nodes) {
			if was := before[i]; now.goroutines > was.goroutines || now.files > was.files+keptFiles || now.heapBytes > was.heapBytes+keptHeapBytes {
				return fmt.Errorf("node %d had %d goroutines, %d files and %d bytes, and has %d, %d and %d:\n%s",
					i+1, was.goroutines, was.files, was.heapBytes, now.goroutines, now.files, now.heapBytes, now.stacks)
			}
		}
		return nil
	})
}
