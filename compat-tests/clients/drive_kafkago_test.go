package clients

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

type kafkaGoDriver struct{}

func (kafkaGoDriver) connect(t testing.TB, broker string) func(request) answer {
	return func(r request) answer {
		// A transport answers Metadata from a cache that is up to 6 s old, so each call has its own.
		transport := &kafka.Transport{}
		defer transport.CloseIdleConnections()
		ctx, admin := harness.Context(t), &kafka.Client{Addr: kafka.TCP(broker), Transport: transport}
		all := calls{
			produce: func(r request) (answer, error) { return answer{}, kafkaGoProduce(ctx, admin, r) },
			consume: func(r request) (answer, error) { return kafkaGoConsume(ctx, broker, r) },
		}
		maps.Copy(all, kafkaGoTopicCalls(ctx, admin))
		maps.Copy(all, kafkaGoGroupCalls(ctx, admin))
		return all.answer(r, func(err error) int16 {
			code, _ := errors.AsType[kafka.Error](err)
			return int16(code)
		})
	}
}

func (kafkaGoDriver) join(t testing.TB, broker, topic, group string, _ protocol) member {
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: []string{broker}, Topic: topic, GroupID: group})
	t.Cleanup(func() { checktest.NoError(t, reader.Close()) })
	var log readLog
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		for ctx.Err() == nil {
			// It commits each record, and fails while the node is down.
			if message, err := reader.ReadMessage(ctx); err == nil {
				log.add(int32(message.Partition), message.Offset)
			}
		}
	}()
	return member{read: log.String, leave: func() {
		stop()
		checktest.NoError(t, reader.Close())
	}}
}

func kafkaGoProduce(ctx context.Context, client *kafka.Client, r request) error {
	writer := &kafka.Writer{Addr: client.Addr, Transport: client.Transport, Topic: r.Topic}
	if err := writer.Compression.UnmarshalText([]byte(r.Codec)); err != nil {
		return err
	}
	var messages []kafka.Message
	for _, given := range r.Records {
		message := kafka.Message{Time: time.UnixMilli(given.Timestamp), Key: given.Key, Value: given.Value}
		for _, h := range given.Headers {
			message.Headers = append(message.Headers, kafka.Header(h))
		}
		messages = append(messages, message)
	}
	return errors.Join(writer.WriteMessages(ctx, messages...), writer.Close())
}

func kafkaGoConsume(ctx context.Context, broker string, r request) (a answer, err error) {
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: []string{broker}, Topic: r.Topic})
	// Close waits out the reader's long poll, of up to 10 s.
	defer func() { go reader.Close() }()
	for range r.Count {
		message, err := reader.ReadMessage(ctx)
		if err != nil {
			return a, err
		}
		read := record{Offset: message.Offset, Timestamp: message.Time.UnixMilli(), Key: message.Key, Value: message.Value}
		for _, h := range message.Headers {
			read.Headers = append(read.Headers, header(h))
		}
		a.Records = append(a.Records, read)
	}
	return a, nil
}

// withEmptyAsNull is what kafka-go's Reader makes of a record.
func withEmptyAsNull(r record) record {
	orNull := func(data []byte) []byte { return append([]byte(nil), data...) }
	shown := record{Offset: r.Offset, Timestamp: r.Timestamp, Key: orNull(r.Key), Value: orNull(r.Value)}
	for _, h := range r.Headers {
		shown.Headers = append(shown.Headers, header{h.Key, orNull(h.Value)})
	}
	return shown
}

