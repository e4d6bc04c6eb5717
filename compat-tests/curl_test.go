package compat

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func TestKcatAndCurlReadEachOther(t *testing.T) {
	t.Parallel()
	harness.OnEachStore(t, func(t *testing.T, store harness.Store) {
		const path, topic = "/orders/eu", "orders.eu"
		node := harness.StartNode(t, store)
		curl(t, node, path, "-X", "PUT")

		var want strings.Builder
		for i, codec := range codecs {
			offset := 2 * i
			answer := curl(t, node, path, "-i", "-H", "Pico-Key: curl", "-d", fmt.Sprint("order ", i))
			if next := fmt.Sprintf("Pico-Next-Seq: %d\r\n", offset+1); !strings.Contains(answer, next) {
				t.Fatalf("no %q in the answer:\n%s", next, answer)
			}
			kcat(t, node, "kcat:"+compressible(i)+"\n", "-P", "-t", topic, "-z", codec, "-K:")
			fmt.Fprintf(&want, "%d curl order %d\n%d kcat %s\n", offset, i, offset+1, compressible(i))
		}

		for _, when := range []string{"from the tail", "after a crash"} {
			checktest.Equal(t, "kcat "+when, kcat(t, node, "", "-C", "-t", topic, "-e", "-f", "%o %k %s\n"), want.String())
			var got strings.Builder
			for _, r := range curlConsume(t, node, "orders/eu") {
				fmt.Fprintf(&got, "%d %s %s\n", r.Offset, r.Key, r.Value)
			}
			checktest.Equal(t, "curl "+when, got.String(), want.String())
			node.Crash()
			node.Start()
		}
	})
}

func curl(t testing.TB, node *harness.Node, path string, args ...string) string {
	t.Helper()
	always := []string{"--disable", "--silent", "--show-error", "--fail-with-body", "--noproxy", "*", "http://" + node.HTTP + path}
	return harness.Run(t, exec.Command(harness.Program(t, "curl"), append(always, args...)...))
}

// curlConsume returns the whole of a topic of one partition, less its headers:
// a JSON object cannot keep their order or repeat a name.
func curlConsume(t testing.TB, node *harness.Node, name string) []record {
	t.Helper()
	textOr := func(text *string, binary []byte) []byte {
		if text == nil {
			return binary
		}
		return []byte(*text)
	}
	var records []record
	for next := int64(0); ; {
		var page []struct {
			Seq, Timestamp int64
			Key, Body      *string
			BinaryKey      []byte `json:"key_b64"`
			BinaryBody     []byte `json:"body_b64"`
		}
		checktest.NoError(t, json.Unmarshal([]byte(curl(t, node, fmt.Sprintf("/%s?seq=%d", name, next))), &page))
		if len(page) == 0 {
			return records
		}
		for _, r := range page {
			checktest.Equal(t, "seq", r.Seq, next)
			records = append(records, record{Offset: r.Seq, Timestamp: r.Timestamp, Key: textOr(r.Key, r.BinaryKey), Value: textOr(r.Body, r.BinaryBody)})
			next++
		}
	}
}
