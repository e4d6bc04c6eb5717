package migrate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"golang.org/x/sync/errgroup"
)

// groupOffsets has those of each group that has any in the topics.
type groupOffsets map[string]kadm.Offsets

// offsetsIn returns what it could get beside an error.
func (s side) offsetsIn(ctx context.Context, topics []*topic) (all groupOffsets, groups kadm.ListedGroups, failure error) {
	groups, failure = s.ListGroups(ctx)
	all, chosen := groupOffsets{}, namesOf(topics)
	holders := slices.DeleteFunc(groups.Groups(), func(name string) bool { return groups[name].GroupType == "share" })
	for chunk := range slices.Chunk(holders, topicsPerRequest) {
		for name, answer := range s.FetchManyOffsets(ctx, chunk...) {
			failure = cmp.Or(failure, answer.Err)
			answer.Fetched.Each(func(o kadm.OffsetResponse) {
				if _, found := slices.BinarySearch(chosen, o.Topic); found {
					if failure = cmp.Or(failure, o.Err); o.Err == nil && o.At >= 0 {
						offsets := all[name]
						offsets.Add(kadm.Offset{Topic: o.Topic, Partition: o.Partition, At: o.At, LeaderEpoch: o.LeaderEpoch, Metadata: o.Metadata})
						all[name] = offsets
					}
				}
			})
		}
	}
	return all, groups, s.failed("read the groups' offsets", failure)
}

// owedOffsets is what Pico's groups lack of the source's offsets, each cut down to what has been copied.
//
// A group that has had members on Pico has moved ahead of its topics. Its offsets are never lowered, and
// cannot be set while it has members. Blocked has such groups if they lack any altogether.
func (m *Migration) owedOffsets(ctx context.Context, topics []*topic) (owed groupOffsets, blocked []string, failure error) {
	wanted, _, failure := m.source.offsetsIn(ctx, topics)
	had, groups, err := m.target.offsetsIn(ctx, topics)
	if err != nil {
		return nil, nil, err
	}
	owed = groupOffsets{}
	for name, offsets := range wanted {
		var lacking kadm.Offsets
		joined := groups[name].ProtocolType != ""
		running := joined && groups[name].State != "Empty"
		for _, p := range partitionsIn(offsets, topics) {
			o := offsets[p.name][p.index]
			if o.At > p.to.end {
				o.At, o.LeaderEpoch = p.to.end, -1
			}
			switch now, has := had[name].Lookup(p.name, p.index); {
			case p.unknown != nil, has && (now == o || running || joined && now.At >= o.At):
			case running:
				blocked = append(blocked, name)
			default:
				lacking.Add(o)
				owed[name] = lacking
			}
		}
	}
	slices.Sort(blocked)
	return owed, slices.Compact(blocked), failure
}

func partitionsIn(offsets kadm.Offsets, topics []*topic) (all []*partition) {
	for name, indexes := range offsets {
		at, _ := slices.BinarySearchFunc(topics, name, func(t *topic, name string) int { return cmp.Compare(t.name, name) })
		for index := range indexes {
			if int(index) < len(topics[at].partitions) {
				all = append(all, topics[at].partitions[index])
			}
		}
	}
	return all
}

func (m *Migration) copyOffsets(ctx context.Context, topics []*topic) error {
	if len(topics) == 0 {
		return nil
	}
	owed, blocked, failure := m.owedOffsets(ctx, topics)
	var commits errgroup.Group
	commits.SetLimit(callsAtOnce)
	for _, name := range slices.Sorted(maps.Keys(owed)) {
		commits.Go(func() error {
			answers, err := m.target.CommitOffsets(ctx, name, owed[name])
			return m.target.failed(fmt.Sprintf("commit the offsets of group %q", name), cmp.Or(err, answers.Error()))
		})
	}
	if failure = cmp.Or(commits.Wait(), failure); failure == nil && len(blocked) > 0 {
		return errBlocked(blocked)
	}
	return failure
}

func errBlocked(groups []string) error {
	return fmt.Errorf("offsets cannot be set in a group that has members on Pico; stop those of %s for a moment", some(groups))
}
