package clients

import (
	"context"
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

type saramaDriver struct{}

func (saramaDriver) connect(t testing.TB, broker string) func(request) answer {
	admin, err := sarama.NewClusterAdmin([]string{broker}, sarama.NewConfig())
	checktest.NoError(t, err)
	t.Cleanup(func() { checktest.NoError(t, admin.Close()) })
	all := calls{
		produce: func(r request) (answer, error) { return answer{}, saramaProduce(broker, r) },
		consume: func(r request) (answer, error) { return saramaConsume(harness.Context(t), broker, r) },
	}
	maps.Copy(all, saramaTopicCalls(admin))
	maps.Copy(all, saramaGroupCalls(admin))
	return func(r request) answer {
		return all.answer(r, func(err error) int16 {
			code, _ := errors.AsType[sarama.KError](err)
			return int16(code)
		})
	}
}

func (saramaDriver) join(t testing.TB, broker, topic, group string, _ protocol) member {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	consumer, err := sarama.NewConsumerGroup([]string{broker}, group, config)
	checktest.NoError(t, err)
	var handler saramaHandler
	ctx, stop := context.WithCancel(t.Context())
	closed := make(chan error, 1)
	go func() {
		for ctx.Err() == nil {
			// It returns at each rebalance, and with an error while the node is down.
			_ = consumer.Consume(ctx, []string{topic}, &handler)
		}
		closed <- consumer.Close()
	}()
	return member{read: handler.String, leave: func() {
		stop()
		checktest.NoError(t, <-closed)
	}}
}

type saramaHandler struct{ readLog }

func (*saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h *saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
		h.add(message.Partition, message.Offset)
	}
	return nil
}

func saramaProduce(broker string, r request) error {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true // a SyncProducer demands it
	if err := config.Producer.Compression.UnmarshalText([]byte(r.Codec)); err != nil {
		return err
	}
	producer, err := sarama.NewSyncProducer([]string{broker}, config)
	if err != nil {
		return err
	}
	var messages []*sarama.ProducerMessage
	for _, given := range r.Records {
		message := &sarama.ProducerMessage{
			Topic: r.Topic, Timestamp: time.UnixMilli(given.Timestamp),
			Key: sarama.ByteEncoder(given.Key), Value: sarama.ByteEncoder(given.Value),
		}
		for _, h := range given.Headers {
			message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(h.Key), Value: h.Value})
		}
		messages = append(messages, message)
	}
	return errors.Join(producer.SendMessages(messages), producer.Close())
}

func saramaConsume(ctx context.Context, broker string, r request) (a answer, err error) {
	consumer, err := sarama.NewConsumer([]string{broker}, sarama.NewConfig())
	if err != nil {
		return a, err
	}
	defer consumer.Close()
	partition, err := consumer.ConsumePartition(r.Topic, 0, sarama.OffsetOldest)
	if err != nil {
		return a, err
	}
	for len(a.Records) < r.Count && ctx.Err() == nil {
		select {
		case message := <-partition.Messages():
			read := record{Offset: message.Offset, Timestamp: message.Timestamp.UnixMilli(), Key: message.Key, Value: message.Value}
			for _, h := range message.Headers {
				read.Headers = append(read.Headers, header{string(h.Key), h.Value})
			}
			a.Records = append(a.Records, read)
		case <-ctx.Done():
		}
	}
	return a, errors.Join(ctx.Err(), partition.Close())
}

