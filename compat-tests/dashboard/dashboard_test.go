package dashboard

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const markup = `<img src=x onerror="throw 1"><b>é</b>`

func connect(t *testing.T, node *harness.Node, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(node.Kafka), kgo.AllowAutoTopicCreation())...)
	checktest.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func numbered(format string, from, to int) (texts []string) {
	for i := from; i < to; i++ {
		texts = append(texts, fmt.Sprintf(format, i))
	}
	return texts
}

func TestAFirstTopicAndRecord(t *testing.T) {
	t.Parallel()
	node := harness.StartNode(t, harness.Directory(t.TempDir()))
	b := browse(t, node)
	b.see("All is well", "No topics yet", "kcat -b "+node.Kafka, "curl -X PUT http://"+node.HTTP)
	b.inspect("empty")

	b.press("Topics")
	b.fill("Name", "_streams/reserved")
	b.press("Create")
	b.seeRefusal()
	b.fill("Name", markup+" 100%?#/..")
	b.press("Create")
	b.see("/"+markup+" 100%?#/..", "it works over HTTP only", "No records here.")
	b.press("Topics")
	b.fill("Name", " shop/orders ")
	b.fill("Partitions", "3")
	b.press("Create")
	b.see("3 partitions. Its name in Kafka is shop.orders.", "No records here.", "retention.ms")
	b.fill("Value", markup)
	b.press("Append")
	b.see("Appended at offset 0 of partition 0.")
	b.seeColumn("Records", 4, markup)
	b.seeColumn("Partitions", 4, "1", "0", "0")

	got := connect(t, node, kgo.ConsumeTopics("shop.orders")).PollFetches(harness.Context(t)).Records()
	if len(got) != 1 || string(got[0].Value) != markup || got[0].Key != nil {
		t.Errorf("a Kafka client read %v", got)
	}
	node.Stop()
	b.press("Overview")
	b.see("Something is wrong", "This node is not responding.")
	node.Start()
	b.see("All is well")
}

func (b browser) seeRefusal() {
	b.t.Helper()
	harness.Eventually(b.t, func() error {
		if !evaluate[bool](b, `document.querySelector("form .bad:not(:empty)") !== null`) {
			return fmt.Errorf("no refusal in:\n%s", evaluate[string](b, "document.body.innerText"))
		}
		return nil
	})
}

func TestRecordsInEveryCodecTopicsAndGroups(t *testing.T) {
	t.Parallel()
	node, ctx := harness.StartNode(t, harness.Directory(t.TempDir())), t.Context()
	admin, began := kadm.NewClient(connect(t, node)), time.Date(2026, 1, 31, 9, 0, 0, 0, time.UTC)
	values := numbered(`{"order":%d,"items":["`+strings.Repeat("tea ", 12)+`"]}`, 0, 50)
	for i, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		var records []*kgo.Record
		for offset := i * 10; offset < i*10+10; offset++ {
			records = append(records, &kgo.Record{Topic: "orders", Key: []byte(strconv.Itoa(offset % 7)), Value: []byte(values[offset]), Timestamp: began.Add(time.Duration(offset) * time.Minute)})
		}
		checktest.NoError(t, connect(t, node, kgo.ProducerBatchCompression(codec)).ProduceSync(ctx, records...).FirstErr())
	}
	_, err := admin.CreateTopics(ctx, 1, 1, nil, numbered("sensor-%03d", 0, 60)...)
	checktest.NoError(t, err)
	member := connect(t, node, kgo.ConsumeTopics("orders"), kgo.ConsumerGroup(markup), kgo.ClientID(markup), kgo.DisableAutoCommit())
	checktest.NoError(t, member.CommitRecords(ctx, member.PollRecords(harness.Context(t), 1).Records()...))

	b := browse(t, node)
	b.press("Topics")
	b.fill("Names that begin with", "sensor")
	b.seeColumn("Topics", 1, numbered("/sensor-%03d", 0, 50)...)
	b.press("Next")
	b.seeColumn("Topics", 1, numbered("/sensor-%03d", 50, 60)...)
	b.inspect("topics")
	b.fill("Names that begin with", "ord")
	b.press("/orders")
	b.seeColumn("Records", 4, values[30:]...)
	b.press("Older")
	b.seeColumn("Records", 4, values[10:30]...)
	b.fill("Go to an offset or a time", " 3\r")
	b.seeColumn("Records", 4, values[3:23]...)
	b.fill("Go to an offset or a time", "2026-01-31T09:44:30Z\r")
	b.seeColumn("Records", 4, values[45:]...)

	b.press("Live tail")
	b.seeColumn("Records", 4, values[30:]...)
	checktest.NoError(t, member.ProduceSync(ctx,
		&kgo.Record{Topic: "orders", Key: []byte(markup), Value: []byte{0xff, 0}, Headers: []kgo.RecordHeader{{Key: "<i>", Value: []byte("</i>")}}},
		&kgo.Record{Topic: "orders", Key: []byte("3")}).FirstErr())
	b.seeColumn("Records", 4, append(values[32:], "base64 /wA=", "tombstone")...)
	b.see(markup, "<i>: </i>")
	b.inspect("topic")

	for range 25 { // too large for one read
		checktest.NoError(t, member.ProduceSync(ctx, &kgo.Record{Topic: "large", Value: make([]byte, 100<<10)}).FirstErr())
	}
	b.press("Topics")
	b.press("/large")
	b.seeColumn("Records", 1, numbered("%d", 5, 25)...)
	b.press("Older")
	b.seeColumn("Records", 1, numbered("%d", 0, 5)...)

	b.press("Groups")
	b.seeColumn("Groups", 2, "51")
	b.press(markup)
	b.see("Stable, with 1 member")
	b.seeColumn("Members", 2, markup)
	b.seeColumn("Offsets", 3, "51")
	b.inspect("group")
}

