package clients

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// The main class behind each of Kafka's scripts.
const (
	topicsTool         = "TopicCommand"
	configsTool        = "ConfigCommand"
	aclsTool           = "AclCommand"
	consumerGroupsTool = "consumer.group.ConsumerGroupCommand"
	getOffsetsTool     = "GetOffsetShell"
	deleteRecordsTool  = "DeleteRecordsCommand"
	logDirsTool        = "LogDirsCommand"
	apiVersionsTool    = "BrokerApiVersionsCommand"
	reassignTool       = "reassign.ReassignPartitionsCommand"
	quorumTool         = "MetadataQuorumCommand"
	featuresTool       = "FeatureCommand"
	consoleProducer    = "ConsoleProducer"
	consoleConsumer    = "consumer.ConsoleConsumer"
)

func TestToolsForTopics(t *testing.T) {
	t.Parallel()
	k := newTools(t)
	k.prints(topicsTool, "--create --topic orders --partitions 1 --replication-factor 3 --config min.insync.replicas=2",
		"Created topic orders.")
	k.prints(topicsTool, "--alter --topic orders --partitions 2")
	k.prints(topicsTool, "--list", "__consumer_offsets", "orders")
	k.prints(topicsTool, "--describe --topic orders",
		"Topic: orders TopicId: … PartitionCount: 2 ReplicationFactor: 3 Configs: min.insync.replicas=2",
		"Topic: orders Partition: 0 Leader: 1 Replicas: 1,1,1 Isr: 1,1,1 Elr: LastKnownElr:",
		"Topic: orders Partition: 1 Leader: 1 Replicas: 1,1,1 Isr: 1,1,1 Elr: LastKnownElr:")
	k.prints(topicsTool, "--describe --under-min-isr-partitions --at-min-isr-partitions --under-replicated-partitions --unavailable-partitions")
	k.prints(topicsTool, "--delete --topic orders")
	checktest.Equal(t, "topics left", userTopics(referenceClient(t, k.node)), nil)
}

func TestToolsForConfigs(t *testing.T) {
	t.Parallel()
	k := newTools(t)
	referenceClient(t, k.node).do(request{Call: createTopic, Topic: "orders", Count: 1, Config: "segment.ms", Value: "60000"})
	k.prints(configsTool, "--alter --topic orders --add-config cleanup.policy=[compact,delete] --delete-config segment.ms",
		"Completed updating config for topic orders.")
	k.prints(configsTool, "--describe --topic orders",
		"Dynamic configs for topic orders are:",
		"cleanup.policy=compact,delete sensitive=false synonyms={DYNAMIC_TOPIC_CONFIG:cleanup.policy=compact,delete, DEFAULT_CONFIG:log.cleanup.policy=delete}")

	k.prints(configsTool, "--alter --broker-defaults --add-config log.retention.ms=5000", "Completed updating default config for brokers in the cluster.")
	inherited := referenceClient(t, k.node).do(request{Call: describeConfig, Topic: "orders", Config: "retention.ms"})
	checktest.Equal(t, "the topic's retention", inherited.Value, "5000")
	if all := k.run(configsTool, "--describe --broker 1 --all"); !strings.Contains(all, " log.retention.ms=5000 ") {
		t.Errorf("the broker's configs lack the new default:\n%s", all)
	}

	k.prints(configsTool, "--describe --broker-logger 1", "Dynamic configs for broker-logger 1 are:", "root=INFO …")

	k.prints(configsTool, "--alter --group billing --add-config consumer.session.timeout.ms=50000", "Completed updating config for group billing.")
	k.prints(configsTool, "--describe --entity-type groups",
		"Dynamic configs for group billing are:",
		"consumer.session.timeout.ms=50000 sensitive=false synonyms={DYNAMIC_GROUP_CONFIG:consumer.session.timeout.ms=50000…}")
}

