//go:build linux

package benchmark

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// trickleVariable makes the benchmark's binary carry out the trickleOrder that the variable holds.
const trickleVariable = "BENCHMARK_TRICKLE"

type trickleOrder struct {
	Address, Topic string
	Records        int
	Step           time.Duration
}

// A trickle is a paced producer in a process of its own. In the benchmark's process its latencies would include
// its waits for Go's scheduler, behind a firehose's client, the modelled S3 and the link to Postgres.
type trickle struct {
	*harness.Process
	on    target
	order trickleOrder
}

func (on target) startTrickle(perSecond int, length time.Duration) trickle {
	step := time.Second / time.Duration(perSecond)
	order := trickleOrder{Address: on.address, Topic: on.topic, Records: max(1, int(length/step)), Step: step}
	encoded, err := json.Marshal(order)
	checktest.NoError(on, err)
	self, err := os.Executable()
	checktest.NoError(on, err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), trickleVariable+"="+string(encoded))
	return trickle{harness.Start(on, cmd), on, order}
}

// finish waits for the last acknowledgement, reads the records back, and returns their latencies in milliseconds.
func (t trickle) finish() (latencies []float64) {
	code := t.WaitWithin(time.Duration(t.order.Records)*t.order.Step + harness.Timeout)
	if code != 0 {
		t.on.Fatalf("the paced producer's exit code is %d", code)
	}
	checktest.NoError(t.on, json.Unmarshal([]byte(t.Stdout()), &latencies))
	t.on.readBack(noise().tally(t.order.Records + 1))
	return latencies
}

func runTrickle(order string) (exitCode int) {
	err := printLatencies(order)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func printLatencies(encoded string) error {
	var order trickleOrder
	if err := json.Unmarshal([]byte(encoded), &order); err != nil {
		return err
	}
	client, err := newClient(order.Address, order.Topic, kgo.ProducerLinger(0))
	if err != nil {
		return err
	}
	defer client.Close()
	latencies, err := sendPaced(client, order.Records, order.Step)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(latencies)
}
