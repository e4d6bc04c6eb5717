package http_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/brokertest"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

// unsized hides a reader's length, so that the client sends it in chunks.
func unsized(text string) io.Reader { return io.MultiReader(strings.NewReader(text)) }

func TestBodyIsStoredAsItCame(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "", "Content-Type: application/json").want(201)
	for seq, body := range []string{"a=1&b=%20", "\ufeffone\r\ntwo\r\n", "\x00\xff\xfe", ""} {
		a.do("POST /t", body, "Content-Type: application/x-www-form-urlencoded").want(200)
		a.do(fmt.Sprintf("GET /t?format=raw&seq=%d", seq), "").want(200, "Content-Type: application/json").wantBody(body)
	}
}

func TestAppendIsABatchThatKafkaAccepts(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	stamp := a.do("POST /t", "", "Pico-Key: ").want(200).header.Get("Pico-Timestamp")
	a.do("GET /t", "").wantBody(`[{"seq":0,"timestamp":` + stamp + `,"key":"","headers":{},"body":""}]` + "\n")
	page, err := a.partition("t", 0).Read(t.Context(), core.Read{AtLeastOne: true})
	if err != nil {
		t.Fatal(err)
	}
	if _, _, err := (batch.Rules{}).Admit([]byte(string(page.Batches[0])), 0); err != nil {
		t.Error(err)
	}
}

func TestLines(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	for _, body := range []string{
		"één\n two \n3\n", "één\n two \n3", "één\r\n two \r\n3\r\n", "\n\r\néén\n\n two \r\n3\r\n\r\n", "\ufefféén\n two \n3\n",
	} {
		from := a.do("POST /t?lines", body).want(200).header.Get("Pico-Start-Seq")
		a.do("GET /t?seq="+from, "").wantValues("één", " two ", "3")
	}
	for body, mention := range map[string]string{
		"": "no records", "\r\n\n": "no records", "a\rb\r": "CR alone", "\xff\xfea\x00\n\x00": "UTF-16", "\xfe\xff\x00a\x00\n": "UTF-16",
	} {
		a.do("POST /t?lines", body).wantError(400, "bad_request", mention)
	}
	a.do("POST /t?lines=maybe", "a").wantError(400, "bad_request", "lines must be")
	a.do("POST /t?lines=false", "a\nb").want(200, "Pico-Start-Seq: 15", "Pico-Next-Seq: 16")
	a.do("POST /t?Lines=TRUE", "a\nb", "Pico-Key: k").want(200, "Pico-Next-Seq: 18")
	if body := a.do("GET /t?seq=16", "").body; strings.Count(body, `"key":"k"`) != 2 {
		t.Errorf("not every line has the key: %s", body)
	}
}

func TestKeysGoWhereKafkaProducersPutThem(t *testing.T) {
	const partitions = 7
	a := start(t)
	a.do("PUT /t", "", "Pico-Partitions: 7").want(201)
	kafka := kgo.StickyKeyPartitioner(nil).ForTopic("t")
	random := rand.New(rand.NewPCG(1, 2))
	for length := range 60 {
		key := make([]byte, length)
		for i := range key {
			key[i] = "az09-\x80\xc3\xff"[random.IntN(8)]
		}
		want := strconv.Itoa(kafka.Partition(&kgo.Record{Key: key}, partitions))
		body := strconv.Itoa(length)
		seq := a.do("POST /t", body, "Pico-Key: "+string(key)).want(200, "Pico-Partition: "+want).header.Get("Pico-Start-Seq")
		a.do("GET /t?partition="+want+"&seq="+seq, "").wantValues(body)
	}
}