func kafkaGoTopicCalls(ctx context.Context, admin *kafka.Client) calls {
	fromMetadata := func(read func(request, *kafka.MetadataResponse, *answer)) func(request) (answer, error) {
		return func(r request) (a answer, err error) {
			metadata, err := admin.Metadata(ctx, &kafka.MetadataRequest{})
			if err == nil {
				read(r, metadata, &a)
			}
			return a, err
		}
	}
	return calls{
		listBrokers: fromMetadata(func(_ request, metadata *kafka.MetadataResponse, a *answer) {
			for _, b := range metadata.Brokers {
				a.Names = append(a.Names, fmt.Sprintf("%s:%d", b.Host, b.Port))
			}
		}),
		listTopics: fromMetadata(func(_ request, metadata *kafka.MetadataResponse, a *answer) {
			for _, topic := range metadata.Topics {
				a.Names = append(a.Names, topic.Name)
			}
		}),
		describeTopic: fromMetadata(func(r request, metadata *kafka.MetadataResponse, a *answer) {
			for _, topic := range metadata.Topics {
				for _, p := range topic.Partitions {
					if p.Topic == r.Topic {
						a.Leaders = append(a.Leaders, int32(p.Leader.ID))
					}
				}
			}
		}),
		createTopic: func(r request) (answer, error) {
			results, err := admin.CreateTopics(ctx, &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{{
				Topic: r.Topic, NumPartitions: r.Count, ReplicationFactor: 1,
				ConfigEntries: []kafka.ConfigEntry{{ConfigName: r.Config, ConfigValue: r.Value}},
			}}})
			if err != nil {
				return answer{}, err
			}
			return answer{}, results.Errors[r.Topic]
		},
		addPartitions: func(r request) (answer, error) {
			results, err := admin.CreatePartitions(ctx, &kafka.CreatePartitionsRequest{
				Topics: []kafka.TopicPartitionsConfig{{Name: r.Topic, Count: int32(r.Count)}},
			})
			if err != nil {
				return answer{}, err
			}
			return answer{}, results.Errors[r.Topic]
		},
		describeConfig: func(r request) (a answer, err error) {
			results, err := admin.DescribeConfigs(ctx, &kafka.DescribeConfigsRequest{Resources: []kafka.DescribeConfigRequestResource{{
				ResourceType: kafka.ResourceTypeTopic, ResourceName: r.Topic, ConfigNames: []string{r.Config},
			}}})
			if err != nil {
				return a, err
			}
			for _, entry := range results.Resources[0].ConfigEntries {
				a.Value += entry.ConfigValue
			}
			return a, results.Resources[0].Error
		},
		alterConfig: func(r request) (answer, error) {
			results, err := admin.IncrementalAlterConfigs(ctx, &kafka.IncrementalAlterConfigsRequest{
				Resources: []kafka.IncrementalAlterConfigsRequestResource{{
					ResourceType: kafka.ResourceTypeTopic, ResourceName: r.Topic,
					Configs: []kafka.IncrementalAlterConfigsRequestConfig{{Name: r.Config, Value: r.Value}},
				}},
			})
			if err != nil {
				return answer{}, err
			}
			return answer{}, results.Resources[0].Error
		},
		deleteTopic: func(r request) (answer, error) {
			results, err := admin.DeleteTopics(ctx, &kafka.DeleteTopicsRequest{Topics: []string{r.Topic}})
			if err != nil {
				return answer{}, err
			}
			return answer{}, results.Errors[r.Topic]
		},
	}
}

func kafkaGoGroupCalls(ctx context.Context, admin *kafka.Client) calls {
	return calls{
		listGroups: func(request) (a answer, err error) {
			listed, err := admin.ListGroups(ctx, &kafka.ListGroupsRequest{})
			if err != nil {
				return a, err
			}
			for _, group := range listed.Groups {
				a.Names = append(a.Names, group.GroupID)
			}
			return a, listed.Error
		},
		describeGroup: func(r request) (a answer, err error) {
			described, err := admin.DescribeGroups(ctx, &kafka.DescribeGroupsRequest{GroupIDs: []string{r.Group}})
			if err != nil {
				return a, err
			}
			group := described.Groups[0]
			for _, m := range group.Members {
				var share []int32
				for _, topic := range m.MemberAssignments.Topics {
					for _, partition := range topic.Partitions {
						share = append(share, int32(partition))
					}
				}
				a.Shares = append(a.Shares, share)
			}
			a.State = group.GroupState
			return a, group.Error
		},
		listOffsets: func(r request) (answer, error) {
			fetched, err := admin.OffsetFetch(ctx, &kafka.OffsetFetchRequest{GroupID: r.Group})
			if err != nil {
				return answer{}, err
			}
			offsets := map[int32]int64{}
			for _, commit := range fetched.Topics[r.Topic] {
				offsets[int32(commit.Partition)] = commit.CommittedOffset
			}
			return answer{Offsets: offsets}, fetched.Error
		},
		alterOffset: func(r request) (answer, error) {
			results, err := admin.OffsetCommit(ctx, &kafka.OffsetCommitRequest{
				GroupID: r.Group, GenerationID: -1, Topics: map[string][]kafka.OffsetCommit{r.Topic: {{Offset: r.Offset}}},
			})
			if err != nil {
				return answer{}, err
			}
			return answer{}, results.Topics[r.Topic][0].Error
		},
		deleteOffset: func(r request) (answer, error) {
			results, err := admin.OffsetDelete(ctx, &kafka.OffsetDeleteRequest{GroupID: r.Group, Topics: map[string][]int{r.Topic: {0}}})
			if err != nil {
				return answer{}, err
			}
			for _, partition := range results.Topics[r.Topic] {
				err = partition.Error
			}
			return answer{}, errors.Join(results.Error, err)
		},
		deleteGroup: func(r request) (answer, error) {
			results, err := admin.DeleteGroups(ctx, &kafka.DeleteGroupsRequest{GroupIDs: []string{r.Group}})
			if err != nil {
				return answer{}, err
			}
			return answer{}, results.Errors[r.Group]
		},
	}
}
