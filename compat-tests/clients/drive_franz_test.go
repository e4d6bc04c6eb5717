package clients

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

type franzDriver struct{}

func (franzDriver) connect(t testing.TB, broker string) func(request) answer {
	return func(r request) answer {
		// kadm answers from metadata that is up to 5 s old, so each call has its own client.
		client, err := kgo.NewClient(kgo.SeedBrokers(broker))
		checktest.NoError(t, err)
		defer client.Close()
		ctx, admin := harness.Context(t), kadm.NewClient(client)
		all := calls{
			produce: func(r request) (answer, error) { return answer{}, franzProduce(t, broker, r) },
			consume: func(r request) (answer, error) { return franzConsume(t, broker, r) },
		}
		maps.Copy(all, franzTopicCalls(ctx, admin))
		maps.Copy(all, franzGroupCalls(ctx, admin))
		return all.answer(r, func(err error) int16 {
			if refusal, ok := errors.AsType[*kerr.Error](err); ok {
				return refusal.Code
			}
			return 0
		})
	}
}

func (franzDriver) join(t testing.TB, broker, topic, group string, p protocol) member {
	options := []kgo.Opt{kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic)}
	if p == kip848 {
		options = append(options, kgo.ServerSideBalancer())
	}
	consumer := newFranz(t, broker, options...)
	var log readLog
	go func() {
		for ctx := t.Context(); ctx.Err() == nil; {
			fetches := consumer.PollFetches(ctx)
			if fetches.IsClientClosed() {
				return
			}
			fetches.EachRecord(func(r *kgo.Record) { log.add(r.Partition, r.Offset) })
		}
	}()
	return member{read: log.String, leave: func() {
		// Close alone commits only what came before the latest poll.
		checktest.NoError(t, consumer.CommitUncommittedOffsets(harness.Context(t)))
		consumer.Close()
	}}
}

func newFranz(t testing.TB, broker string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(broker))...)
	checktest.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func franzProduce(t testing.TB, broker string, r request) error {
	compression := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	producer := newFranz(t, broker, kgo.ProducerBatchCompression(compression[r.Codec]))
	defer producer.Close()
	var records []*kgo.Record
	for _, given := range r.Records {
		sent := &kgo.Record{Topic: r.Topic, Timestamp: time.UnixMilli(given.Timestamp), Key: given.Key, Value: given.Value}
		for _, h := range given.Headers {
			sent.Headers = append(sent.Headers, kgo.RecordHeader(h))
		}
		records = append(records, sent)
	}
	return producer.ProduceSync(harness.Context(t), records...).FirstErr()
}

func franzConsume(t testing.TB, broker string, r request) (a answer, err error) {
	fetched, err := franzFetch(t, broker, r.Topic, kgo.NewOffset().AtStart(), r.Count)
	for _, f := range fetched {
		a.Records = append(a.Records, fromFranz(f))
	}
	return a, err
}

// franzFetch waits for at least count records of partition 0.
func franzFetch(t testing.TB, broker, topic string, from kgo.Offset, count int) (records []*kgo.Record, err error) {
	consumer := newFranz(t, broker, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: from}}))
	defer consumer.Close()
	for ctx := harness.Context(t); len(records) < count && err == nil; {
		fetches := consumer.PollFetches(ctx)
		records, err = append(records, fetches.Records()...), fetches.Err()
	}
	return records, err
}

func fromFranz(r *kgo.Record) record {
	converted := record{Offset: r.Offset, Timestamp: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value}
	for _, h := range r.Headers {
		converted.Headers = append(converted.Headers, header(h))
	}
	return converted
}

