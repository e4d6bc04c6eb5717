package simulation

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/server/historytest"
)

var (
	kept, matched, expiring = partition{"kept", 0}, partition{"matched", 0}, partition{"expiring", 0}

	trimmedPartitions = []partition{{"kept", 1}, {"keyed", 1}}
	// sharedPartitions take the records of every Kafka producer.
	sharedPartitions = append([]partition{kept, {"keyed", 0}, expiring}, trimmedPartitions...)
	partitions       = append([]partition{matched}, sharedPartitions...)

	topicConfigs = map[string]string{
		"kept": "", "matched": "", "expiring": "retention.ms=6000",
		"keyed": "cleanup.policy=compact,delete retention.ms=-1 delete.retention.ms=2000 max.compaction.lag.ms=1000",
	}
)

func (p partition) compacted() bool { return p.topic == "keyed" }

// A role is a kind of client. Its start returns the function that the client calls in a loop.
type role struct {
	name     string
	most     int
	required bool
	start    func(*client) func()
}

var roles = []role{
	{"idempotent", 2, true, idempotentProducer}, {"plain", 1, false, plainProducer}, {"transactor", 3, false, newTransactor},
	{"consumer", 2, false, consumer}, {"committer", 1, false, committer}, {"trimmer", 1, false, trimmer},
	{"matcher", 3, false, matcher}, {"poster", 1, false, httpProducer}, {"getter", 1, false, httpReader},
}

func (c *client) createTopics() bool {
	request := &kmsg.CreateTopicsRequest{Version: 5}
	for _, p := range partitions {
		if p.compacted() {
			c.history.Compacted = append(c.history.Compacted, p.String())
		}
		if p.index > 0 {
			continue
		}
		t := kmsg.CreateTopicsRequestTopic{Topic: p.topic, NumPartitions: 1, ReplicationFactor: -1}
		if slices.Contains(partitions, partition{p.topic, 1}) {
			t.NumPartitions = 2
		}
		for config := range strings.FieldsSeq(topicConfigs[p.topic]) {
			name, value, _ := strings.Cut(config, "=")
			t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
		}
		request.Topics = append(request.Topics, t)
	}
	c.history.Retention = map[string]time.Duration{expiring.String(): 6 * time.Second}
	answer := ask[*kmsg.CreateTopicsResponse](c, c.anyNode(), request)
	return answer != nil && !slices.ContainsFunc(answer.Topics, func(t kmsg.CreateTopicsResponseTopic) bool { return t.ErrorCode != 0 })
}

// startClients starts the required roles, and a random selection of the others. Their names begin with prefix.
func (w *world) startClients(d dice, prefix string, more ...role) (stop func()) {
	var clients sync.WaitGroup
	ctx, cancel := context.WithCancel(context.Background())
	for _, role := range slices.Concat(roles, more) {
		count := d.IntN(role.most + 1)
		if role.required {
			count = max(count, 1)
		}
		for i := range count {
			c := w.newClient(fmt.Sprint(prefix, role.name, i), d.fork())
			c.record(0, historytest.Event{Note: "starts"})
			clients.Go(func() {
				defer c.close()
				for act := role.start(c); ctx.Err() == nil; c.think() {
					act()
				}
			})
		}
	}
	return func() {
		cancel()
		clients.Wait()
	}
}
