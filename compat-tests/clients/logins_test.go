package clients

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	franzscram "github.com/twmb/franz-go/pkg/sasl/scram"
	"github.com/xdg-go/scram"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const user, password = "alice", "open sesame"

// A login is one way in.
type login struct {
	broker, mechanism, user, password string
	authority                         string // a PEM file, or empty for no TLS
}

func rootOf(broker string) login {
	return login{broker: broker, mechanism: "PLAIN", user: "root", password: harness.RootToken}
}

func (l login) protocol() string {
	if l.authority != "" {
		return "SASL_SSL"
	}
	return "SASL_PLAINTEXT"
}

func (l login) tls(t testing.TB) *tls.Config {
	if l.authority == "" {
		return nil
	}
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(readFile(t, l.authority))
	return config
}

// properties returns a file for Java.
func (l login) properties(t testing.TB) string {
	module := "scram.ScramLoginModule"
	if l.mechanism == "PLAIN" {
		module = "plain.PlainLoginModule"
	}
	text := fmt.Sprintf("bootstrap.servers=%s\nsecurity.protocol=%s\nsasl.mechanism=%s\nsasl.jaas.config=org.apache.kafka.common.security.%s required username=%q password=%q;\n",
		l.broker, l.protocol(), l.mechanism, module, l.user, l.password)
	if l.authority != "" {
		text += "ssl.truststore.type=PEM\nssl.truststore.location=" + filepath.ToSlash(l.authority)
	}
	file := filepath.Join(t.TempDir(), "client.properties")
	checktest.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	return file
}

func (l login) franz(t testing.TB, options ...kgo.Opt) *kgo.Client {
	salted := franzscram.Auth{User: l.user, Pass: l.password}
	return newFranz(t, l.broker, append(options, kgo.DialTLSConfig(l.tls(t)), kgo.SASL(map[string]sasl.Mechanism{
		"PLAIN": plain.Auth{User: l.user, Pass: l.password}.AsMechanism(), "SCRAM-SHA-256": salted.AsSha256Mechanism(), "SCRAM-SHA-512": salted.AsSha512Mechanism(),
	}[l.mechanism]))...)
}

// addUser makes one who has a password for both mechanisms, and may use the topics and groups under a prefix.
func addUser(t testing.TB, root login, name, prefix string) {
	admin, ctx := kadm.NewClient(root.franz(t)), harness.Context(t)
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		altered, err := admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: name, Mechanism: mechanism, Iterations: 4096, Password: password}})
		checktest.NoError(t, err)
		checktest.NoError(t, altered.Error())
	}
	_, err := admin.CreateACLs(ctx, kadm.NewACLs().Allow("User:"+name).AllowHosts("*").Topics(prefix).Groups(prefix).
		ResourcePatternType(kadm.ACLPatternPrefixed).Operations(kadm.OpRead, kadm.OpWrite))
	checktest.NoError(t, err)
}

// loggingIn has each client write "hello" to an empty topic, and return what it reads there.
var loggingIn = map[string]func(t *testing.T, l login, topic string) string{
	"java": func(t *testing.T, l login, topic string) string {
		return harness.Run(t, harness.Java(t, "testdata/java/Login.java", l.properties(t), topic))
	},
	"confluent-kafka-python": pythonLogin("confluent-kafka-python"),
	"kafka-python":           pythonLogin("kafka-python"),
	"kcat": func(t *testing.T, l login, topic string) string {
		args := []string{"-t", topic, "-X", "security.protocol=" + l.protocol(), "-X", "sasl.mechanism=" + l.mechanism, "-X", "sasl.username=" + l.user, "-X", "sasl.password=" + l.password}
		if l.authority != "" {
			args = append(args, "-X", "ssl.ca.location="+l.authority)
		}
		producer := kcat(t, l.broker, append(args, "-P")...)
		producer.Stdin = strings.NewReader("hello")
		harness.Run(t, producer)
		return harness.Run(t, kcat(t, l.broker, append(args, "-C", "-c", "1")...))
	},
	"franz-go": func(t *testing.T, l login, topic string) string {
		client := l.franz(t, kgo.DefaultProduceTopic(topic), kgo.ConsumeTopics(topic), kgo.ConsumerGroup(topic))
		checktest.NoError(t, client.ProduceSync(harness.Context(t), kgo.StringRecord("hello")).FirstErr())
		fetches := client.PollFetches(harness.Context(t))
		checktest.NoError(t, fetches.Err())
		return string(fetches.Records()[0].Value)
	},
	"sarama":              saramaLogin(sarama.SASLHandshakeV1),
	"sarama-handshake-v0": saramaLogin(sarama.SASLHandshakeV0),
}

