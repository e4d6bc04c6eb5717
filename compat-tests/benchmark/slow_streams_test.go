//go:build linux

package benchmark

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/internal/checktest"
)

const (
	slowPeriod     = 5 * time.Second
	slowPartitions = 1000 // in each topic, and in each request
	slowBytes      = 100
	commitStep     = 50 * time.Millisecond
)

// slowStreams runs on the modelled S3, where confirmations of the log share the
// database with checkpoints, upkeep and the commits.
func (c *comparison) slowStreams(b *testing.B) {
	topics, periods := scaled(100*recordBytes), scaled(120*recordBytes)
	c.once(b, []side{pico}, func(t turn) {
		on, model := t.modelledTarget(1)
		client := on.client()
		defer client.Close()
		load := on.startSlowLoad(client, topics, periods)
		commits := on.commitEach(load.began, int(time.Duration(periods)*slowPeriod/commitStep))
		checktest.NoError(t.B, load.Wait())
		t.report(commitTail, percentile(commits, 0.99))
		t.report(slowTail, percentile(load.lateness, 0.99))
		t.report(slowMemory, float64(on.node.Usage().PeakResidentBytes)/mebibyte)

		finishUpkeep(on.node)
		for range 5 {
			on.restart()
			before := model.dataGets.Load()
			body, err := dial(t.B, on.node.HTTP).call(fmt.Sprintf("GET /slow%d?format=raw&partition=%d", rand.IntN(topics), rand.IntN(slowPartitions)), "")
			if checktest.NoError(t.B, err); body != string(noise().bytes[:periods*slowBytes]) {
				t.Fatalf("a stream holds %d bytes that are not what was written", len(body))
			}
			t.report(slowGets, float64(model.dataGets.Load()-before))
		}
	})
}

// slowCost measures the CPU that a slow stream's record takes, among very many such streams and among a tenth as many.
func (c *comparison) slowCost(b *testing.B) {
	c.once(b, []side{pico, tenth}, func(t turn) {
		topics, periods := max(t.size(100), 1), scaled(30*recordBytes)
		on, _ := t.modelledTarget(1)
		client := on.client()
		defer client.Close()
		load := on.startSlowLoad(client, topics, periods)
		time.Sleep(time.Until(load.began))
		t.meter(slowPath, on, func() int {
			checktest.NoError(t.B, load.Wait())
			return topics * periods * slowPartitions
		})
	})
}

// A slowLoad gives each partition of its topics one record in each period.
type slowLoad struct {
	errgroup.Group
	began time.Time
	// lateness has the milliseconds from when each request was due to its response.
	lateness []float64
}

func (on target) startSlowLoad(client *kgo.Client, topics, periods int) *slowLoad {
	load := &slowLoad{began: time.Now().Add(time.Duration(topics) * 50 * time.Millisecond), lateness: make([]float64, topics*periods)}
	for number := range topics {
		created := createSlow(on, client, number)
		partitions := created.Partitions.Numbers()
		load.Go(func() error {
			for period := range periods {
				due := load.began.Add(time.Duration(period*topics+number) * slowPeriod / time.Duration(topics))
				time.Sleep(time.Until(due))
				if err := produceToEach(client.SeedBrokers()[0], created, partitions, period); err != nil {
					return err
				}
				load.lateness[period*topics+number] = milliseconds(time.Since(due))
			}
			return nil
		})
	}
	return load
}

func createSlow(t testing.TB, client *kgo.Client, number int) kadm.TopicDetail {
	_, err := kadm.NewClient(client).CreateTopic(t.Context(), slowPartitions, 1, nil, fmt.Sprint("slow", number))
	checktest.NoError(t, err)
	return describeSlow(t, client, number)
}

func describeSlow(t testing.TB, client *kgo.Client, number int) kadm.TopicDetail {
	name := fmt.Sprint("slow", number)
	metadata, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}).RequestWith(t.Context(), client.SeedBrokers()[0])
	checktest.NoError(t, err)
	topic := kadm.TopicDetail{Topic: name, ID: metadata.Topics[0].TopicID, Partitions: kadm.PartitionDetails{}}
	for _, p := range metadata.Topics[0].Partitions {
		topic.Partitions[p.Partition] = kadm.PartitionDetail{Partition: p.Partition, Leader: p.Leader}
	}
	return topic
}

// produceToEach builds its own request, as a client would go through all its partitions for each.
func produceToEach(leader *kgo.Broker, topic kadm.TopicDetail, partitions []int32, sequence int) error {
	batch := appendBatch(nil, 1, sequence, noise().bytes[sequence*slowBytes:][:slowBytes])
	request := &kmsg.ProduceRequest{Topics: []kmsg.ProduceRequestTopic{{Topic: topic.Topic, TopicID: topic.ID}}}
	for _, partition := range partitions {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: partition, Records: batch})
	}
	response, err := request.RequestWith(context.Background(), leader)
	for i := 0; err == nil && i < len(partitions); i++ {
		err = kerr.ErrorForCode(response.Topics[0].Partitions[i].ErrorCode)
	}
	return err
}

// commitEach commits an offset at each step, and returns the milliseconds from when each was due.
func (on target) commitEach(began time.Time, count int) []float64 {
	client := on.client()
	defer client.Close()
	var commits errgroup.Group
	latencies := make([]float64, count)
	for i := range count {
		due := began.Add(time.Duration(i) * commitStep)
		time.Sleep(time.Until(due))
		commits.Go(func() error {
			defer func() { latencies[i] = milliseconds(time.Since(due)) }()
			var offsets kadm.Offsets
			offsets.AddOffset(on.topic, 0, int64(i), -1)
			return kadm.NewClient(client).CommitAllOffsets(on.Context(), "group", offsets)
		})
	}
	checktest.NoError(on, commits.Wait())
	return latencies
}
