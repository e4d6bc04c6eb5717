package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"
)

// groupOffsets has those of each group that has any in the topics.
type groupOffsets map[string]kadm.Offsets

// foundGroups is a side's groups. hidden has those that are listed, and that the user may not describe.
type foundGroups struct {
	listed  kadm.ListedGroups
	offsets groupOffsets
	hidden  []string
}

// offsetsIn returns what it could get beside an error.
func (s side) offsetsIn(ctx context.Context, topics []*topic) (foundGroups, error) {
	groups, failure := s.ListGroups(ctx)
	found, chosen := foundGroups{listed: groups, offsets: groupOffsets{}}, namesOf(topics)
	holders := slices.DeleteFunc(groups.Groups(), func(name string) bool { return groups[name].GroupType == "share" || name == copyGroup })
	// An answer has all of each group's offsets, so a request asks about few.
	for chunk := range inRequests(holders, func(name string) int { return max(len(name), requestBytes/topicsPerRequest) }) {
		for name, answer := range s.FetchManyOffsets(ctx, chunk...) {
			if errors.Is(answer.Err, kerr.GroupAuthorizationFailed) {
				found.hidden = append(found.hidden, name)
				continue
			}
			failure = cmp.Or(failure, answer.Err)
			answer.Fetched.Each(func(o kadm.OffsetResponse) {
				if _, isChosen := slices.BinarySearch(chosen, o.Topic); isChosen {
					if failure = cmp.Or(failure, o.Err); o.Err == nil && o.At >= 0 {
						offsets := found.offsets[name]
						offsets.Add(kadm.Offset{Topic: o.Topic, Partition: o.Partition, At: o.At, LeaderEpoch: o.LeaderEpoch, Metadata: o.Metadata})
						found.offsets[name] = offsets
					}
				}
			})
		}
	}
	slices.Sort(found.hidden)
	return found, s.failed("read the groups' offsets", failure)
}

// A reckoning is how Pico's groups stand to the source's.
type reckoning struct {
	// owed is what is to be committed, each offset cut down to what has been copied.
	owed groupOffsets
	// disputed has the groups that will still differ, and strangers those with offsets that only Pico has.
	disputed, strangers []string
}

// reckon cannot set offsets in a group that has members on Pico, and does not lower those of one that has
// had any. Only the operator knows whether such a one has moved ahead of its topics, or was a trial.
func (m *Migration) reckon(ctx context.Context, topics []*topic) (r reckoning, failure error) {
	there, failure := m.source.offsetsIn(ctx, topics)
	here, err := m.target.offsetsIn(ctx, topics)
	if err == nil && len(here.hidden) > 0 {
		err = m.target.failed("read the offsets of "+some(here.hidden), kerr.GroupAuthorizationFailed)
	}
	if err != nil {
		return r, err
	}
	wanted, had, groups := there.offsets, here.offsets, here.listed
	r.owed = groupOffsets{}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		var lacking kadm.Offsets
		joined, hasMoved := groups[name].ProtocolType != "", m.config.MovedGroups.has(name)
		running := joined && groups[name].State != "Empty"
		for _, p := range partitionsIn(wanted[name], topics) {
			o := wanted[name][p.name][p.index]
			cut := o.At > p.to.end
			if cut {
				o.At, o.LeaderEpoch = p.to.end, -1
			}
			switch now, has := had[name].Lookup(p.name, p.index); {
			case p.unknown != nil, has && (now == o || now.At == o.At && joined || now.At >= o.At && (cut || hasMoved) || running && hasMoved):
			case running, has && joined && now.At > o.At:
				r.disputed = append(r.disputed, name)
			default:
				lacking.Add(o)
				r.owed[name] = lacking
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(had)) {
		if slices.ContainsFunc(partitionsIn(had[name], topics), func(p *partition) bool {
			_, has := wanted[name].Lookup(p.name, p.index)
			return !has
		}) {
			r.strangers = append(r.strangers, name)
		}
	}
	r.disputed = slices.Compact(r.disputed)
	return r, failure
}

func (r reckoning) dispute() error {
	if len(r.disputed) == 0 {
		return nil
	}
	return fmt.Errorf("the offsets of %s differ on Pico, where there have been members: stop those, and for the source's offsets "+
		"delete the group on Pico if it is ahead there; to keep Pico's, name it in --moved-groups", some(r.disputed))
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

func (m *Migration) copyOffsets(ctx context.Context, topics []*topic) (r reckoning, failure error) {
	if len(topics) == 0 {
		return r, nil
	}
	r, failure = m.reckon(ctx, topics)
	var commits errgroup.Group
	commits.SetLimit(callsAtOnce)
	for name, offsets := range r.owed {
		commits.Go(func() error { return m.target.commit(ctx, name, offsets) })
	}
	return r, cmp.Or(commits.Wait(), failure)
}
