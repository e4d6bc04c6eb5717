package cluster

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// pair is two nodes, of which the second redirects.
type pair struct {
	*testing.T
	*harness.Cluster
	durable, internal [2]string
}

func (p pair) admin(args ...string) string {
	p.Helper()
	return harness.Run(p, harness.Pico(p, append([]string{"--admin-endpoint", p.Nodes[0].Admin, "admin"}, args...)...))
}

// createOn makes a topic with one partition, on the node with an id.
func (p pair) createOn(name string, node int) {
	p.Helper()
	call(p, http.StatusCreated, p.Nodes[0].HTTP, "PUT /"+name, "", "Content-Type: text/plain")
	p.moveTo(name, node)
}

func (p pair) moveTo(name string, node int) {
	p.Helper()
	if said := p.admin("transfer", name, "--to-node", strconv.Itoa(node), "--wait"); !strings.Contains(said, "with every partition and group in it") {
		p.Fatalf("the transfer said %q", said)
	}
	p.AwaitBalanced()
}

func TestTwoNodes(t *testing.T) {
	t.Parallel()
	p := pair{Cluster: harness.NewCluster(t)}
	for i, routing := range []string{"proxy", "redirect"} {
		p.durable[i], p.internal[i] = harness.FreeAddress(t), harness.FreeAddress(t)
		p.Start(1, "--routing", routing, "--ds-listen", p.durable[i], "--kafka-internal-listen", p.internal[i], "--cors-origin=*")
	}
	for name, test := range map[string]func(pair){
		"proxy": proxies, "live reads": followsThroughAProxy, "redirect": redirects, "many partitions": servesAllPartitions,
		"durable streams": proxiesDurableStreams, "settings": spreadsChanges, "leaders": namesLeaders, "a producer": keepsAProducerInOrder,
		"admin": administers, "a directory": refusesADirectory,
	} {
		t.Run(name, func(t *testing.T) {
			p.T = t
			test(p)
		})
	}
}

func proxies(p pair) {
	near := p.Nodes[0].HTTP
	p.createOn("far", 2)
	checktest.Equal(p, "the next seq", call(p, 200, near, "POST /far?lines", "a\nb\n").header.Get("Pico-Next-Seq"), "2")
	call(p, 412, near, "POST /far", "c", "Pico-Match-Seq: 1")
	call(p, 200, near, "POST /far", "", "Pico-Trim-Seq: 1")
	read := call(p, 200, near, "GET /far?format=lines", "")
	checktest.Equal(p, "the records", read.body, "b\n")
	checktest.Equal(p, "the origins", read.header["Access-Control-Allow-Origin"], []string{"*"})
	checktest.Equal(p, "the start", call(p, 200, near, "HEAD /far", "").header.Get("Pico-Start-Seq"), "1")
	if listed := call(p, 200, near, "GET /?prefix=/far", "").body; !strings.Contains(listed, `"start_seq":1,"next_seq":2`) {
		p.Errorf("the listing is %s", listed)
	}
	call(p, http.StatusMisdirectedRequest, near, "POST /far", "never", "Via: 1.1 pico-node")
}

func followsThroughAProxy(p pair) {
	p.createOn("live", 2)
	events, err := http.Get("http://" + p.Nodes[0].HTTP + "/live?live=sse")
	checktest.NoError(p, err)
	defer events.Body.Close()
	polled := make(chan answer)
	go func() {
		a, _ := send(http.DefaultClient, p.Nodes[0].HTTP, "GET /live?live=long-poll&format=lines&seq=1", "")
		polled <- a
	}()
	call(p, 200, p.Nodes[1].HTTP, "POST /live", "first")
	for lines := bufio.NewScanner(events.Body); !strings.Contains(lines.Text(), "first"); {
		if !lines.Scan() {
			p.Fatalf("the events ended: %v", lines.Err())
		}
	}
	p.moveTo("live", 1)
	call(p, 200, p.Nodes[0].HTTP, "POST /live", "second")
	if a := <-polled; a.body != "second\n" && a.status != http.StatusBadRequest { // that, if it came before the first
		p.Fatalf("the poll got %d %s", a.status, a.body)
	}
}

