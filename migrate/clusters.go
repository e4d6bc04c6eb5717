package migrate

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/migrate/internal/properties"
)

// clusters is what every part of a migration gets: the two clients, and the operator's output.
type clusters struct {
	source, target side
	*reporter
}

// A side is the client of one of the two clusters.
type side struct {
	*kadm.Client
	name string
	raw  *kgo.Client
	id   string
	out  *reporter
}

// metadataAge is how long a client may answer from its cached metadata.
const metadataAge = 10 * time.Millisecond

func connect(ctx context.Context, name string, c Cluster, out *reporter) (s side, err error) {
	var options []kgo.Opt
	if c.Properties != "" {
		if options, err = properties.Read(c.Properties); err != nil {
			return s, err
		}
	}
	raw, err := kgo.NewClient(append(options, kgo.SeedBrokers(c.Seeds...), kgo.ClientID("pico-migrate"),
		kgo.MetadataMinAge(metadataAge), kgo.RetryTimeout(10*time.Second), kgo.ProduceRequestTimeout(retryTimeout/2))...)
	if err != nil {
		return s, err
	}
	s = side{Client: kadm.NewClient(raw), name: name, raw: raw, out: out}
	found, err := s.BrokerMetadata(ctx)
	s.id = found.Cluster
	if err != nil {
		return s, fmt.Errorf("reach %s at %s: %w", name, c.Seeds[0], err)
	}
	return s, nil
}

// failed wraps an error with the step and the side. It returns nil for a nil error.
func (s side) failed(step string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s on %s: %w", step, s.name, err)
}

// responseError returns the error for a response's code and message.
func responseError(code int16, message *string) error {
	if err := kerr.TypedErrorForCode(code); err != nil && message != nil && *message != "" {
		return &messageError{err, *message}
	}
	return kerr.ErrorForCode(code)
}

type messageError struct {
	code    *kerr.Error
	message string
}

func (e *messageError) Error() string { return e.code.Message + ": " + e.message }
func (e *messageError) Unwrap() error { return e.code }

const (
	// topicsPerRequest keeps a request and its answer within every broker's limits.
	topicsPerRequest = 500
	// requestBytes does the same for a request that lists partitions or groups. Each counts as its text plus
	// entryBytes.
	requestBytes = 256 << 10
	entryBytes   = 64
)

// The timestamps of ListOffsets that are not times, and its isolation levels.
const (
	latest, earliest               = -1, -2
	readUncommitted, readCommitted = 0, 1
)

// inRequests splits entries into chunks that each fit in a request.
func inRequests[T any](entries []T, textBytes func(T) int) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		from, size := 0, 0
		for i, entry := range entries {
			size += entryBytes + textBytes(entry)
			if size >= requestBytes || i == len(entries)-1 {
				if !yield(entries[from : i+1]) {
					return
				}
				from, size = i+1, 0
			}
		}
	}
}

func partitionsInRequests(partitions []*partition) iter.Seq[[]*partition] {
	return inRequests(partitions, func(p *partition) int { return len(p.name) })
}

func offsetsInRequests(offsets kadm.Offsets) iter.Seq[[]kadm.Offset] {
	return inRequests(offsets.Sorted(), func(o kadm.Offset) int { return len(o.Topic) + len(o.Metadata) })
}

func setOf(partitions []*partition) (set kadm.TopicsSet) {
	for _, p := range partitions {
		set.Add(p.name, p.index)
	}
	return set
}

// listOffsets calls found once for each partition, with its offset at the timestamp or an error.
func (s side) listOffsets(ctx context.Context, partitions []*partition, timestamp int64, isolation int8, found func(*partition, int64, error)) {
	for chunk := range partitionsInRequests(partitions) {
		request := kmsg.NewPtrListOffsetsRequest()
		request.IsolationLevel = isolation
		for _, t := range setOf(chunk).IntoList() {
			asked := kmsg.ListOffsetsRequestTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: index, CurrentLeaderEpoch: -1, Timestamp: timestamp})
			}
			request.Topics = append(request.Topics, asked)
		}
		var failure error
		responses := map[place]kmsg.ListOffsetsResponseTopicPartition{}
		for _, shard := range s.raw.RequestSharded(ctx, request) {
			failure = cmp.Or(failure, shard.Err)
			if shard.Err != nil {
				continue
			}
			for _, t := range shard.Resp.(*kmsg.ListOffsetsResponse).Topics {
				for _, p := range t.Partitions {
					responses[place{name: t.Topic, index: p.Partition}] = p
				}
			}
		}
		for _, p := range chunk {
			response, answered := responses[place{name: p.name, index: p.index}]
			err := kerr.ErrorForCode(response.ErrorCode)
			if !answered {
				err = cmp.Or(failure, error(kerr.LeaderNotAvailable))
			}
			if err != nil {
				err = s.failed(fmt.Sprint("list the offsets of ", p), err)
			}
			found(p, response.Offset, err)
		}
	}
}

func (s side) commit(ctx context.Context, group string, offsets kadm.Offsets) error {
	for chunk := range offsetsInRequests(offsets) {
		if err := s.CommitAllOffsets(ctx, group, kadm.OffsetsList(chunk).Offsets()); err != nil {
			return s.failed(fmt.Sprintf("commit the offsets of group %q", group), err)
		}
	}
	return nil
}

// producers may be incomplete, because only newer brokers support DescribeProducers.
func (s side) producers(ctx context.Context, partitions []*partition) map[place]kadm.DescribedProducers {
	all := map[place]kadm.DescribedProducers{}
	for chunk := range partitionsInRequests(partitions) {
		described, _ := s.DescribeProducers(ctx, setOf(chunk))
		described.EachPartition(func(p kadm.DescribedProducersPartition) {
			all[place{name: p.Topic, index: p.Partition}] = p.ActiveProducers
		})
	}
	return all
}
