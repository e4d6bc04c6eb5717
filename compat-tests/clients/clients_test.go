package clients

import (
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

// codecs is in the order of their numbers in a batch's attributes.
var codecs = []string{"none", "gzip", "snappy", "lz4", "zstd"}

// client is a client, and the limits that are its own.
type client struct {
	driver
	name    string
	version func(testing.TB) string

	hasKIP848   bool
	lacksCodecs []string
	lacksCalls  []call

	// refuses reports a record that the client cannot be given.
	refuses func(record) bool
	// stampsItself is set if it cannot be given a timestamp.
	stampsItself bool
	// shows returns a record as the client reads it, if that loses something.
	shows func(record) record
}

var clients = []client{
	{name: "java", driver: program(java), version: pinned("../harness/pom.xml", "<kafka.version>"), hasKIP848: true},
	{name: "java-2", driver: program(java2), version: pinned(java2Pom, "<kafka.version>")},
	{
		name: "confluent-kafka-python", driver: python("confluent_kafka"), version: pinned(requirements, "confluent-kafka=="),
		hasKIP848: true, lacksCalls: []call{deleteOffset},
	},
	{
		name: "kafka-python", driver: python("kafka_python"), version: pinned(requirements, "kafka-python=="),
		refuses: func(r record) bool { return r.hasNeitherKeyNorValue() || r.hasNullHeader() },
	},
	{
		name: "aiokafka", driver: python("aiokafka"), version: pinned(requirements, "aiokafka=="),
		lacksCalls: []call{alterOffset, deleteOffset, deleteGroup}, refuses: record.hasNeitherKeyNorValue,
	},
	{
		name: "kafkajs", driver: program(kafkaJS), version: pinned(nodePackage, `"kafkajs": "`),
		lacksCodecs: []string{"snappy", "lz4", "zstd"}, lacksCalls: []call{deleteOffset}, refuses: record.hasNullHeader,
	},
	{name: "sarama", driver: saramaDriver{}, version: pinned("../go.mod", "IBM/sarama v")},
	{
		name: "kafka-go", driver: kafkaGoDriver{}, version: pinned("../go.mod", "segmentio/kafka-go v"),
		lacksCalls: []call{deleteRecords}, shows: withEmptyAsNull,
	},
	{name: "franz-go", driver: franzDriver{}, version: pinned("../go.mod", "twmb/franz-go v"), hasKIP848: true},
	{
		name: "kcat", driver: kcatDriver{}, version: kcatVersion, stampsItself: true, shows: withHeadersAsKcatPrints,
		lacksCalls: []call{
			createTopic, addPartitions, describeConfig, alterConfig, deleteRecords, deleteTopic,
			listGroups, describeGroup, listOffsets, alterOffset, deleteOffset, deleteGroup,
		},
	},
}

func (c client) has(call call) bool { return !slices.Contains(c.lacksCalls, call) }

func (c client) codecs() []string {
	return slices.DeleteFunc(slices.Clone(codecs), func(codec string) bool { return slices.Contains(c.lacksCodecs, codec) })
}

func (c client) protocols() []protocol {
	if c.hasKIP848 {
		return []protocol{classic, kip848}
	}
	return []protocol{classic}
}

// onEachClient runs a subtest for every client at once. They mostly wait for the
// clients' own timers, so t.Parallel's one to a core would take minutes.
func onEachClient(t *testing.T, test func(*testing.T, client)) {
	var running sync.WaitGroup
	for _, c := range clients {
		running.Go(func() { t.Run(c.name, func(t *testing.T) { test(t, c) }) })
	}
	running.Wait()
}

// connection makes a client's calls for a test.
type connection struct {
	t   testing.TB
	ask func(request) answer
}

func connect(t testing.TB, d driver, broker string) connection {
	t.Helper()
	return connection{t: t, ask: d.connect(t, broker)}
}

// do makes a call that must succeed.
func (c connection) do(r request) answer {
	c.t.Helper()
	a := c.ask(r)
	if a.Error != "" {
		c.t.Fatalf("%s: %s", r.Call, a.Error)
	}
	return a
}

// refused makes a call that must fail.
func (c connection) refused(r request, want *kerr.Error) {
	c.t.Helper()
	if a := c.ask(r); a.Code != want.Code {
		c.t.Fatalf("%s: code %d (%s), want %s", r.Call, a.Code, a.Error, want.Message)
	}
}
