package deploy

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const (
	byoFile    = "deploy/byo/docker-compose.yml"
	byoExample = "deploy/byo/.env.example"
	partitions = 32 // so that each node leads some
)

// addresses are a node's, as docs/tasks/run-in-docker.md has them.
type addresses struct{ hostKafka, hostHTTP, hostAdmin, kafka, http string }

func setUps() map[string][]addresses {
	single := []addresses{{"127.0.0.1:9092", "127.0.0.1:4437", "127.0.0.1:9090", "pico:19092", "pico:4437"}}
	return map[string][]addresses{
		"docker-compose.yml":             single,
		"deploy/lite/docker-compose.yml": single,
		byoFile:                          single,
		"deploy/cluster/docker-compose.yml": {
			{"127.0.0.1:9092", "127.0.0.1:4437", "127.0.0.1:9090", "pico-1:19092", "pico-1:4437"},
			{"127.0.0.1:9093", "127.0.0.1:4438", "127.0.0.1:9091", "pico-2:19092", "pico-2:4437"},
		},
	}
}

func TestFilesKeepTheRules(t *testing.T) {
	source, err := filepath.Abs(root)
	checktest.NoError(t, err)
	for file := range setUps() {
		services, oneShot := loadServices(t, file, read(t, byoExample)), map[string]bool{}
		for _, each := range services {
			for other, dependency := range each.DependsOn {
				oneShot[other] = oneShot[other] || dependency.Condition == "service_completed_successfully"
			}
		}
		for name, each := range services {
			require := func(holds bool, what string) {
				if !holds {
					t.Errorf("%s: %s must %s", file, name, what)
				}
			}
			for _, port := range each.Ports {
				require(port.HostIP == "127.0.0.1", "publish "+port.Published+" on loopback")
			}
			require(oneShot[name] || len(each.Healthcheck.Test) > 1, "have a health check")
			if each.Environment["RUSTFS_VOLUMES"] != "" {
				require(each.Environment["RUSTFS_NEW_BUCKET_DURABILITY_MODE"] == "strict", "sync what it acknowledges")
			}
			if file == byoFile {
				require(len(each.Volumes) == 1 && each.Volumes[0].Source == filepath.Join(source, "deploy/byo/certs") &&
					each.Volumes[0].Target == each.Environment["SSL_CERT_DIR"], "trust the authorities in its folder certs")
			}
			if each.Build == nil {
				require(regexp.MustCompile(`:\d+\.\d+`).MatchString(each.Image), "pin its image")
				require(oneShot[name] || len(each.Volumes) > 0, "keep its data in a volume")
				require(len(each.Ports) == 0, "publish nothing, as its password is public")
				continue
			}
			grace, _ := time.ParseDuration(each.StopGracePeriod)
			timeout, err := time.ParseDuration(each.Environment["PICO_SHUTDOWN_TIMEOUT_SEC"] + "s")
			require(err == nil && grace > timeout, "have longer to stop than its shutdown timeout")
			require(each.Build.Context == source, "be built from the top of the tree")
			require(each.Environment["AWS_EC2_METADATA_DISABLED"] == "true", "not look for EC2's metadata")
			require(each.Environment["PICO_INSECURE_ALLOW_REMOTE"] == "true", "be allowed to listen beyond loopback")
		}
	}
}

func TestMissingVariableIsNamed(t *testing.T) {
	for _, name := range []string{"PICO_META_URL", "PICO_STORAGE", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"} {
		p := harness.Start(t, composeConfig(t, byoFile, strings.Replace(read(t, byoExample), "\n"+name, "\n#", 1)))
		if code := p.Wait(); code == 0 || !strings.Contains(p.Stderr(), name) || !strings.Contains(p.Stderr(), "set it in .env") {
			t.Errorf("without %s: exit code %d and %q", name, code, p.Stderr())
		}
	}
}

func TestSetUpsServe(t *testing.T) {
	for file, nodes := range setUps() {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			harness.Program(t, "curl")
			s := loadStack(t, file)
			s.up()
			written := write(t, s, nodes)
			wantRecords(t, s, nodes, written)
			s.stopNodes()
			s.up()
			wantRecords(t, s, nodes, written)
		})
	}
}

// loadStack also starts the services that a user would bring.
func loadStack(t *testing.T, file string) *stack {
	if file != byoFile {
		return newStack(t, loadServices(t, file, ""))
	}
	own := harness.NewCluster(t)
	dotEnv := strings.Join(append(own.Store.Env, "PICO_META_URL="+own.Postgres.URL("pico"), "PICO_STORAGE="+own.Store.URL), "\n")
	s := newStack(t, loadServices(t, file, dotEnv))
	for _, address := range hostAndPort.FindAllString(dotEnv, -1) {
		s.listeners[address] = address // these are already where they run
	}
	return s
}

