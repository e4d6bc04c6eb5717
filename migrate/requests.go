package migrate

import (
	"cmp"
	"context"
	"fmt"
	"iter"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// topicsPerRequest keeps a request and its answer within every broker's limits.
	topicsPerRequest = 500
	// requestBytes does the same for a request that lists partitions or groups, each of which is
	// taken to cost entryBytes besides its text.
	requestBytes = 256 << 10
	entryBytes   = 64
)

// The timestamps of ListOffsets that are not times, and its isolation levels.
const (
	latest, earliest               = -1, -2
	readUncommitted, readCommitted = 0, 1
)

// inRequests cuts entries into as many as fit a request.
func inRequests[T any](entries []T, textBytes func(T) int) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		from, size := 0, 0
		for i, entry := range entries {
			if size += entryBytes + textBytes(entry); size >= requestBytes || i == len(entries)-1 {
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

// listOffsets calls found once for each partition, with its offset at the timestamp or with why there is none.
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
		answers := map[place]kmsg.ListOffsetsResponseTopicPartition{}
		for _, shard := range s.raw.RequestSharded(ctx, request) {
			if failure = cmp.Or(failure, shard.Err); shard.Err != nil {
				continue
			}
			for _, t := range shard.Resp.(*kmsg.ListOffsetsResponse).Topics {
				for _, p := range t.Partitions {
					answers[place{name: t.Topic, index: p.Partition}] = p
				}
			}
		}
		for _, p := range chunk {
			answer, answered := answers[place{name: p.name, index: p.index}]
			err := kerr.ErrorForCode(answer.ErrorCode)
			if !answered {
				err = cmp.Or(failure, error(kerr.LeaderNotAvailable))
			}
			if err != nil {
				err = s.failed(fmt.Sprint("list the offsets of ", p), err)
			}
			found(p, answer.Offset, err)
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

// producers may be incomplete, as only newer brokers tell of them.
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