func TestToolsForGroups(t *testing.T) {
	t.Parallel()
	k := newTools(t)
	newTopic(t, k.node, "orders", 2)
	fill(t, k.node, "orders", 2, 10)
	observer := referenceClient(t, k.node)
	commits := func(group string) map[int32]int64 {
		return observer.do(request{Call: listOffsets, Group: group, Topic: "orders"}).Offsets
	}
	var members []member
	for _, p := range []protocol{classic, kip848} {
		observer.do(request{Call: alterOffset, Group: string(p), Topic: "orders", Offset: 10})
		members = append(members, franzDriver{}.join(t, k.node.Kafka, "orders", string(p), p))
	}
	harness.Eventually(t, func() error {
		if first, second := commits("classic"), commits("consumer"); first[1] != 10 || second[1] != 10 {
			return fmt.Errorf("the groups have committed %v and %v", first, second)
		}
		return nil
	})

	k.printsInAnyOrder(consumerGroupsTool, "--list --state --type", "GROUP TYPE STATE", "classic Classic Stable", "consumer Consumer Stable")
	const columns = "GROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG CONSUMER-ID HOST CLIENT-ID"
	k.prints(consumerGroupsTool, "--describe --all-groups",
		columns, "classic orders 0 10 10 0 kgo-… /127.0.0.1 kgo", "classic orders 1 10 10 0 kgo-… /127.0.0.1 kgo",
		columns, "consumer orders 0 10 10 0 … /127.0.0.1 kgo", "consumer orders 1 10 10 0 … /127.0.0.1 kgo")
	for _, m := range members {
		m.leave()
	}

	k.printsInAnyOrder(consumerGroupsTool, "--reset-offsets --group classic --topic orders --shift-by -3 --execute",
		"GROUP TOPIC PARTITION NEW-OFFSET", "classic orders 0 7", "classic orders 1 7")
	k.prints(consumerGroupsTool, "--describe --group classic",
		columns, "classic orders 0 7 10 3 - - -", "classic orders 1 7 10 3 - - -")
	k.prints(consumerGroupsTool, "--delete-offsets --group consumer --topic orders:0",
		"Request succeeded for deleting offsets from group consumer.", "TOPIC PARTITION STATUS", "orders 0 Successful")
	checktest.Equal(t, "commits left", commits("consumer"), map[int32]int64{1: 10})
	k.prints(consumerGroupsTool, "--delete --group classic", "Deletion of requested consumer groups ('classic') was successful.")
	checktest.Equal(t, "groups left", observer.do(request{Call: listGroups}).Names, []string{"consumer"})
}

func TestToolsForTheController(t *testing.T) {
	t.Parallel()
	k := newTools(t)
	newTopic(t, k.node, "orders", 1)
	plan := filepath.Join(t.TempDir(), "plan.json")
	checktest.NoError(t, os.WriteFile(plan, []byte(`{"version": 1, "partitions": [{"topic": "orders", "partition": 0, "replicas": [1]}]}`), 0o644))
	if output := k.run(reassignTool, "--execute --reassignment-json-file "+plan); !strings.Contains(output, "Successfully started") {
		t.Errorf("the reassignment has not started:\n%s", output)
	}
	k.prints(topicsTool, "--describe --topic orders", "… ReplicationFactor: 1 …", "… Leader: 1 Replicas: 1 …")
	k.prints(quorumTool, "describe --status", "ClusterId: …", "LeaderId: 1", "LeaderEpoch: 0", "HighWatermark: 0",
		"MaxFollowerLag: 0", "MaxFollowerLagTimeMs: 0", `CurrentVoters: [{"id": 1, …}]`, "CurrentObservers: []")
	k.prints(featuresTool, "describe",
		"Feature: group.version … FinalizedVersionLevel: 1 …", "Feature: metadata.version … FinalizedVersionLevel: 4.2-IV1 …",
		"Feature: transaction.version … FinalizedVersionLevel: 2 …")
}

func TestToolsForTheOffsetsTopic(t *testing.T) {
	t.Parallel()
	k := newTools(t)
	newTopic(t, k.node, "orders", 1)
	fill(t, k.node, "orders", 1, 10)
	member := franzDriver{}.join(t, k.node.Kafka, "orders", "app", classic)
	harness.Eventually(t, func() error {
		if commits := referenceClient(t, k.node).do(request{Call: listOffsets, Group: "app", Topic: "orders"}).Offsets; commits[0] != 10 {
			return fmt.Errorf("the group has committed %v", commits)
		}
		return nil
	})
	// The first record is the group's, and each formatter passes over the other's.
	const read = "--topic __consumer_offsets --partition 0 --offset earliest --max-messages 2 --formatter org.apache.kafka.tools.consumer."
	k.prints(consoleConsumer, read+"OffsetsMessageFormatter", `{"key":{"type":1,"data":{"group":"app","topic":"orders","partition":0}},"value":{"version":3,"data":{"offset":10,…}}}`)
	k.prints(consoleConsumer, read+"GroupMetadataMessageFormatter", `{"key":{"type":2,"data":{"group":"app"}},"value":{"version":3,"data":{"protocolType":"consumer",…"clientId":"kgo","clientHost":"/127.0.0.1",…}}}`)
	member.leave()
}

func TestToolsForOffsets(t *testing.T) {
	t.Parallel()
	k := newTools(t)
	newTopic(t, k.node, "orders", 1)
	var records []record
	for timestamp := range int64(10) {
		records = append(records, record{Timestamp: 1000 * (timestamp + 1), Value: []byte("record")})
	}
	referenceClient(t, k.node).do(request{Call: produce, Topic: "orders", Codec: "none", Records: records})
	plan := filepath.Join(t.TempDir(), "plan.json")
	checktest.NoError(t, os.WriteFile(plan, []byte(`{"version": 1, "partitions": [{"topic": "orders", "partition": 0, "offset": 4}]}`), 0o644))

	k.prints(getOffsetsTool, "--topic orders", "orders:0:10")
	k.prints(getOffsetsTool, "--topic orders --time 6500", "orders:0:6")
	k.prints(deleteRecordsTool, "--offset-json-file "+plan,
		"Executing records delete operation", "Records delete operation completed:", "partition: orders-0 low_watermark: 4")
	k.prints(getOffsetsTool, "--topic orders --time earliest", "orders:0:4")
}

