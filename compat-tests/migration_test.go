package compat

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func TestDocsMigration(t *testing.T) {
	t.Parallel()
	harness.Program(t, "kcat")
	kafka := harness.NewSecuredKafka(t, "secret", "offsets.topic.num.partitions=1")
	kafka.Start()
	term := newTerminal(t, harness.Secured()...)
	for name, content := range map[string]string{
		"root.token": harness.RootToken,
		"kafka.properties": "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n" +
			`sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="root" password="secret";`,
	} {
		checktest.NoError(t, os.WriteFile(filepath.Join(term.home, name), []byte(content), 0o600))
	}
	source, target := asRoot(t, kafka.Address, "secret"), kadm.NewClient(asRoot(t, term.node.Kafka, harness.RootToken))
	furnish(t, source)
	term.runExamples(term.page("tasks/move-from-kafka.md", "kafka:9092", kafka.Address, "pico:9092", term.node.Kafka))

	ctx := harness.Context(t)
	acls, err := target.DescribeACLs(ctx, kadm.NewACLs().AnyResource().ResourcePatternType(kadm.ACLPatternAny).Allow("User:shop").AllowHosts().Operations())
	checktest.NoError(t, err)
	checktest.Equal(t, "the ACLs on Pico", len(acls[0].Described), 2)
	offsets, err := target.FetchOffsets(ctx, "billing")
	checktest.NoError(t, err)
	checktest.Equal(t, "the group's offset", offsets["orders"][1].At, 7)
	configs, err := target.DescribeTopicConfigs(ctx, "orders")
	checktest.NoError(t, err)
	checktest.Equal(t, "that it has Kafka's default retention", slices.ContainsFunc(configs[0].Configs, func(c kadm.Config) bool {
		return c.Key == "retention.ms" && c.MaybeValue() == "604800000"
	}), true)

	checkWhatACLsHide(t, kadm.NewClient(source), kafka.Address)

	checktest.Equal(t, "Kafka's exit code", kafka.Terminate(), 143)
	plantOldMessage(t, filepath.Join(kafka.Data, "old-0"))
	kafka.Start()
	for line, want := range map[string]string{
		"copy $(cat sides) --topics old": "Topic old cannot be moved: partition 0: fetch on the source: the records are in a format older than version 2, at offset 0.",
		"copy --from " + term.node.Kafka + " --from-config pico.properties --to " + kafka.Address + " --to-config kafka.properties": "--to is not Pico",
	} {
		if said := term.run("! pico migrate " + line + " 2>&1"); !strings.Contains(said, want) {
			t.Errorf("%s said:\n%s", line, said)
		}
	}
}

func asRoot(t *testing.T, address, password string) *kgo.Client {
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.SASL(plain.Auth{User: "root", Pass: password}.AsMechanism()), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	checktest.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// furnish gives Kafka what the page shows.
func furnish(t *testing.T, client *kgo.Client) {
	ctx, admin := harness.Context(t), kadm.NewClient(client)
	_, orders := admin.CreateTopic(ctx, 3, 1, map[string]*string{"min.insync.replicas": new("1")}, "orders")
	_, others := admin.CreateTopics(ctx, 1, 1, nil, "stock", "old")
	_, topicACLs := admin.CreateACLs(ctx, kadm.NewACLs().Topics("orders", "old").Groups("billing").ResourcePatternType(kadm.ACLPatternLiteral).Allow("User:shop").Operations(kadm.OpRead))
	checktest.NoError(t, errors.Join(orders, others, topicACLs))
	var records []*kgo.Record
	for i := range 1200 {
		records = append(records, &kgo.Record{Topic: []string{"orders", "stock"}[i/1000], Value: fmt.Append(nil, i)})
	}
	checktest.NoError(t, client.ProduceSync(ctx, records...).FirstErr())
	checktest.NoError(t, admin.CommitAllOffsets(ctx, "billing", kadm.OffsetsList{{Topic: "orders", Partition: 1, At: 7, LeaderEpoch: -1}}.Offsets()))
}

// plantOldMessage leaves in an empty partition what Kafka 0.10 would have.
func plantOldMessage(t *testing.T, folder string) {
	const sizeEnd, checksumEnd = 12, 16
	message := (&kmsg.MessageV1{Magic: 1, Timestamp: time.Now().UnixMilli(), Value: []byte("old")}).AppendTo(nil)
	binary.BigEndian.PutUint32(message[sizeEnd-4:], uint32(len(message)-sizeEnd))
	binary.BigEndian.PutUint32(message[sizeEnd:], crc32.ChecksumIEEE(message[checksumEnd:]))
	checktest.NoError(t, os.WriteFile(filepath.Join(folder, "00000000000000000000.log"), message, 0o644))
}
