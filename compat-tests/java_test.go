package compat

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func TestJavaProducerCreatesItsTopic(t *testing.T) {
	t.Parallel()
	harness.OnEachStore(t, func(t *testing.T, store harness.Store) {
		node := harness.StartNode(t, store)
		want := awkwardRecords(0)
		checktest.Equal(t, "acknowledged", javaProduce(t, node, "new", "none", want), want)
		checktest.Equal(t, "read", franzConsume(t, node, "new"), want)
	})
}

func java(t testing.TB, node *harness.Node, args ...string) *exec.Cmd {
	t.Helper()
	return harness.Java(t, "testdata/Client.java", append([]string{node.Kafka}, args...)...)
}

// javaProduce writes records, and returns them at their acknowledged offsets.
func javaProduce(t testing.TB, node *harness.Node, topic, codec string, records []record) []record {
	t.Helper()
	var input bytes.Buffer
	for _, r := range records {
		checktest.NoError(t, json.NewEncoder(&input).Encode(r))
	}
	cmd := java(t, node, "produce", topic, codec)
	cmd.Stdin = &input
	return fromJava(t, harness.Run(t, cmd))
}

func javaConsume(t testing.TB, node *harness.Node, topic string) []record {
	t.Helper()
	return fromJava(t, harness.Run(t, java(t, node, "consume", topic)))
}

func fromJava(t testing.TB, output string) []record {
	t.Helper()
	var records []record
	for line := range strings.Lines(output) {
		var r record
		checktest.NoError(t, json.Unmarshal([]byte(line), &r))
		records = append(records, r)
	}
	return records
}