func TestPartitions(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "", "Pico-Partitions: 2").want(201)
	for _, partition := range []string{"0", "1"} {
		a.do("POST /t?partition="+partition, partition, "Pico-Key: k").want(200, "Pico-Partition: "+partition, "Pico-Start-Seq: 0")
		a.do("GET /t?partition="+partition, "").wantValues(partition)
	}
	a.do("GET /t", "").wantError(400, "bad_request", "?partition=N")
	for _, request := range []string{"GET /t?partition=2", "POST /t?partition=-1", "POST /t?partition=4294967296"} {
		a.do(request, "").wantError(400, "bad_request", "from 0 to 1")
	}
	a.do("POST /t", "x", "Pico-Key: a", "Pico-Key: b").wantError(400, "bad_request", "2 times")
	used := map[string]bool{}
	for i := 0; i < 100 && len(used) < 2; i++ {
		used[a.do("POST /t", "no key").want(200).header.Get("Pico-Partition")] = true
	}
	if !used["0"] || !used["1"] {
		t.Errorf("records with no key went only to %v", used)
	}
}

func TestRequestSizeLimit(t *testing.T) {
	const limit = 100_000
	for _, version := range []int{1, 2} {
		a := serve(t, brokertest.Start(t, brokertest.Options{}), limit)
		if version == 2 {
			a.useHTTP2()
		}
		a.do("PUT /t", "").want(201)
		largest := strings.Repeat("x", limit)
		a.do("POST /t", largest+"x").wantError(413, "too_large", "--max-request-size")
		a.send("POST /t", unsized(largest+"x")).wantError(413, "too_large", "--max-request-size")
		a.do("POST /t", largest).want(200, "Pico-Start-Seq: 0")
		a.send("POST /t", unsized(largest)).want(200, "Pico-Start-Seq: 1")
		a.do("GET /t?format=raw", "").wantBody(largest + largest)
	}
}

func TestOtherLimits(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	a.do("POST /t?lines", strings.Repeat("x\n", 1_000_001)).wantError(413, "too_large", "1000000 records")
	a.do("POST /t?lines", strings.Repeat("x\n", 3000), "Pico-Key: "+strings.Repeat("k", 30_000)).wantError(413, "too_large", "keys and bodies")
	a.do("POST /t", strings.Repeat("x", 2<<20)).want(200, "Pico-Start-Seq: 0") // over Kafka's default limit

	spec := broker.KafkaSpec("small", 1, config.Values{config.MaxMessageBytes: "1000"})
	if _, err := a.node.Broker.Topics().Create(t.Context(), auth.Trusted(), spec); err != nil {
		t.Fatal(err)
	}
	a.do("POST /small", strings.Repeat("x", 1000)).wantError(413, "too_large", "limit is 1000")
	a.do("POST /small", "x").want(200, "Pico-Start-Seq: 0")
}

func TestCutBodyStoresNothing(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	for _, rest := range []string{"Content-Length: 10\r\n\r\na\nb\n", "Transfer-Encoding: chunked\r\n\r\n4\r\na\nb\n\r\n"} {
		conn := a.dial()
		fmt.Fprint(conn, "POST /t?lines HTTP/1.1\r\nHost: pico\r\n"+rest)
		if err := conn.CloseWrite(); err != nil {
			t.Fatal(err)
		}
		if reply, _ := io.ReadAll(conn); !strings.HasPrefix(string(reply), "HTTP/1.1 400") {
			t.Errorf("got %s, want a 400", reply)
		}
	}
	a.do("HEAD /t", "").want(200, "Pico-Next-Seq: 0")
}

func (a *api) dial() *net.TCPConn {
	a.t.Helper()
	conn, err := new(net.Dialer).DialContext(a.t.Context(), "tcp", strings.TrimPrefix(a.url, "http://"))
	if err != nil {
		a.t.Fatal(err)
	}
	a.t.Cleanup(func() { conn.Close() })
	return conn.(*net.TCPConn)
}

// The bodies come to more than the budget, and share a connection's flow control.
func TestLargeAppendsOnOneHTTP2Connection(t *testing.T) {
	a := start(t)
	a.useHTTP2()
	a.do("PUT /t", "").want(201)
	body := strings.Repeat("x", 4<<20)
	var senders sync.WaitGroup
	for range 24 {
		senders.Go(func() { a.do("POST /t", body).want(200) })
	}
	senders.Wait()
	a.do("HEAD /t", "").want(200, "Pico-Next-Seq: 24")
}