func pythonLogin(client string) func(*testing.T, login, string) string {
	return func(t *testing.T, l login, topic string) string {
		return harness.Run(t, harness.Python(t, readFile(t, requirements), "testdata/python/login.py",
			client, l.broker, topic, l.protocol(), l.mechanism, l.user, l.password, l.authority))
	}
}

func saramaLogin(handshake int16) func(*testing.T, login, string) string {
	return func(t *testing.T, l login, topic string) string {
		config := sarama.NewConfig()
		config.Producer.Return.Successes, config.ApiVersionsRequest = true, handshake > 0
		config.Net.TLS.Enable, config.Net.TLS.Config = l.authority != "", l.tls(t)
		credentials := &config.Net.SASL
		credentials.Enable, credentials.Version, credentials.Mechanism, credentials.User, credentials.Password = true, handshake, sarama.SASLMechanism(l.mechanism), l.user, l.password
		credentials.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient {
			return &saramaSCRAM{hash: map[string]scram.HashGeneratorFcn{"SCRAM-SHA-256": scram.SHA256, "SCRAM-SHA-512": scram.SHA512}[l.mechanism]}
		}
		producer, err := sarama.NewSyncProducer([]string{l.broker}, config)
		checktest.NoError(t, err)
		defer producer.Close()
		_, offset, err := producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Value: sarama.StringEncoder("hello")})
		checktest.NoError(t, err)
		consumer, err := sarama.NewConsumer([]string{l.broker}, config)
		checktest.NoError(t, err)
		defer consumer.Close()
		partition, err := consumer.ConsumePartition(topic, 0, offset)
		checktest.NoError(t, err)
		defer partition.Close()
		return string((<-partition.Messages()).Value)
	}
}

// saramaSCRAM is what sarama leaves to its users.
type saramaSCRAM struct {
	*scram.ClientConversation
	hash scram.HashGeneratorFcn
}

func (s *saramaSCRAM) Begin(user, password, actAs string) error {
	client, err := s.hash.NewClient(user, password, actAs)
	if err == nil {
		s.ClientConversation = client.NewConversation()
	}
	return err
}

func TestLogins(t *testing.T) {
	t.Parallel()
	certificate, key := harness.Certificate(t)
	open := harness.FreeAddress(t)
	node := harness.StartNode(t, harness.Directory(t.TempDir()),
		harness.Secured("--tls-certificate", certificate, "--tls-key", key, "--kafka-internal-listen", open, "--tls-except=kafka-internal,admin")...)
	addUser(t, rootOf(open), user, "own-")
	token := strings.TrimSpace(harness.Run(t, harness.Pico(t, "auth", "issue", "shop", "--prefix=own-", "--allow=read,write", "--admin-endpoint", node.Admin, "--token", harness.RootToken)))
	admin := kadm.NewClient(rootOf(open).franz(t))
	ways := []login{
		{open, "PLAIN", user, password, ""}, {open, "SCRAM-SHA-256", user, password, ""}, {open, "SCRAM-SHA-512", "shop", token, ""},
		{node.Kafka, "PLAIN", "shop", token, certificate}, {node.Kafka, "SCRAM-SHA-256", "shop", token, certificate}, {node.Kafka, "SCRAM-SHA-512", user, password, certificate},
	}
	var running sync.WaitGroup
	for name, logIn := range loggingIn {
		running.Go(func() {
			for i, l := range ways {
				t.Run(name+"/"+l.protocol()+"/"+l.mechanism, func(t *testing.T) {
					topic := fmt.Sprint("own-", name, i)
					_, err := admin.CreateTopic(harness.Context(t), 1, 1, nil, topic)
					checktest.NoError(t, err)
					checktest.Equal(t, "the record", strings.TrimSpace(logIn(t, l, topic)), "hello")
				})
			}
		})
	}
	running.Wait()
}