func TestItAsksForAToken(t *testing.T) {
	t.Parallel()
	b := browse(t, harness.StartNode(t, harness.Directory(t.TempDir()), harness.Secured()...))
	b.see("This node needs a token")
	b.fill("Token", "cm9vdA.wrong\r")
	b.seeRefusal()
	b.inspect("token")
	b.fill("Token", " "+harness.RootToken+" \r")
	b.see("All is well", "Authorization: Bearer TOKEN")
	b.press("Sign out")
	b.see("This node needs a token")
}

var busy = regexp.MustCompile(`(?s)Written\s+[1-9].*Read\s+[1-9].*Median\s+[0-9.]+ m?s.*Writes\s+[1-9].*About \$[0-9.,]*[1-9]` +
	`.*Through Postgres\s+[1-9].*Staged in the bucket\s+0.*Furthest behind\s+[1-4][0-9.]* s`)

func TestOneNodeShowsTheWholeCluster(t *testing.T) {
	t.Parallel()
	cluster := harness.StartCluster(t, 3)
	writer, ctx := connect(t, cluster.Nodes[0]), t.Context()
	_, err := kadm.NewClient(writer).CreateTopic(ctx, 12, 1, nil, "orders")
	checktest.NoError(t, err)
	b := browse(t, cluster.Nodes[0])
	b.seeColumn("Nodes", 2, "up", "up", "up")
	reader := connect(t, cluster.Nodes[0], kgo.ConsumeTopics("orders"))
	go func() {
		for ctx.Err() == nil {
			reader.PollFetches(ctx)
		}
	}()
	go func() {
		for i := 0; ctx.Err() == nil; i++ {
			writer.Produce(ctx, &kgo.Record{Topic: "orders", Key: []byte(strconv.Itoa(i)), Value: []byte(markup)}, nil)
			time.Sleep(10 * time.Millisecond)
		}
	}()
	harness.Eventually(t, func() error {
		if charts := evaluate[string](b, `document.querySelector(".columns").innerText`); !busy.MatchString(charts) {
			return fmt.Errorf("the charts say:\n%s", charts)
		}
		return nil
	})
	if *screenshots != "" {
		time.Sleep(time.Minute) // to fill the charts
	}
	b.see("All is well", "3 nodes up. 1,024 of 1,024 shards served")
	b.inspect("overview")

	cluster.Nodes[2].Crash()
	b.see("Something is wrong", "Node 3 is ")
	b.seeColumn("Nodes", 3, "512", "512", "0")
	b.inspect("ailing")
}