// way is one node as it is seen from one network.
type way struct {
	network     network
	kafka, http string
}

func ways(s *stack, nodes []addresses) (all []way) {
	for _, n := range nodes {
		all = append(all, way{s.host(), n.hostKafka, n.hostHTTP}, way{s.containers(), n.kafka, n.http})
	}
	return all
}

func (w way) client(t *testing.T, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(w.kafka), kgo.Dialer(w.network.dial), kgo.MetadataMinAge(50*time.Millisecond),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.FetchMaxWait(100*time.Millisecond))...)
	checktest.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// call returns the body of a 200.
func (n network) call(t *testing.T, method, url, body string) (string, error) {
	request, err := http.NewRequestWithContext(harness.Context(t), method, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	response, err := (&http.Transport{DialContext: n.dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s %s: %s: %s", method, url, response.Status, answer)
	}
	return string(answer), err
}

func (n network) get(t *testing.T, url string) string {
	t.Helper()
	body, err := n.call(t, http.MethodGet, url, "")
	checktest.NoError(t, err)
	return body
}

func awaitShares(t *testing.T, s *stack, nodes []addresses) {
	for _, n := range nodes {
		harness.Eventually(t, func() error {
			var cluster struct{ NodesUp, UnownedShards, MovingShards int }
			var all struct{ Nodes []harness.NodeStatus }
			checktest.NoError(t, json.Unmarshal([]byte(s.host().get(t, "http://"+n.hostAdmin+"/admin/nodes")), &all))
			checktest.NoError(t, json.Unmarshal([]byte(s.host().get(t, "http://"+n.hostAdmin+"/admin/cluster")), &cluster))
			idle := slices.ContainsFunc(all.Nodes, func(n harness.NodeStatus) bool { return n.Shards == 0 })
			if idle || len(all.Nodes) != len(nodes) || cluster.NodesUp != len(nodes) || cluster.UnownedShards+cluster.MovingShards > 0 {
				return fmt.Errorf("the cluster is %+v, %+v", cluster, all)
			}
			return nil
		})
	}
}

// write appends by each way and protocol, and returns the values that every partition then has.
func write(t *testing.T, s *stack, nodes []addresses) (values []string) {
	awaitShares(t, s, nodes)
	for i, w := range ways(s, nodes) {
		client := w.client(t)
		if i == 0 {
			_, err := kadm.NewClient(client).CreateTopic(harness.Context(t), partitions, -1, nil, "orders")
			checktest.NoError(t, err)
		}
		var records []*kgo.Record
		for p := range int32(partitions) {
			records = append(records, &kgo.Record{Topic: "orders", Partition: p, Value: []byte(w.kafka)})
		}
		checktest.NoError(t, client.ProduceSync(harness.Context(t), records...).FirstErr())
		var appends errgroup.Group // together, as each waits for a write to the bucket
		for p := range partitions {
			appends.Go(func() error {
				_, err := w.network.call(t, http.MethodPost, fmt.Sprintf("http://%s/orders?partition=%d", w.http, p), w.http)
				return err
			})
		}
		checktest.NoError(t, appends.Wait())
		client.Close()
		values = append(values, w.kafka, w.http)
	}
	return values
}

// wantRecords reads every partition by each way and protocol.
func wantRecords(t *testing.T, s *stack, nodes []addresses, want []string) {
	awaitShares(t, s, nodes)
	for _, w := range ways(s, nodes) {
		client, ctx := w.client(t, kgo.ConsumeTopics("orders")), harness.Context(t)
		var got [partitions][]string
		for count := 0; count < partitions*len(want); {
			fetches := client.PollFetches(ctx)
			checktest.NoError(t, fetches.Err())
			for record := range fetches.RecordsAll() {
				got[record.Partition] = append(got[record.Partition], string(record.Value))
				count++
			}
		}
		client.Close()
		for p, overKafka := range got {
			overHTTP := strings.Fields(w.network.get(t, fmt.Sprintf("http://%s/orders?partition=%d&format=lines", w.http, p)))
			if !slices.Equal(overKafka, want) || !slices.Equal(overHTTP, want) {
				t.Fatalf("partition %d has %q at %s and %q at %s, want %q", p, overKafka, w.kafka, overHTTP, w.http, want)
			}
		}
	}
}