func TestJavaLogsInAgainAsItsSessionEnds(t *testing.T) {
	t.Parallel()
	// With a write for each record, it takes at least five sessions.
	store := harness.Directory(t.TempDir())
	store.URL += "?batchInterval=100"
	node := harness.StartNode(t, store, harness.Secured("--sasl-max-session=1s")...)
	output := harness.Run(t, harness.KafkaTool(t, "org.apache.kafka.tools.ProducerPerformance", "--topic", "t", "--num-records", "50", "--throughput", "-1",
		"--record-size", "1", "--print-metrics", "--command-config", rootOf(node.Kafka).properties(t),
		"--command-property", "batch.size=0", "max.in.flight.requests.per.connection=1"))
	var renewed float64
	_, metric, _ := strings.Cut(output, "successful-reauthentication-total")
	_, metric, _ = strings.Cut(metric, " : ")
	if _, err := fmt.Sscan(metric, &renewed); err != nil || renewed < 1 || !strings.Contains(output, "50 records sent") {
		t.Errorf("it logged in again %v times: %v\n%s", renewed, err, output)
	}
}

func TestToolsForUsersAndACLs(t *testing.T) {
	t.Parallel()
	k := tools{t: t, node: harness.StartNode(t, harness.Directory(t.TempDir()), harness.Secured()...)}
	asRoot := "--command-config " + rootOf(k.node.Kafka).properties(t) + " "
	k.run(topicsTool, asRoot+"--create --topic orders")
	k.prints(configsTool, asRoot+"--alter --user alice --add-config SCRAM-SHA-512=[iterations=8192,password=secret]", "Completed updating config for user alice.")
	k.prints(configsTool, asRoot+"--alter --user alice --add-config producer_byte_rate=1000000", "Completed updating config for user alice.")
	k.prints(configsTool, asRoot+"--describe --user alice",
		"Quota configs for user-principal 'alice' are producer_byte_rate=1000000.0", "SCRAM credential configs for user-principal 'alice' are SCRAM-SHA-512=iterations=8192")

	alice := login{broker: k.node.Kafka, mechanism: "SCRAM-SHA-512", user: "alice", password: "secret"}
	write := func() error {
		return alice.franz(t, kgo.DisableIdempotentWrite(), kgo.RecordRetries(1)).ProduceSync(harness.Context(t), &kgo.Record{Topic: "orders"}).FirstErr()
	}
	wantRefusal := func(code string) {
		t.Helper()
		if err := write(); err == nil || !strings.Contains(err.Error(), code) {
			t.Errorf("got %v, want %s", err, code)
		}
	}
	wantRefusal("TOPIC_AUTHORIZATION_FAILED")
	const acl = "--allow-principal User:alice --operation Write --topic ord --resource-pattern-type prefixed"
	k.run(aclsTool, asRoot+"--add "+acl)
	k.prints(aclsTool, asRoot+"--list --topic orders --resource-pattern-type match",
		"Current ACLs for resource `ResourcePattern(resourceType=TOPIC, name=ord, patternType=PREFIXED)`:",
		"(principal=User:alice, host=*, operation=WRITE, permissionType=ALLOW)")
	checktest.NoError(t, write())
	k.run(aclsTool, asRoot+"--remove --force "+acl)
	wantRefusal("TOPIC_AUTHORIZATION_FAILED")
	k.prints(configsTool, asRoot+"--alter --user alice --delete-config SCRAM-SHA-512", "Completed updating config for user alice.")
	if err := alice.franz(t).Ping(harness.Context(t)); err == nil || !strings.Contains(err.Error(), "SASL_AUTHENTICATION_FAILED") {
		t.Errorf("with no password, a login gets %v", err)
	}
}
