package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pico/pico/internal/checktest"
)

// Kafka is a real Apache Kafka: one process that is both broker and controller.
type Kafka struct {
	*Process // the latest

	Address    string // host:port
	TLSAddress string // set by [NewTimedKafkaWithTLS]
	Data       string // its folder

	t          testing.TB
	properties string
	jvm        []string
}

// NewKafka formats a new cluster. It uses Kafka's defaults, except for the settings that a single broker needs and the
// given name=value pairs.
func NewKafka(t testing.TB, settings ...string) *Kafka {
	t.Helper()
	return newKafka(t, FreeAddress(t), "", settings)
}

// NewTimedKafka is [NewKafka] with the heap and the collector of Kafka's own start script.
// The other constructors use a JVM that starts sooner but runs slower.
func NewTimedKafka(b *testing.B, settings ...string) *Kafka {
	b.Helper()
	k := NewKafka(b, settings...)
	k.jvm = serverJVM
	return k
}

var serverJVM = []string{
	"-Xmx1G", "-Xms1G", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
	"-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15",
}

// NewTimedKafkaWithTLS is [NewTimedKafka] with a second listener, which takes TLS.
func NewTimedKafkaWithTLS(b *testing.B, settings ...string) *Kafka {
	b.Helper()
	certificateFile, keyFile := Certificate(b)
	certificate, err := os.ReadFile(certificateFile)
	checktest.NoError(b, err)
	key, err := os.ReadFile(keyFile)
	checktest.NoError(b, err)
	checktest.NoError(b, os.WriteFile(keyFile, append(key, certificate...), 0o600))
	address := FreeAddress(b)
	k := newKafka(b, FreeAddress(b), ",SSL://"+address, append([]string{
		"listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL", "ssl.keystore.type=PEM", "ssl.keystore.location=" + keyFile,
	}, settings...))
	k.TLSAddress, k.jvm = address, serverJVM
	return k
}

// NewSecuredKafka is [NewKafka] with an authorizer, and SASL at its address. The user root may do anything.
func NewSecuredKafka(t testing.TB, rootPassword string, settings ...string) *Kafka {
	t.Helper()
	const scram = ".sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;"
	address := FreeAddress(t)
	k := newKafka(t, FreeAddress(t), ",SASL_PLAINTEXT://"+address, append([]string{
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users=User:root;User:ANONYMOUS", // the second is the broker itself
		"listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
		"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		`listener.name.sasl_plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_root="` + rootPassword + `";`,
		"listener.name.sasl_plaintext.scram-sha-256" + scram, "listener.name.sasl_plaintext.scram-sha-512" + scram,
	}, settings...))
	k.Address = address
	return k
}

// NewLinkedKafka is [NewKafka] with a second listener, which clients can reach only through the returned link.
func NewLinkedKafka(t testing.TB, settings ...string) (*Kafka, *Link) {
	t.Helper()
	direct, hidden := FreeAddress(t), FreeAddress(t)
	link := StartLink(t, hidden)
	return newKafka(t, direct, ",LINKED://"+hidden, append([]string{
		"listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,LINKED:PLAINTEXT",
		"advertised.listeners=PLAINTEXT://" + direct + ",LINKED://" + link.Address,
	}, settings...)), link
}

func newKafka(t testing.TB, address, moreListeners string, settings []string) *Kafka {
	t.Helper()
	k := &Kafka{t: t, jvm: briefJVM, Address: address, Data: t.TempDir(), properties: filepath.Join(t.TempDir(), "server.properties")}
	controller := FreeAddress(t)
	lines := append([]string{
		"process.roles=broker,controller",
		"node.id=1",
		"controller.quorum.voters=1@" + controller,
		"controller.listener.names=CONTROLLER",
		fmt.Sprintf("listeners=PLAINTEXT://%s,CONTROLLER://%s%s", k.Address, controller, moreListeners),
		"log.dirs=" + filepath.ToSlash(k.Data),
		"offsets.topic.replication.factor=1",
		"transaction.state.log.replication.factor=1",
		"transaction.state.log.min.isr=1",
		"share.coordinator.state.topic.replication.factor=1",
		"share.coordinator.state.topic.min.isr=1",
		"group.initial.rebalance.delay.ms=0",
	}, settings...)
	checktest.NoError(t, os.WriteFile(k.properties, []byte(strings.Join(lines, "\n")), 0o644))
	Run(t, JavaClass(t, KafkaClassPath(t), "kafka.tools.StorageTool", "format", "--cluster-id", "cGljby1jb21wYXQtdGVzdA", "--config", k.properties))
	return k
}

// Launch starts the process, and does not wait for it to serve.
func (k *Kafka) Launch() {
	k.t.Helper()
	k.Process = Start(k.t, exec.Command(Program(k.t, "java"), slices.Concat(k.jvm, []string{
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
		"-cp", KafkaClassPath(k.t), "kafka.Kafka", k.properties,
	})...))
}

// Start starts the process, and waits until it serves.
func (k *Kafka) Start() {
	k.t.Helper()
	k.Launch()
	k.Await(func() error {
		if !strings.Contains(k.Stderr(), "Kafka Server started") {
			return errors.New("the broker has not started")
		}
		return nil
	})
}

// KafkaTool returns a command that runs the main class of one of Kafka's tools,
// with the heap that its script would give it.
func KafkaTool(t testing.TB, class string, args ...string) *exec.Cmd {
	t.Helper()
	return exec.Command(Program(t, "java"), append([]string{
		"-Xmx512M", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", KafkaClassPath(t), class,
	}, args...)...)
}
