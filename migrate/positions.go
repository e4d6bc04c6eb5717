package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// copyGroup is the consumer group on Pico in which a copy commits a position for each partition.
//
// A position is as far behind the partition's end on Pico as the copy is behind the source, so the group's lag is the
// copy's lag. Its metadata holds the partition's origin: the source's start offset when the copy began. Without the
// origin, records that expired before the first write could not be told from a partition that starts above zero. If a
// position has no metadata, its offset is the origin.
const copyGroup = "pico-migrate"

const (
	originLabel = "origin="
	// publishEvery is how often positions are committed during a round.
	publishEvery = time.Second
)

// A positionStore reads and writes the offsets of [copyGroup].
type positionStore struct{ clusters }

// An endsFunc returns where the partition at an index of a list ends, on Pico and on the source.
type endsFunc func(i int) (dst, src int64)

func (ps *positionStore) fetch(ctx context.Context) (kadm.OffsetResponses, error) {
	found, err := ps.target.FetchOffsets(ctx, copyGroup)
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil, nil
	}
	return found, ps.target.failed("read the offsets of group "+copyGroup, cmp.Or(err, found.Error()))
}

func (ps *positionStore) read(ctx context.Context, topics []*topic) error {
	if len(topics) == 0 {
		return nil
	}
	found, err := ps.fetch(ctx)
	for _, p := range partitionsOf(topics) {
		if o, has := found.Lookup(p.name, p.index); has {
			p.position, p.origin = &o.At, o.At
			if text, labelled := strings.CutPrefix(o.Metadata, originLabel); labelled {
				p.origin, _ = strconv.ParseInt(text, 10, 64) // on an error the origin is 0, so no expiry goes unnoticed
			}
		}
	}
	return err
}

// publish commits the positions that have changed.
func (ps *positionStore) publish(ctx context.Context, partitions []*partition, ends endsFunc) error {
	var changed kadm.Offsets
	for i, p := range partitions {
		dst, src := ends(i)
		at := dst - max(src-max(dst, p.from.start), 0)
		if p.unknown != nil || p.position != nil && *p.position == at {
			continue
		}
		origin := p.origin
		p.position = &at
		if origin < 0 {
			origin = p.from.start
		}
		changed.Add(kadm.Offset{Topic: p.name, Partition: p.index, At: at, LeaderEpoch: -1, Metadata: fmt.Sprint(originLabel, origin)})
	}
	return ps.target.commit(ctx, copyGroup, changed)
}

// publishUntil publishes periodically, and once more when done is closed. The next round makes up for a failed commit.
func (ps *positionStore) publishUntil(ctx context.Context, done <-chan struct{}, partitions []*partition, ends endsFunc) {
	for tick, last := time.Tick(publishEvery), false; !last; {
		select {
		case <-tick:
		case <-done:
			last = true
		}
		// An interrupted copy must not leave its last writes to show as lag.
		committing, cancel := context.WithTimeout(context.WithoutCancel(ctx), roundLength)
		_ = ps.publish(committing, partitions, ends)
		cancel()
	}
}

// forget only reports a failure, because the command's real work is already done.
func (ps *positionStore) forget(ctx context.Context, topics []*topic) {
	if err := ps.retry(ctx, retryTimeout, func() error { return ps.drop(ctx, topics) }); err != nil {
		ps.sayOnce("Group %s will show a meaningless lag until a cutover is run again or the group is deleted: %v", copyGroup, err)
	}
}

// drop deletes the positions of topics that have been cut over, whose lag would only grow. It deletes the group once
// no position is left.
func (ps *positionStore) drop(ctx context.Context, topics []*topic) error {
	found, err := ps.fetch(ctx)
	if err != nil {
		return err
	}
	stale := slices.DeleteFunc(partitionsOf(topics), func(p *partition) bool {
		_, has := found.Lookup(p.name, p.index)
		return !has
	})
	if len(stale) == len(found.Sorted()) {
		if _, err := ps.target.DeleteGroup(ctx, copyGroup); !errors.Is(err, kerr.GroupIDNotFound) {
			return ps.target.failed("delete group "+copyGroup, err)
		}
		return nil
	}
	for chunk := range partitionsInRequests(stale) {
		responses, err := ps.target.DeleteOffsets(ctx, copyGroup, setOf(chunk))
		responses.EachError(func(_ string, _ int32, rejection error) { err = cmp.Or(err, rejection) })
		if err != nil {
			return ps.target.failed("delete the offsets of group "+copyGroup, err)
		}
	}
	return nil
}
