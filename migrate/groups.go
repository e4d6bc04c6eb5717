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

// A groupCopier copies consumer groups' committed offsets.
type groupCopier struct {
	clusters
	movedGroups Names
}

// groupOffsets maps each group to its committed offsets in the chosen topics.
type groupOffsets map[string]kadm.Offsets

// foundGroups is a side's groups.
type foundGroups struct {
	listed  kadm.ListedGroups
	offsets groupOffsets
	// hidden has the groups that the user may list but not describe.
	hidden []string
	// inTransaction has the groups with offsets in an open transaction. Only a read with [kadm.RequireStable] finds them.
	inTransaction map[string]bool
}

// offsetsIn returns the groups' offsets in the topics. With an error, it still returns what it could read.
func (s side) offsetsIn(ctx context.Context, topics []*topic) (foundGroups, error) {
	groups, failure := s.ListGroups(ctx)
	found, chosen := foundGroups{listed: groups, offsets: groupOffsets{}, inTransaction: map[string]bool{}}, namesOf(topics)
	holders := slices.DeleteFunc(groups.Groups(), func(name string) bool { return groups[name].GroupType == "share" || name == copyGroup })
	// A response has all of each group's offsets, so each request asks about only a few groups.
	for chunk := range inRequests(holders, func(name string) int { return max(len(name), requestBytes/topicsPerRequest) }) {
		for name, response := range s.FetchManyOffsets(ctx, chunk...) {
			if errors.Is(response.Err, kerr.GroupAuthorizationFailed) {
				found.hidden = append(found.hidden, name)
				continue
			}
			failure = cmp.Or(failure, response.Err)
			response.Fetched.Each(func(o kadm.OffsetResponse) {
				switch _, isChosen := slices.BinarySearch(chosen, o.Topic); {
				case !isChosen:
				case errors.Is(o.Err, kerr.UnstableOffsetCommit):
					found.inTransaction[name] = true
				case o.Err != nil:
					failure = cmp.Or(failure, o.Err)
				case o.At >= 0:
					offsets := found.offsets[name]
					offsets.Add(kadm.Offset{Topic: o.Topic, Partition: o.Partition, At: o.At, LeaderEpoch: o.LeaderEpoch, Metadata: o.Metadata})
					found.offsets[name] = offsets
				}
			})
		}
	}
	slices.Sort(found.hidden)
	return found, s.failed("read the groups' offsets", failure)
}

// An offsetDiff is how Pico's groups differ from the source's.
type offsetDiff struct {
	// toCommit has the offsets to commit on Pico, each capped at the end of what has been copied.
	toCommit groupOffsets
	// conflicting has the groups that will still differ, and onlyOnPico the groups with offsets that the source lacks.
	conflicting, onlyOnPico []string
}

// diff never changes the offsets of a group that has members on Pico, and never lowers those of a group that has had
// any. Only the operator knows whether such a group has moved ahead of its topics or was only a trial.
func (c *groupCopier) diff(ctx context.Context, topics []*topic) (r offsetDiff, failure error) {
	src, failure := c.source.offsetsIn(ctx, topics)
	dst, err := c.target.offsetsIn(ctx, topics)
	if err == nil && len(dst.hidden) > 0 {
		err = c.target.failed("read the offsets of "+listFew(dst.hidden), kerr.GroupAuthorizationFailed)
	}
	if err != nil {
		return r, err
	}
	wanted, had, groups := src.offsets, dst.offsets, dst.listed
	r.toCommit = groupOffsets{}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		var lacking kadm.Offsets
		joined, hasMoved := groups[name].ProtocolType != "", c.movedGroups.has(name)
		running := joined && groups[name].State != "Empty"
		for _, p := range partitionsIn(wanted[name], topics) {
			o := wanted[name][p.name][p.index]
			cut := o.At > p.to.end
			if cut {
				o.At, o.LeaderEpoch = p.to.end, -1
			}
			now, has := had[name].Lookup(p.name, p.index)
			switch equal := now == o || now.At == o.At && joined; {
			case p.unknown != nil, has && (equal || now.At >= o.At && (cut || hasMoved) || running && hasMoved):
			case running, has && joined && now.At > o.At:
				r.conflicting = append(r.conflicting, name)
			default:
				lacking.Add(o)
				r.toCommit[name] = lacking
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(had)) {
		if slices.ContainsFunc(partitionsIn(had[name], topics), func(p *partition) bool {
			_, has := wanted[name].Lookup(p.name, p.index)
			return !has
		}) {
			r.onlyOnPico = append(r.onlyOnPico, name)
		}
	}
	r.conflicting = slices.Compact(r.conflicting)
	return r, failure
}

func (r offsetDiff) conflict() error {
	if len(r.conflicting) == 0 {
		return nil
	}
	return fmt.Errorf("the offsets of %s differ on Pico, where consumers have joined: stop them. To use the source's offsets, "+
		"delete the group on Pico if it is ahead there; to keep Pico's, name it in --moved-groups", listFew(r.conflicting))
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

func (c *groupCopier) copy(ctx context.Context, topics []*topic) (r offsetDiff, failure error) {
	if len(topics) == 0 {
		return r, nil
	}
	r, failure = c.diff(ctx, topics)
	var commits errgroup.Group
	commits.SetLimit(callsAtOnce)
	for name, offsets := range r.toCommit {
		commits.Go(func() error { return c.target.commit(ctx, name, offsets) })
	}
	return r, cmp.Or(commits.Wait(), failure)
}
