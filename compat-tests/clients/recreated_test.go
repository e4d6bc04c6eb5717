package clients

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func TestAProducerGoesOnInATopicThatIsMadeAgain(t *testing.T) {
	t.Parallel()
	inPython := func(client string) program {
		return func(t testing.TB, args ...string) *exec.Cmd {
			return harness.Python(t, readFile(t, requirements), "testdata/python/steady_producer.py", client, args[0])
		}
	}
	producers := map[string]program{
		"librdkafka": inPython("confluent"), "aiokafka": inPython("aiokafka"),
		"java": func(t testing.TB, args ...string) *exec.Cmd {
			return harness.Java(t, "testdata/java/SteadyProducer.java", args...)
		},
	}
	const noAutoCreate = "--no-auto-create-topics"
	for layout, start := range map[string]func(testing.TB) *harness.Node{
		"one node": func(t testing.TB) *harness.Node {
			return harness.StartNode(t, harness.Directory(t.TempDir()), noAutoCreate)
		},
		"a cluster": func(t testing.TB) *harness.Node { return harness.StartCluster(t, 2, noAutoCreate).Nodes[0] },
	} {
		t.Run(layout, func(t *testing.T) {
			node := start(t)
			for name, producer := range producers {
				t.Run(name, func(t *testing.T) { outlivesItsTopic(t, node, producer(t, node.Kafka)) })
			}
		})
	}
}

func outlivesItsTopic(t *testing.T, node *harness.Node, cmd *exec.Cmd) {
	input, err := cmd.StdinPipe()
	checktest.NoError(t, err)
	remove := func() {
		_, err := kadm.NewClient(newFranz(t, node.Kafka)).DeleteTopic(harness.Context(t), "orders")
		checktest.NoError(t, err)
	}
	newTopic(t, node, "orders", 1)
	defer remove()
	producer := harness.Start(t, cmd)
	await := func(text string) {
		producer.Await(func() error {
			if !strings.Contains(producer.Stdout(), text+"\n") {
				return fmt.Errorf("the producer has not said %q", text)
			}
			return nil
		})
	}
	send := func(line string, meanwhile func()) {
		fmt.Fprintln(input, line)
		await("sent " + line)
		meanwhile()
		await("stored " + line)
		var stored []string
		for _, r := range referenceClient(t, node).do(request{Call: consume, Topic: "orders", Count: len(strings.Fields(line))}).Records {
			stored = append(stored, string(r.Value))
		}
		checktest.Equal(t, "the records", strings.Join(stored, " "), line)
	}
	send("a b c", func() {})

	remove()
	newTopic(t, node, "orders", 1)
	send("d e f g h i j", func() {})

	remove()
	send("k l m n o p q", func() {
		time.Sleep(500 * time.Millisecond) // so that some batches are likely to be refused first
		newTopic(t, node, "orders", 1)
	})
}
