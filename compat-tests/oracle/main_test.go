package oracle

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

var (
	runningKafka = flag.String("kafka", "", "the address of a Kafka to use, with the settings of kafkaSettings, instead of starting one")
	seeds        = flag.Int("seeds", 6, "how many random sequences of each kind to run")
	update       = flag.Bool("update", false, "rewrite the list of differences in the docs")
)

// kafkaSettings only make it quicker.
var kafkaSettings = []string{
	"controller.quorum.append.linger.ms=0", "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1",
	"log.cleaner.backoff.ms=100", "log.initial.task.delay.ms=0", "log.retention.check.interval.ms=200",
	"group.consumer.assignment.interval.ms=0", "transaction.abort.timed.out.transaction.cleanup.interval.ms=200",
}

var (
	began = time.Now()
	// runName keeps the names of two runs on one Kafka apart.
	runName = strconv.FormatInt(began.Unix(), 36)
)

// brokers is what all scenarios share.
var brokers struct {
	sync.Mutex
	kafka, pico string
	advertised  []kmsg.ApiVersionsResponseApiKey // by Pico
	asked       map[apiVersion]bool
	cleanups    []func()
}

type apiVersion struct{ key, version int16 }

func TestMain(m *testing.M) {
	harness.Main(m)
	for _, cleanup := range slices.Backward(brokers.cleanups) {
		cleanup()
	}
	if missed := neverAsked(); len(missed) > 0 && flag.Lookup("test.run").Value.String() == "" {
		fmt.Println("FAIL: no scenario asks", missed)
		os.Exit(1)
	}
}

func neverAsked() (missed []string) {
	for _, api := range brokers.advertised {
		for version := api.MinVersion; version <= api.MaxVersion; version++ {
			if !brokers.asked[apiVersion{api.ApiKey, version}] {
				missed = append(missed, fmt.Sprintf("%s v%d", kmsg.NameForKey(api.ApiKey), version))
			}
		}
	}
	return missed
}

// lasting is a test whose folders and processes outlast it.
type lasting struct{ testing.TB }

func (lasting) Cleanup(cleanup func()) { brokers.cleanups = append(brokers.cleanups, cleanup) }

func (lasting) Failed() bool { return false }

func (t lasting) TempDir() string {
	folder, err := os.MkdirTemp("", "pico-oracle-")
	checktest.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(folder) })
	return folder
}

func startBrokers(t testing.TB) {
	brokers.Lock()
	defer brokers.Unlock()
	if brokers.advertised != nil {
		return
	}
	if brokers.kafka = *runningKafka; brokers.kafka == "" {
		kafka := harness.NewKafka(lasting{t}, kafkaSettings...)
		kafka.Start()
		brokers.kafka = kafka.Address
	}
	store := harness.Directory(lasting{t}.TempDir())
	brokers.pico = harness.StartNode(lasting{t}, store, "--upkeep-interval=200ms").Kafka
	for _, address := range []string{brokers.pico, brokers.kafka} {
		s := &side{TB: t, address: address}
		s.wakeCoordinators()
		if address == brokers.pico {
			brokers.advertised = peek(s, 0, &kmsg.ApiVersionsRequest{}).ApiKeys
		}
		s.hangUp()
	}
	brokers.asked = map[apiVersion]bool{}
}
