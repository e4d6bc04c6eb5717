package clients

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// call is something that a client is asked to do.
type call string

// Each comment has the fields of the request, and then those of the answer.
const (
	produce call = "produce" // Topic, Codec, Records; the topic has one partition
	consume call = "consume" // Topic, Count: the first Records of partition 0

	listBrokers    call = "listBrokers"    // : Names, as host:port
	listTopics     call = "listTopics"     // : Names
	createTopic    call = "createTopic"    // Topic, Count, Config, Value
	describeTopic  call = "describeTopic"  // Topic: Leaders
	addPartitions  call = "addPartitions"  // Topic, the new Count
	describeConfig call = "describeConfig" // Topic, Config: Value
	alterConfig    call = "alterConfig"    // Topic, Config, Value
	deleteRecords  call = "deleteRecords"  // Topic, Offset, for partition 0
	deleteTopic    call = "deleteTopic"    // Topic

	listGroups    call = "listGroups"    // : Names
	describeGroup call = "describeGroup" // Group: State, Shares
	listOffsets   call = "listOffsets"   // Group, Topic: Offsets
	alterOffset   call = "alterOffset"   // Group, Topic, Offset, for partition 0
	deleteOffset  call = "deleteOffset"  // Group, Topic, for partition 0
	deleteGroup   call = "deleteGroup"   // Group
)

type request struct {
	Call    call     `json:"call"`
	Topic   string   `json:"topic"`
	Group   string   `json:"group"`
	Codec   string   `json:"codec"`
	Config  string   `json:"config"`
	Value   string   `json:"value"`
	Count   int      `json:"count"`
	Offset  int64    `json:"offset"`
	Records []record `json:"records"`
}

type answer struct {
	Records []record
	Names   []string
	Leaders []int32 // of each partition
	Value   string
	State   string
	Shares  [][]int32       // each member's partitions
	Offsets map[int32]int64 // by partition

	Error string // what the client reported, if the call failed
	Code  int16  // Kafka's code for that
}

// protocol is a value of group.protocol.
type protocol string

const (
	classic protocol = "classic"
	kip848  protocol = "consumer"
)

// driver works one client.
type driver interface {
	// connect returns a function that makes calls, one at a time.
	connect(t testing.TB, broker string) func(request) answer
	// join starts a consumer, which begins at the start where its group has no offset.
	join(t testing.TB, broker, topic, group string, p protocol) member
}

// member is a running consumer in a group.
type member struct {
	// read has a line for each record so far: its partition and its offset.
	read func() string
	// leave commits and leaves, as the client does when it is closed.
	leave func()
}

// program drives a client through a process, which has two uses:
//
//	BROKER calls                        answers each line of JSON with another
//	BROKER member TOPIC GROUP PROTOCOL  prints each record's partition and offset
//
// Either ends when its standard input does. In JSON, bytes are in base64.
type program func(t testing.TB, args ...string) *exec.Cmd

func (p program) connect(t testing.TB, broker string) func(request) answer {
	t.Helper()
	cmd := p(t, broker, "calls")
	input, err := cmd.StdinPipe()
	checktest.NoError(t, err)
	process := harness.Start(t, cmd)
	answeredBytes := 0
	return func(r request) (a answer) {
		t.Helper()
		checktest.NoError(t, json.NewEncoder(input).Encode(r))
		process.Await(func() error {
			line, _, whole := strings.Cut(process.Stdout()[answeredBytes:], "\n")
			if !whole {
				return fmt.Errorf("no answer to %s", r.Call)
			}
			answeredBytes += len(line) + 1
			checktest.NoError(t, json.Unmarshal([]byte(line), &a))
			return nil
		})
		return a
	}
}

func (p program) join(t testing.TB, broker, topic, group string, protocol protocol) member {
	t.Helper()
	cmd := p(t, broker, "member", topic, group, string(protocol))
	input, err := cmd.StdinPipe()
	checktest.NoError(t, err)
	process := harness.Start(t, cmd)
	return member{read: process.Stdout, leave: func() {
		t.Helper()
		checktest.NoError(t, input.Close())
		checktest.Equal(t, "the member's exit code", process.Wait(), 0)
	}}
}

// calls is what a client in this process can do.
type calls map[call]func(request) (answer, error)

// answer reports a failure as a program does, with the code that codeOf finds.
func (c calls) answer(r request, codeOf func(error) int16) answer {
	a, err := c[r.Call](r)
	if err != nil {
		return answer{Error: err.Error(), Code: codeOf(err)}
	}
	return a
}

// readLog is what a member in this process has read.
type readLog struct {
	mu    sync.Mutex
	lines strings.Builder
}

func (l *readLog) add(partition int32, offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fmt.Fprintln(&l.lines, partition, offset)
}

func (l *readLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines.String()
}