func TestToolsForLogDirs(t *testing.T) {
	t.Parallel()
	k := newTools(t)
	const valueBytes, framingBytes = 10_000, 100
	newTopic(t, k.node, "orders", 1)
	newTopic(t, k.node, "empty", 1)
	referenceClient(t, k.node).do(request{Call: produce, Topic: "orders", Codec: "none", Records: []record{{Value: make([]byte, valueBytes)}}})

	output := k.run(logDirsTool, "--describe --topic-list orders,empty")
	var report struct {
		Brokers []struct {
			LogDirs []struct {
				Partitions []struct {
					Partition string
					Size      int
				}
			}
		}
	}
	checktest.NoError(t, json.Unmarshal([]byte(output[max(0, strings.Index(output, "{")):]), &report))
	sizes := map[string]int{}
	for _, p := range report.Brokers[0].LogDirs[0].Partitions {
		sizes[p.Partition] = p.Size
	}
	if size := sizes["orders-0"]; len(sizes) != 2 || size < valueBytes || size > valueBytes+framingBytes || sizes["empty-0"] != 0 {
		t.Errorf("with %d bytes in orders, the sizes are %v", valueBytes, sizes)
	}
}

func TestToolsForAPIVersions(t *testing.T) {
	t.Parallel()
	k := newTools(t)
	advertised, err := kmsg.NewPtrApiVersionsRequest().RequestWith(harness.Context(t), newFranz(t, k.node.Kafka))
	checktest.NoError(t, err)
	want := map[string]string{}
	for _, api := range advertised.ApiKeys {
		want[strconv.Itoa(int(api.ApiKey))] = strconv.Itoa(int(api.MaxVersion))
	}

	output := k.run(apiVersionsTool, "")
	usable := map[string]string{}
	for _, found := range regexp.MustCompile(`\((\d+)\): .* \[usable: (\d+)\]`).FindAllStringSubmatch(output, -1) {
		usable[found[1]] = found[2]
	}
	checktest.Equal(t, "the usable version of each API", usable, want)
	if !strings.HasPrefix(output, k.node.Kafka+" (id: 1 ") {
		t.Errorf("the node is not named first:\n%s", output)
	}
}

func TestToolsForTheConsole(t *testing.T) {
	t.Parallel()
	k := newTools(t)
	// The producer creates its topic.
	producer := k.command(consoleProducer, "--topic greetings --reader-property parse.key=true --reader-property parse.headers=true")
	producer.Stdin = strings.NewReader("language:en\tfirst\thello\nlanguage:fr\tsecond\tbonjour\n")
	harness.Run(t, producer)

	const consumer = "--topic greetings --group readers --from-beginning --max-messages 1 " +
		"--formatter-property print.offset=true --formatter-property print.headers=true --formatter-property print.key=true"
	k.prints(consoleConsumer, consumer, "Offset:0 language:en first hello")
	k.prints(consoleConsumer, consumer+" --command-property group.protocol=consumer", "Offset:1 language:fr second bonjour")
}

// tools runs Kafka's tools on a node of their own.
type tools struct {
	t    testing.TB
	node *harness.Node
}

func newTools(t testing.TB) tools { return tools{t: t, node: startNode(t)} }

func (k tools) command(tool, args string) *exec.Cmd {
	k.t.Helper()
	return harness.JavaClass(k.t, harness.KafkaClassPath(k.t), "org.apache.kafka.tools."+tool,
		append([]string{"--bootstrap-server", k.node.Kafka}, strings.Fields(args)...)...)
}

func (k tools) run(tool, args string) string {
	k.t.Helper()
	return harness.Run(k.t, k.command(tool, args))
}

// lines returns what a tool prints, with single spaces and no empty lines.
func (k tools) lines(tool, args string) (lines []string) {
	k.t.Helper()
	for line := range strings.Lines(k.run(tool, args)) {
		if words := strings.Fields(line); len(words) > 0 {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	return lines
}

// prints requires exactly these lines, in which … is any part of one.
func (k tools) prints(tool, args string, want ...string) {
	k.t.Helper()
	got, wanted := strings.Join(k.lines(tool, args), "\n"), strings.Join(want, "\n")
	if !regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(wanted), "…", ".*") + "$").MatchString(got) {
		k.t.Errorf("%s %s printed:\n%s\nwant:\n%s", tool, args, got, wanted)
	}
}

func (k tools) printsInAnyOrder(tool, args string, want ...string) {
	k.t.Helper()
	checktest.Equal(k.t, tool+" "+args, slices.Sorted(slices.Values(k.lines(tool, args))), slices.Sorted(slices.Values(want)))
}