func redirects(p pair) {
	p.createOn("sent/on", 1)
	checktest.Equal(p, "the place", call(p, 307, p.Nodes[1].HTTP, "POST /sent/on?lines", "a").header.Get("Location"), "http://"+p.Nodes[0].HTTP+"/sent/on?lines")
	command := harness.Pico(p, "--endpoint", p.Nodes[1].HTTP, "append", "/sent/on")
	command.Stdin = strings.NewReader("a\nb\n")
	harness.Run(p, command)
	checktest.Equal(p, "the records", harness.Run(p, harness.Pico(p, "--endpoint", p.Nodes[1].HTTP, "read", "/sent/on")), "0\ta\n1\tb\n")
}

func servesAllPartitions(p pair) {
	near, counts := p.Nodes[0].HTTP, map[string]int{}
	call(p, 201, near, "PUT /wide", "", "Pico-Partitions: 8")
	for range 40 {
		a := call(p, 200, near, "POST /wide", "anywhere")
		counts[a.header.Get("Pico-Partition")]++
		checktest.Equal(p, "the next seq", a.header.Get("Pico-Next-Seq"), strconv.Itoa(counts[a.header.Get("Pico-Partition")]))
	}
	call(p, 201, near, "PUT /shut", "", "Pico-Partitions: 8", "Pico-Closed: true")
	call(p, 200, p.Nodes[1].HTTP, "PUT /shut", "", "Pico-Partitions: 8", "Pico-Closed: true")
	call(p, 409, p.Nodes[1].HTTP, "PUT /shut", "", "Pico-Partitions: 8")
}

func proxiesDurableStreams(p pair) {
	for i := range 4 { // both nodes get some
		path := fmt.Sprint(" /durable", i)
		call(p, 201, p.durable[0], "PUT"+path, "a", "Content-Type: text/plain")
		call(p, 200, p.durable[0], "PUT"+path, "a", "Content-Type: text/plain")
		call(p, 204, p.durable[0], "POST"+path, "b", "Content-Type: text/plain")
		checktest.Equal(p, "the content", call(p, 200, p.durable[0], "GET"+path+"?offset=-1", "").body, "ab")
	}
}

// spreadsChanges never waits: a change is everywhere once it is answered.
func spreadsChanges(p pair) {
	near, far := p.Nodes[0].HTTP, p.Nodes[1].HTTP
	for round := range 10 {
		call(p, 201, far, "PUT /again", "")
		checktest.Equal(p, "the seq", call(p, 200, near, "POST /again", "x").header.Get("Pico-Start-Seq"), "0")
		call(p, 200, far, "PATCH /_streams/again", fmt.Sprintf(`{"retentionMs": %d}`, 100_000+round))
		checktest.Equal(p, "the retention", call(p, 200, near, "HEAD /again", "").header.Get("Pico-Retention-Ms"), strconv.Itoa(100_000+round))
		call(p, 204, far, "DELETE /again", "")
	}
	call(p, 404, near, "POST /again", "x")
}

func namesLeaders(p pair) {
	p.createOn("led", 2)
	for _, addresses := range [][]string{p.Seeds(), p.internal[:]} {
		first, ctx := newFranz(p, addresses[:1]).SeedBrokers()[0], harness.Context(p)
		metadata, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("led")}}}).RequestWith(ctx, first)
		checktest.NoError(p, err)
		var told []string
		for _, b := range metadata.Brokers {
			told = append(told, fmt.Sprint(b.Host, ":", b.Port))
		}
		partition := metadata.Topics[0].Partitions[0]
		checktest.Equal(p, "the brokers", told, addresses)
		checktest.Equal(p, "the leader", partition.Leader, 2)

		fetch := kmsg.NewPtrFetchRequest()
		fetch.Topics = []kmsg.FetchRequestTopic{{TopicID: metadata.Topics[0].TopicID, Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}}}
		fetched, err := fetch.RequestWith(ctx, first)
		checktest.NoError(p, err)
		refused := fetched.Topics[0].Partitions[0]
		checktest.Equal(p, "the leader hint", fmt.Sprint(refused.ErrorCode, refused.CurrentLeader.LeaderID, refused.CurrentLeader.LeaderEpoch, " ", fetched.Brokers[0].Host, ":", fetched.Brokers[0].Port),
			fmt.Sprint(kerr.NotLeaderForPartition.Code, 2, partition.LeaderEpoch, " ", addresses[1]))
	}
	client := newFranz(p, p.Seeds(), kgo.TransactionalID("listed"))
	_, _, err := client.ProducerID(harness.Context(p))
	checktest.NoError(p, err)
	var listings int
	for _, each := range client.RequestSharded(harness.Context(p), kmsg.NewPtrListTransactionsRequest()) {
		checktest.NoError(p, each.Err)
		listings += len(each.Resp.(*kmsg.ListTransactionsResponse).TransactionStates)
	}
	checktest.Equal(p, "the listings of one id", listings, 1)
	dirs, err := kadm.NewClient(client).DescribeAllLogDirs(harness.Context(p), nil)
	checktest.NoError(p, err)
	_, onFirst := dirs[1].LookupPartition("led", 0)
	_, onSecond := dirs[2].LookupPartition("led", 0)
	checktest.Equal(p, "who has the partition", []bool{onFirst, onSecond}, []bool{false, true})
}

