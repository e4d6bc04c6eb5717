package cli

import (
	"encoding/json"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

func connectKafka(t *testing.T, node *pico) *kadm.Client {
	client, err := kgo.NewClient(kgo.SeedBrokers(node.place("kafka")))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return kadm.NewClient(client)
}

// fallBehind leaves the group billing two offsets behind in the topic orders.
func fallBehind(t *testing.T, node *pico) {
	wantCall(t, "PUT", node.place("http")+"/orders", "", 201, "")
	for range 3 {
		wantCall(t, "POST", node.place("http")+"/orders", "tea", 200, "")
	}
	if err := connectKafka(t, node).CommitAllOffsets(t.Context(), "billing", kadm.OffsetsList{{Topic: "orders", At: 1, LeaderEpoch: -1}}.Offsets()); err != nil {
		t.Fatal(err)
	}
}

func TestMetrics(t *testing.T) {
	alerts, _ := os.ReadFile("../../../../deploy/alerts.yml")
	manual, _ := os.ReadFile("../../../../docs/reference/monitoring.md")
	node := serveClients(t)
	fallBehind(t, node)
	wantCall(t, "GET", node.place("http")+"/orders?count=1&format=raw", "", 200, "tea")
	wantCall(t, "POST", node.place("http")+"/missing", "tea", 404, "")
	if _, err := connectKafka(t, node).DeleteTopic(t.Context(), "missing"); err == nil {
		t.Error("a missing topic was deleted")
	}
	_, scrape := call(t, "GET", node.place("admin")+"/metrics", "")
	for _, sample := range []string{
		`ready 1`, `storage_failing 0`, `shards 1024`, `log_batches_total 3`, `log_acknowledgement_seconds_count 3`, `read_bytes_total 3`, `group_lag{group="billing"} 2`,
		`http_request_duration_seconds_count{operation="append"} 4`, `http_errors_total{code="404",operation="append"} 1`,
		`kafka_request_duration_seconds_count{api="OffsetCommit"} 1`, `kafka_errors_total{api="DeleteTopics",code="UNKNOWN_TOPIC_OR_PARTITION"} 1`,
		`database_request_duration_seconds_count{kind="write"} [1-9]\d*`, `store_bytes_total{operation="put",store="data"} [1-9]\d+`, `upkeep_backlog{work="collection"} 0`,
	} {
		if !regexp.MustCompile(`(?m)^pico_` + sample + `$`).MatchString(scrape) {
			t.Errorf("no sample is pico_%s", sample)
		}
	}
	if problems, err := promlint.New(strings.NewReader(scrape)).Lint(); err != nil || len(problems) > 0 || strings.Contains(scrape, "orders") {
		t.Errorf("%v, %v, or a label names a topic", problems, err)
	}
	for _, family := range regexp.MustCompile(`# TYPE pico_(\w+)`).FindAllStringSubmatch(scrape, -1) {
		if !strings.Contains(string(manual), "`"+family[1]+"`") {
			t.Errorf("the manual lacks %s", family[1])
		}
	}
	names := regexp.MustCompile(`pico_\w+`).FindAllString(string(alerts), -1)
	for _, name := range names {
		if !strings.Contains(scrape, "\n"+name) && !strings.HasPrefix(name, "pico_tls_") { // this node has no certificate
			t.Errorf("an alert uses %s, which a healthy node lacks", name)
		}
	}
	if len(names) == 0 {
		t.Error("there are no alerts")
	}
}

func TestAdminGroups(t *testing.T) {
	node := serveClients(t)
	t.Setenv("PICO_ADMIN_ENDPOINT", node.place("admin"))
	fallBehind(t, node)
	run(t, "admin groups", "").wantOutput("GROUP    TYPE     STATE\nbilling  classic  Empty\n")
	run(t, "admin group billing", "").wantOutput("TOPIC   PARTITION  COMMITTED  END  LAG\norders  0          1          3    2\n")
	run(t, "admin group nobody", "").wantFailure(exitNotFound, "nobody")
}

func TestEveryLineOfAJSONLogIsAnObject(t *testing.T) {
	isolate(t)
	node := launch(t, "serve", "--log-format=JSON", "--log-level=WARN")
	node.await(&node.stderr, "\n")
	var first struct{ Msg, HTTP string }
	if err := json.Unmarshal([]byte(node.stderr.String()), &first); err != nil || first.Msg != "Pico is ready." {
		t.Fatalf("%v: %s", err, &node.stderr)
	}
	wantCall(t, "PUT", first.HTTP+"/orders", "", 201, "")

	rival := run(t, "serve --log-format=json", "")
	var last struct{ Level, Error string }
	if err := json.Unmarshal([]byte(rival.stderr.String()), &last); err != nil || rival.code == 0 || last.Level != "ERROR" || last.Error == "" {
		t.Errorf("exit code %d, %v: %s", rival.code, err, &rival.stderr)
	}
	wantRefusal(t, exitUsage, []string{"--log-format=xml"}, "neither text nor json")
}

func TestAPageOfAnotherOriginGetsNothingFromTheAdminAddress(t *testing.T) {
	node := serveClients(t)
	wantCall(t, "PUT", node.place("http")+"/orders", "", 201, "")
	for site, want := range map[string]int{"cross-site": 403, "same-site": 403, "same-origin": 200, "none": 200} {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, node.place("admin")+"/api/orders", nil)
		request.Header.Set("Sec-Fetch-Site", site)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		if response.Body.Close(); response.StatusCode != want {
			t.Errorf("a request from %s got %d, want %d", site, response.StatusCode, want)
		}
	}
}
