package dashboard

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// command runs one of Pico's against a node's admin address, with a token if the node needs one.
func command(t *testing.T, node *harness.Node, token string, args ...string) string {
	t.Helper()
	cmd := harness.Pico(t, args...)
	cmd.Env = append(cmd.Env, "PICO_ADMIN_ENDPOINT=http://"+node.Admin, "PICO_TOKEN="+token)
	return strings.TrimSpace(harness.Run(t, cmd))
}

// request needs a status below 400, and returns the body.
func request(t *testing.T, method, url, body string) string {
	t.Helper()
	r, err := http.NewRequestWithContext(harness.Context(t), method, "http://"+url, strings.NewReader(body))
	checktest.NoError(t, err)
	r.Header.Set("Authorization", "Bearer "+harness.RootToken)
	response, err := http.DefaultClient.Do(r)
	checktest.NoError(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if checktest.NoError(t, err); response.StatusCode >= 400 {
		t.Fatalf("%s %s: %s: %s", method, url, response.Status, answer)
	}
	return string(answer)
}

// stall leaves a group of each protocol with all the partitions of orders, and a commit at the end of the first. The
// other partitions get 100 records each.
func stall(t *testing.T, node *harness.Node, partitions int32, login ...kgo.Opt) (members []*kgo.Client) {
	writer, ctx := connect(t, node, append(login, kgo.RecordPartitioner(kgo.ManualPartitioner()))...), harness.Context(t)
	_, err := kadm.NewClient(writer).CreateTopic(ctx, partitions, 1, nil, "orders")
	checktest.NoError(t, err)
	checktest.NoError(t, writer.ProduceSync(ctx, &kgo.Record{Topic: "orders", Value: []byte("first")}).FirstErr())
	for group, protocol := range map[string]kgo.Opt{"classic": kgo.Balancers(kgo.CooperativeStickyBalancer()), "consumer": kgo.ServerSideBalancer()} {
		member := connect(t, node, append(login, kgo.ConsumeTopics("orders"), kgo.ConsumerGroup(group), kgo.DisableAutoCommit(), protocol)...)
		checktest.NoError(t, member.CommitRecords(ctx, member.PollRecords(ctx, 1).Records()...))
		members = append(members, member)
	}
	var records []*kgo.Record
	for i := range 100 * (partitions - 1) {
		records = append(records, &kgo.Record{Topic: "orders", Partition: 1 + i/100, Value: []byte("waiting")})
	}
	checktest.NoError(t, writer.ProduceSync(ctx, records...).FirstErr())
	return members
}

// wantLag waits until the admin API of every node, and the sum of their metrics, give it for both groups.
func wantLag(t *testing.T, want int, nodes ...*harness.Node) {
	t.Helper()
	for _, group := range []string{"classic", "consumer"} {
		harness.Eventually(t, func() error {
			sum := 0
			for _, node := range nodes {
				var found struct {
					Type string
					Lag  json.Number
				}
				if err := node.AskAdmin("/admin/group?id="+group, &found); err != nil || found.Type != group || found.Lag.String() != strconv.Itoa(want) {
					return fmt.Errorf("the admin API gives %+v for %s, want a lag of %d: %w", found, group, want, err)
				}
				if sample := regexp.MustCompile(`pico_group_lag\{group="` + group + `"\} (\d+)`).FindStringSubmatch(request(t, "GET", node.Admin+"/metrics", "")); sample != nil {
					lag, _ := strconv.Atoi(sample[1])
					sum += lag
				}
			}
			if sum != want {
				return fmt.Errorf("the metrics give %d for %s, want %d", sum, group, want)
			}
			return nil
		})
	}
}

func TestLagCountsPartitionsWithNoCommitAndIsUnknownIfHidden(t *testing.T) {
	t.Parallel()
	node := harness.StartNode(t, harness.Directory(t.TempDir()), harness.Secured()...)
	stall(t, node, 3, kgo.SASL(plain.Auth{User: "root", Pass: harness.RootToken}.AsMechanism()))
	wantLag(t, 200, node)
	const rows = "TOPIC   PARTITION  COMMITTED  END  LAG\norders  0          1          1    0\norders  1          none       100  100\n"
	if got := command(t, node, harness.RootToken, "admin", "group", "classic"); !strings.HasPrefix(got, rows) {
		t.Errorf("pico admin group prints:\n%s", got)
	}

	outsider := command(t, node, harness.RootToken, "auth", "issue", "outsider", "--allow", "describe", "--prefix", "/other/", "--group-prefix", "/")
	if got := command(t, node, outsider, "admin", "group", "classic", "--json"); !strings.Contains(got, `"lag":null`) || strings.Contains(got, "orders") {
		t.Errorf("a token with no right to the topic gets %s", got)
	}
	b := browse(t, node)
	b.fill("Token", outsider+"\r")
	b.press("Groups")
	b.seeColumn("Groups", 2, "unknown", "unknown")
	b.press("classic")
	b.see("Its lag is unknown. The group reads topics that this token is not allowed to see.")
	b.press("Sign out")
	b.fill("Token", harness.RootToken+"\r")
	b.see("Its lag is 200.")
	b.seeColumn("Offsets", 4, "1", "none", "none")
}

func TestAClusterThatSpeaksOnlyDurableStreamsShowsEveryPartition(t *testing.T) {
	t.Parallel()
	cluster := harness.StartCluster(t, 2, "--protocol=ds")
	node := cluster.Nodes[0]
	members := stall(t, node, 6)
	wantLag(t, 500, cluster.Nodes...)

	var placed struct {
		Partitions []struct{ Partition, NodeID int }
	}
	checktest.NoError(t, node.AskAdmin("/admin/streams/orders", &placed))
	remote := 0
	for _, p := range placed.Partitions {
		if p.NodeID == 2 {
			remote = p.Partition
		}
	}
	if remote == 0 {
		t.Fatalf("node 2 has none of the later partitions: %+v", placed)
	}
	b := browse(t, node)
	b.see("http://" + cluster.Nodes[1].HTTP)
	b.open("/topic?name=/orders")
	b.seeColumn("Partitions", 4, "1", "100", "100", "100", "100", "100")
	b.fill("Partition", strconv.Itoa(remote))
	b.seeColumn("Records", 1, numbered("%d", 80, 100)...)
	b.fill("Value", "relayed")
	b.press("Append")
	b.see(fmt.Sprintf("Appended at offset 100 of partition %d.", remote))
	b.seeColumn("Records", 1, numbered("%d", 81, 101)...)

	for _, member := range members { // with no database they would wait long to leave
		member.Close()
	}
	cluster.Postgres.Crash()
	b.press("Overview")
	b.see("Something is wrong")
	b.seeColumn("Nodes", 2, "not ready", "unknown")
	harness.Eventually(t, func() error {
		if nodes := command(t, node, "", "admin", "nodes"); !strings.Contains(nodes, "2     unknown") {
			return fmt.Errorf("with no database, pico admin nodes prints:\n%s", nodes)
		}
		return nil
	})
	cluster.Postgres.Start()
	b.see("All is well")
}