// keepsAProducerInOrder comes back to a connection on which a batch was refused, and written elsewhere.
func keepsAProducerInOrder(p pair) {
	p.createOn("moving", 1)
	client := newFranz(p, p.Seeds(), kgo.DefaultProduceTopic("moving"), kgo.StopProducerOnDataLossDetected(), kgo.RecordRetries(2))
	for offset := range int64(6) {
		r, err := client.ProduceSync(harness.Context(p), kgo.StringRecord("v")).First()
		checktest.NoError(p, err)
		checktest.Equal(p, "the offset", r.Offset, offset)
		p.moveTo("moving", 2-int(offset)%2)
	}
}

func administers(p pair) {
	shards := func() (counts []int) {
		p.AwaitBalanced()
		var all struct{ Nodes []harness.NodeStatus }
		checktest.NoError(p, json.Unmarshal([]byte(p.admin("nodes", "--json")), &all))
		return []int{all.Nodes[0].Shards, all.Nodes[1].Shards}
	}
	p.admin("set-slots", "2", "--slots", "3")
	checktest.Equal(p, "the shards", shards(), []int{256, 768})
	p.admin("set-slots", "2", "--slots", "0")
	checktest.Equal(p, "the shards", shards(), []int{1024, 0})
	p.admin("set-slots", "2", "--slots", "1")
	checktest.Equal(p, "the shards", shards(), []int{512, 512})

	p.createOn("placed", 2)
	checktest.Equal(p, "the node", strings.Fields(strings.Split(p.admin("stream", "/placed"), "\n")[1])[3], "2")
	checktest.Equal(p, "the nodes", strings.Fields(p.admin("cluster"))[3], "2")
	admin := p.Nodes[1].Admin
	call(p, 404, admin, "POST /admin/transfer", `{"stream": "placed", "toNode": 9}`)
	call(p, 404, admin, "POST /admin/transfer", `{"stream": "none", "toNode": 1}`)
	call(p, 400, admin, "POST /admin/transfer", `{"stream": "placed"}`)
	call(p, 400, admin, "POST /admin/nodes/1", `{"slots": -1}`)
	call(p, 403, admin, "POST /admin/nodes/1", `{"slots": 0}`, "Sec-Fetch-Site: cross-site")
	wantRefusal(p, harness.Start(p, harness.Pico(p, "--admin-endpoint", p.Nodes[0].HTTP, "admin", "nodes")), "not a node's admin address")
}

func refusesADirectory(p pair) {
	joiner := p.NewNode(3, "--wal", p.TempDir())
	joiner.Launch()
	wantRefusal(p, joiner.Process, "its --wal is a directory")
}

func TestANodeWithADirectoryStaysAlone(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 1, "--wal", t.TempDir())
	call(t, 201, c.Nodes[0].HTTP, "PUT /t", "")
	call(t, 200, c.Nodes[0].HTTP, "POST /t", "kept")
	second := c.NewNode(2)
	c.Nodes[0].Crash()
	second.Launch()
	wantRefusal(t, second.Process, "node 1 cannot share the cluster")
	c.Nodes[0].Start()
	c.Nodes[0].Stop()
	second.Start()
	checktest.Equal(t, "the record", call(t, 200, second.HTTP, "GET /t?format=raw", "").body, "kept")
}
