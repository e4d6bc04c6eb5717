package migrate

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/server"
)

func choose(list string) (chosen Names) {
	checktest.Must(0, chosen.UnmarshalText([]byte(list)))
	return chosen
}

// startPico returns the node's own address, whatever it advertises.
func startPico(t *testing.T, advertised string) Cluster {
	return Cluster{Seeds: []string{startPicoWith(t, advertised, server.Security{}).Kafka}}
}

func startPicoWith(t *testing.T, advertised string, security server.Security) server.Locations {
	ctx, stop := context.WithCancel(context.Background())
	ready, stopped := make(chan server.Locations, 1), make(chan error, 1)
	go func() {
		defer close(ready)
		stopped <- server.Run(ctx, server.Config{
			Data: checktest.Must(server.ChooseData("", "mem://", "")), HTTPListen: "127.0.0.1:0", KafkaListen: "127.0.0.1:0", AdminListen: "127.0.0.1:0",
			NodeID: 1, Slots: 1, DefaultPartitions: 1,
			Security: security, KafkaAdvertise: advertised, UpkeepInterval: time.Hour, ShutdownTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler), OnReady: func(p server.Locations) { ready <- p },
		})
	}()
	t.Cleanup(func() {
		if stop(); <-stopped != nil {
			t.Error("the node has failed")
		}
	})
	return <-ready
}

// A rig has a second Pico for its source, in which a test can put any batch at any offset. The
// compatibility tests have a real Kafka.
type rig struct {
	*testing.T
	config         Config
	source, target side

	mu   sync.Mutex
	said strings.Builder
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return newRigFrom(t, startPico(t, ""))
}

func newRigFrom(t *testing.T, source Cluster) *rig {
	r := &rig{T: t}
	r.config = Config{From: source, To: startPico(t, ""), Topics: choose(".*"), Say: func(format string, args ...any) {
		r.mu.Lock()
		defer r.mu.Unlock()
		fmt.Fprintf(&r.said, format+"\n", args...)
	}}
	own := r.open()
	r.source, r.target = own.source, own.target
	return r
}

func (r *rig) open() *Migration {
	m := checktest.Must(Open(r.Context(), r.config))
	r.Cleanup(m.Close)
	return m
}

func (r *rig) copy() error {
	m := r.open()
	if _, err := m.Plan(r.Context(), false, func([]Planned) error { return nil }); err != nil {
		return err
	}
	return m.Copy(r.Context(), false)
}

func (r *rig) verify() error  { return r.open().Verify(r.Context(), 0) }
func (r *rig) cutover() error { return r.open().Cutover(r.Context(), 0) }

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatalf("%v\n%s", err, r.heard())
	}
}

func (r *rig) heard() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.said.String()
}

// wantFailure finds the words in the error, or in what was said.
func (r *rig) wantFailure(err error, words string) {
	r.Helper()
	if err == nil || !strings.Contains(err.Error()+r.heard(), words) {
		r.Fatalf("got %v, want %q\n%s", err, words, r.heard())
	}
}

func (r *rig) wantSaid(words string) {
	r.Helper()
	if !strings.Contains(r.heard(), words) {
		r.Fatalf("%q is not in:\n%s", words, r.heard())
	}
}

// create takes configs as name=value.
func (r *rig) create(on side, name string, partitions int, configs ...string) {
	values := config.Values{}
	for _, c := range configs {
		name, value, _ := strings.Cut(c, "=")
		values[name] = value
	}
	checktest.Must(on.create(r.Context(), name, partitions, defaultReplicas, values, false))
}

// forgeable is the config of a topic that takes [rig.forge].
const forgeable = config.MirrorSource + "=test"

// forge appends to partition 0.
func (r *rig) forge(on side, name string, batches ...batch.Batch) {
	r.Helper()
	t := &topic{name: name, target: checktest.Must(on.ListTopics(r.Context(), name))[name]}
	l := payload{flow: &flow{partition: &partition{topic: t}}, after: r.span(on, name).end}
	for _, b := range batches {
		l.data = append(l.data, b...)
	}
	writer := &round{clusters: clusters{target: on}, progress: &progress{}, giveUp: func(_ *topic, err error) error {
		r.Log(err)
		return err
	}}
	writer.produce(r.Context(), 1, []payload{l}, func() {})
	r.check(l.failure())
}

func (r *rig) span(on side, name string) span {
	t := &topic{name: name}
	t.partitions = []*partition{{topic: t}}
	on.measure(r.Context(), t.partitions, targetSpan)
	r.check(t.partitions[0].unknown)
	return t.partitions[0].to
}

func (r *rig) trim(name string, start int64) {
	r.check(checktest.Must(r.source.DeleteRecords(r.Context(), at(name, start))).Error())
}

func at(name string, offset int64) (offsets kadm.Offsets) {
	offsets.Add(kadm.Offset{Topic: name, At: offset, LeaderEpoch: 3, Metadata: "note"})
	return offsets
}

// records are as "7 key=value", or for a tombstone "7 key".
func records(by *batch.Producer, texts ...string) batch.Batch {
	all := make([]batch.Record, len(texts))
	for i, text := range texts {
		var pair string
		checktest.Must(fmt.Sscan(text, &all[i].Offset, &pair))
		key, value, alive := strings.Cut(pair, "=")
		if all[i].Key, all[i].Timestamp = []byte(key), 1e12; alive {
			all[i].Value = []byte(value)
		}
	}
	return batch.Build(all, batch.Options{Codec: batch.LZ4, Producer: by, KeepOffsets: true})
}

func inTransaction(id int64) *batch.Producer { return &batch.Producer{ID: id, Transactional: true} }

func marker(offset, id int64, commit bool) batch.Batch {
	b := batch.Marker(id, 0, commit, 1e12)
	b.SetBaseOffset(offset)
	return b
}

func (r *rig) producer(to Cluster, options ...kgo.Opt) *kgo.Client {
	client := checktest.Must(kgo.NewClient(append(options, kgo.SeedBrokers(to.Seeds...), kgo.ProducerLinger(0), kgo.RecordPartitioner(kgo.ManualPartitioner()))...))
	r.Cleanup(client.Close)
	return client
}

func (r *rig) produce(to Cluster, name string, index int32) (*kgo.Record, error) {
	return r.producer(to).ProduceSync(r.Context(), &kgo.Record{Topic: name, Partition: index, Key: []byte("k"), Value: []byte("v")}).First()
}

func (r *rig) configs(name string, only ...string) []setting {
	return checktest.Must(r.open().records.surveyor.describe(r.Context(), r.target, []*topic{{name: name}}, only...))[name]
}

// stored is the bytes of partition 0.
func (r *rig) stored(on side, name string) (all []fetchedBatch) {
	c := cursor{side: on, detail: checktest.Must(on.ListTopics(r.Context(), name))[name], next: r.span(on, name).start, fetchBytes: cursorBytes}
	for !c.ended {
		r.check(c.fetch(r.Context()))
	}
	return c.batches
}

func (r *rig) equal(got, want any) {
	r.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.Fatalf("got %v, want %v\n%s", got, want, r.heard())
	}
}