func franzTopicCalls(ctx context.Context, admin *kadm.Client) calls {
	return calls{
		listBrokers: func(request) (a answer, err error) {
			brokers, err := admin.ListBrokers(ctx)
			for _, b := range brokers {
				a.Names = append(a.Names, fmt.Sprintf("%s:%d", b.Host, b.Port))
			}
			return a, err
		},
		listTopics: func(request) (answer, error) {
			topics, err := admin.ListTopics(ctx)
			return answer{Names: topics.Names()}, err
		},
		createTopic: func(r request) (answer, error) {
			_, err := admin.CreateTopic(ctx, int32(r.Count), 1, map[string]*string{r.Config: &r.Value}, r.Topic)
			return answer{}, err
		},
		describeTopic: func(r request) (a answer, err error) {
			topics, err := admin.ListTopics(ctx, r.Topic)
			for _, p := range topics[r.Topic].Partitions.Sorted() {
				a.Leaders = append(a.Leaders, p.Leader)
			}
			return a, cmp.Or(err, topics.Error())
		},
		addPartitions: func(r request) (answer, error) {
			results, err := admin.UpdatePartitions(ctx, r.Count, r.Topic)
			return answer{}, cmp.Or(err, results.Error())
		},
		describeConfig: func(r request) (a answer, err error) {
			described, err := admin.DescribeTopicConfigs(ctx, r.Topic)
			if err != nil {
				return a, err
			}
			for _, config := range described[0].Configs {
				if config.Key == r.Config {
					a.Value = config.MaybeValue()
				}
			}
			return a, described[0].Err
		},
		alterConfig: func(r request) (answer, error) {
			results, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Op: kadm.SetConfig, Name: r.Config, Value: &r.Value}}, r.Topic)
			if err != nil {
				return answer{}, err
			}
			return answer{}, results[0].Err
		},
		deleteRecords: func(r request) (answer, error) {
			results, err := admin.DeleteRecords(ctx, kadm.Offsets{r.Topic: {0: {Topic: r.Topic, At: r.Offset}}})
			return answer{}, cmp.Or(err, results.Error())
		},
		deleteTopic: func(r request) (answer, error) {
			_, err := admin.DeleteTopic(ctx, r.Topic)
			return answer{}, err
		},
	}
}

func franzGroupCalls(ctx context.Context, admin *kadm.Client) calls {
	return calls{
		listGroups: func(request) (answer, error) {
			groups, err := admin.ListGroups(ctx)
			return answer{Names: groups.Groups()}, err
		},
		describeGroup: func(r request) (answer, error) { return franzDescribeGroup(ctx, admin, r.Group) },
		listOffsets: func(r request) (answer, error) {
			fetched, err := admin.FetchOffsets(ctx, r.Group)
			offsets := map[int32]int64{}
			for partition, commit := range fetched[r.Topic] {
				offsets[partition] = commit.At
			}
			return answer{Offsets: offsets}, cmp.Or(err, fetched.Error())
		},
		alterOffset: func(r request) (answer, error) {
			return answer{}, admin.CommitAllOffsets(ctx, r.Group, kadm.Offsets{r.Topic: {0: {Topic: r.Topic, At: r.Offset, LeaderEpoch: -1}}})
		},
		deleteOffset: func(r request) (answer, error) {
			results, err := admin.DeleteOffsets(ctx, r.Group, kadm.TopicsSet{r.Topic: {0: {}}})
			return answer{}, cmp.Or(err, results.Error())
		},
		deleteGroup: func(r request) (answer, error) {
			_, err := admin.DeleteGroup(ctx, r.Group)
			return answer{}, err
		},
	}
}

// franzDescribeGroup tries the consumer protocol first, as Java does.
func franzDescribeGroup(ctx context.Context, admin *kadm.Client, name string) (a answer, err error) {
	if groups, err := admin.DescribeConsumerGroups(ctx, name); cmp.Or(err, groups.Error()) == nil {
		for _, m := range groups[name].Members {
			var share []int32
			m.Assignment.Each(func(_ string, partition int32) { share = append(share, partition) })
			a.Shares = append(a.Shares, share)
		}
		a.State = groups[name].State
		return a, nil
	}
	groups, err := admin.DescribeGroups(ctx, name)
	for _, m := range groups[name].Members {
		var share []int32
		if assigned, ok := m.Assigned.AsConsumer(); ok {
			for _, topic := range assigned.Topics {
				share = append(share, topic.Partitions...)
			}
		}
		a.Shares = append(a.Shares, share)
	}
	a.State = groups[name].State
	return a, cmp.Or(err, groups.Error())
}