func saramaTopicCalls(admin sarama.ClusterAdmin) calls {
	return calls{
		listBrokers: func(request) (a answer, err error) {
			brokers, _, err := admin.DescribeCluster()
			for _, b := range brokers {
				a.Names = append(a.Names, b.Addr())
			}
			return a, err
		},
		listTopics: func(request) (answer, error) {
			topics, err := admin.ListTopics()
			return answer{Names: slices.Collect(maps.Keys(topics))}, err
		},
		createTopic: func(r request) (answer, error) {
			return answer{}, admin.CreateTopic(r.Topic, &sarama.TopicDetail{
				NumPartitions: int32(r.Count), ReplicationFactor: 1, ConfigEntries: map[string]*string{r.Config: &r.Value},
			}, false)
		},
		describeTopic: func(r request) (a answer, err error) {
			topics, err := admin.DescribeTopics([]string{r.Topic})
			if err != nil {
				return a, err
			}
			for _, p := range topics[0].Partitions {
				a.Leaders = append(a.Leaders, p.Leader)
			}
			return a, saramaError(topics[0].Err)
		},
		addPartitions: func(r request) (answer, error) {
			return answer{}, admin.CreatePartitions(r.Topic, int32(r.Count), nil, false)
		},
		describeConfig: func(r request) (a answer, err error) {
			resource := &sarama.ConfigResource{Type: sarama.TopicResource, Name: r.Topic, ConfigNames: []string{r.Config}}
			results, err := admin.DescribeConfigs([]*sarama.ConfigResource{resource}, sarama.DescribeConfigsOptions{})
			if err != nil {
				return a, err
			}
			for _, entry := range results[0].Configs {
				a.Value += entry.Value
			}
			return a, nil
		},
		alterConfig: func(r request) (answer, error) {
			return answer{}, admin.IncrementalAlterConfig(sarama.TopicResource, r.Topic, map[string]sarama.IncrementalAlterConfigsEntry{
				r.Config: {Operation: sarama.IncrementalAlterConfigsOperationSet, Value: &r.Value},
			}, false)
		},
		deleteRecords: func(r request) (answer, error) {
			return answer{}, admin.DeleteRecords(r.Topic, map[int32]int64{0: r.Offset})
		},
		deleteTopic: func(r request) (answer, error) { return answer{}, admin.DeleteTopic(r.Topic) },
	}
}

func saramaGroupCalls(admin sarama.ClusterAdmin) calls {
	return calls{
		listGroups: func(request) (answer, error) {
			groups, err := admin.ListConsumerGroups()
			return answer{Names: slices.Collect(maps.Keys(groups))}, err
		},
		describeGroup: func(r request) (a answer, err error) {
			groups, err := admin.DescribeConsumerGroups([]string{r.Group})
			if err != nil {
				return a, err
			}
			for _, m := range groups[0].Members {
				assigned, err := m.GetMemberAssignment()
				if err != nil {
					return a, err
				}
				a.Shares = append(a.Shares, slices.Concat(slices.Collect(maps.Values(assigned.Topics))...))
			}
			a.State = groups[0].State
			return a, saramaError(groups[0].Err)
		},
		listOffsets: func(r request) (answer, error) {
			fetched, err := admin.ListConsumerGroupOffsets(r.Group, nil)
			if err != nil {
				return answer{}, err
			}
			offsets := map[int32]int64{}
			for partition, commit := range fetched.Blocks[r.Topic] {
				offsets[partition] = commit.Offset
			}
			return answer{Offsets: offsets}, saramaError(fetched.Err)
		},
		alterOffset: func(r request) (answer, error) {
			offsets := map[string]map[int32]sarama.OffsetAndMetadata{r.Topic: {0: {Offset: r.Offset}}}
			results, err := admin.AlterConsumerGroupOffsets(r.Group, offsets, nil)
			if err != nil {
				return answer{}, err
			}
			return answer{}, saramaError(results.Errors[r.Topic][0])
		},
		deleteOffset: func(r request) (answer, error) { return answer{}, admin.DeleteConsumerGroupOffset(r.Group, r.Topic, 0) },
		deleteGroup:  func(r request) (answer, error) { return answer{}, admin.DeleteConsumerGroup(r.Group) },
	}
}

func saramaError(code sarama.KError) error {
	if code == sarama.ErrNoError {
		return nil
	}
	return code
}
