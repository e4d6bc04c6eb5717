package compat

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// A growth is a node that follows docs/tasks/grow.md, with clients that stay open throughout.
type growth struct {
	terminal
	cluster *harness.Cluster
}

func TestGrowingFromOneNodeToACluster(t *testing.T) {
	t.Parallel()
	harness.Program(t, "curl")
	home := t.TempDir()
	node := harness.NewNode(t, harness.Directory(filepath.Join(home, "objects")), harness.Secured()...)
	node.MetaURL = ""
	node.Start()
	g := growth{terminal{t, home, node}, harness.NewCluster(t)}

	checks := []func(){g.withHTTPTopics(), g.withAccess(), g.withKafkaClients()}
	node.Stop()
	g.followThePage()
	for _, check := range checks {
		check()
	}
	harness.Run(t, node.Command("fsck"))
}

// followThePage leaves node 1 at the old node's addresses.
func (g growth) followThePage() {
	first, store := g.node, g.cluster.Store
	first.Store, first.MetaURL = store, g.cluster.Postgres.URL("pico")
	exports := fmt.Sprintf("$ export PICO_META_URL=%q PICO_STORAGE=%q %s; pico ", first.MetaURL, store.URL, strings.Join(store.Env, " "))
	g.runExamples(g.page("tasks/grow.md", "$ pico ", exports))
	first.Start()
	second := g.cluster.NewNode(2, harness.Secured()...)
	second.Start()
	harness.Eventually(g.t, func() error {
		if nodes := g.asRoot("admin nodes"); strings.Count(nodes, " 512 ") != 2 {
			return fmt.Errorf("the nodes are:\n%s", nodes)
		}
		return nil
	})
}

func (g growth) asRoot(command string) string {
	g.t.Helper()
	return strings.TrimSpace(g.run(fmt.Sprintf("PICO_TOKEN=%s PICO_ADMIN_ENDPOINT=%s pico %s", harness.RootToken, g.node.Admin, command)))
}

// curl returns the response with its headers, and fails the test for any other status.
func (g growth) curl(status int, token, path, options string) string {
	g.t.Helper()
	response := g.run(fmt.Sprintf("curl --silent --include --oauth2-bearer %s %s 'http://%s%s'", token, options, g.node.HTTP, path))
	if !strings.HasPrefix(response, fmt.Sprint("HTTP/1.1 ", status)) {
		g.t.Fatalf("curl %s %s printed:\n%s", options, path, response)
	}
	return response
}

func (g growth) wantIn(response string, parts ...string) {
	g.t.Helper()
	for _, part := range parts {
		if !strings.Contains(response, part) {
			g.t.Errorf("%q is not in:\n%s", part, response)
		}
	}
}

func (g growth) withHTTPTopics() (check func()) {
	const root, name = harness.RootToken, "/caf%C3%A9/a%20b"
	const once = "-H 'Pico-Producer-Id: till' -H 'Pico-Producer-Epoch: 3' -H 'Pico-Producer-Seq: 0' -d once"
	g.curl(http.StatusCreated, root, name, "-X PUT -H 'Content-Type: application/json' -H 'Pico-TTL: 86400'")
	g.curl(http.StatusOK, root, name, `-H 'Content-Type: application/json' -H 'Pico-Closed: true' -d '{"last":true}'`)
	g.curl(http.StatusCreated, root, "/till", "-X PUT")
	g.curl(http.StatusOK, root, "/till", once)
	return func() {
		g.wantIn(g.curl(http.StatusOK, root, name, "--head"), "Content-Type: application/json", "Pico-Ttl: 86400", "Pico-Closed: true")
		g.wantIn(g.curl(http.StatusOK, root, name+"?format=lines", ""), `{"last":true}`)
		g.wantIn(g.curl(http.StatusOK, root, "/till", once), "Pico-Duplicate: true", "Pico-Next-Seq: 1")
	}
}

func (g growth) withAccess() (check func()) {
	reader := g.asRoot("auth issue reader --prefix /till --allow read")
	revoked := g.asRoot("auth issue former --prefix /till --allow read")
	g.asRoot("auth revoke former")
	return func() {
		g.curl(http.StatusOK, reader, "/till", "")
		g.curl(http.StatusForbidden, reader, "/till", "-d x")
		g.curl(http.StatusUnauthorized, revoked, "/till", "")
	}
}

func (g growth) connect(options ...kgo.Opt) *kgo.Client {
	client := checktest.Must(kgo.NewClient(append(options, kgo.SeedBrokers(g.node.Kafka), kgo.DefaultProduceTopic("orders"),
		kgo.SASL(plain.Auth{User: "root", Pass: harness.RootToken}.AsMechanism()))...))
	g.t.Cleanup(client.Close)
	return client
}

// withKafkaClients leaves an idempotent producer, an open transaction and a group's member in the middle of their work.
func (g growth) withKafkaClients() (check func()) {
	admin := kadm.NewClient(g.connect())
	checktest.Must(admin.CreateTopic(harness.Context(g.t), 1, -1, nil, "orders"))
	idempotent := g.connect(kgo.StopProducerOnDataLossDetected())
	transactor := g.connect(kgo.TransactionalID("open"), kgo.TransactionTimeout(5*time.Minute))
	// The member must send no heartbeat while no node runs: franz-go would give up its session, and join again. With its
	// default balancer it sends one soon after it has joined.
	member := g.connect(kgo.ConsumerGroup("readers"), kgo.ConsumeTopics("orders"), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.DisableAutoCommit(), kgo.SessionTimeout(5*time.Minute), kgo.HeartbeatInterval(4*time.Minute), kgo.Balancers(kgo.RangeBalancer()))
	produce := func(client *kgo.Client, value string) {
		checktest.NoError(g.t, client.ProduceSync(harness.Context(g.t), kgo.StringRecord(value)).FirstErr())
	}
	consume := func(want ...string) {
		var got []string
		for ctx := harness.Context(g.t); len(got) < len(want) && ctx.Err() == nil; {
			member.PollFetches(ctx).EachRecord(func(r *kgo.Record) { got = append(got, fmt.Sprintf("%d:%s", r.Offset, r.Value)) })
		}
		checktest.Equal(g.t, "the member's records", got, want)
	}
	produce(idempotent, "before")
	consume("0:before")
	checktest.NoError(g.t, member.CommitUncommittedOffsets(harness.Context(g.t)))
	memberID, generation := member.GroupMetadata()
	checktest.NoError(g.t, transactor.BeginTransaction())
	produce(transactor, "begun")

	return func() {
		committed, _ := checktest.Must(admin.FetchOffsets(harness.Context(g.t), "readers")).Lookup("orders", 0)
		checktest.Equal(g.t, "the group's offset", committed.At, 1)
		produce(idempotent, "after")
		produce(transactor, "ended")
		checktest.NoError(g.t, transactor.EndTransaction(harness.Context(g.t), kgo.TryCommit))
		consume("1:begun", "2:after", "3:ended")
		checktest.NoError(g.t, member.CommitUncommittedOffsets(harness.Context(g.t)))
		checktest.Equal(g.t, "the member and its generation", fmt.Sprint(member.GroupMetadata()), fmt.Sprint(memberID, generation))
	}
}
