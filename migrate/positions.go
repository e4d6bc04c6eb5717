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

// copyGroup is the group on Pico in which a copy keeps a position for each partition.
//
// A position's offset lies as far before the partition's end on Pico as the copy is behind the source,
// so the group's lag is the copy's. Its metadata has the partition's origin: where the source started
// when the copy began. Without that, records that expire before a partition's first write would look
// like a start above zero. A position with no metadata has the origin as its offset.
const copyGroup = "pico-migrate"

const (
	originLabel = "origin="
	// publishEvery is how often the positions follow the writes.
	publishEvery = time.Second
)

func (m *Migration) fetchPositions(ctx context.Context) (kadm.OffsetResponses, error) {
	found, err := m.target.FetchOffsets(ctx, copyGroup)
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil, nil
	}
	return found, m.target.failed("read the offsets of group "+copyGroup, cmp.Or(err, found.Error()))
}

func (m *Migration) readPositions(ctx context.Context, topics []*topic) error {
	if len(topics) == 0 {
		return nil
	}
	found, err := m.fetchPositions(ctx)
	for _, p := range partitionsOf(topics) {
		if o, has := found.Lookup(p.name, p.index); has {
			p.position, p.origin = &o.At, o.At
			if text, labelled := strings.CutPrefix(o.Metadata, originLabel); labelled {
				p.origin, _ = strconv.ParseInt(text, 10, 64) // if it is not ours, 0 takes no expiry for granted
			}
		}
	}
	return err
}

// publish commits those of the partitions' positions that have changed. ends gives the end of the
// partition at an index, on Pico and on the source.
func (m *Migration) publish(ctx context.Context, partitions []*partition, ends func(int) (here, there int64)) error {
	var changed kadm.Offsets
	for i, p := range partitions {
		here, there := ends(i)
		at := here - max(there-max(here, p.from.start), 0)
		if p.unknown != nil || p.position != nil && *p.position == at {
			continue
		}
		origin := p.origin
		if p.position = &at; origin < 0 {
			origin = p.from.start
		}
		changed.Add(kadm.Offset{Topic: p.name, Partition: p.index, At: at, LeaderEpoch: -1, Metadata: fmt.Sprint(originLabel, origin)})
	}
	return m.target.commit(ctx, copyGroup, changed)
}

func (m *Migration) publishSurveyed(ctx context.Context, partitions []*partition) error {
	return m.publish(ctx, partitions, func(i int) (int64, int64) { return partitions[i].to.end, partitions[i].from.end })
}

// publishUntil keeps the positions up with a round. What it fails to commit, the next survey finds missing.
func (m *Migration) publishUntil(ctx context.Context, done <-chan struct{}, flows []*flow) {
	partitions := make([]*partition, len(flows))
	for i, f := range flows {
		partitions[i] = f.partition
	}
	for tick, last := time.Tick(publishEvery), false; !last; {
		select {
		case <-tick:
		case <-done:
			last = true
		}
		// An interrupted copy must not leave its last writes to show as lag.
		committing, cancel := context.WithTimeout(context.WithoutCancel(ctx), roundLength)
		_ = m.publish(committing, partitions, func(i int) (int64, int64) { return flows[i].written.Load(), flows[i].known.Load() })
		cancel()
	}
}

// forgetPositions does not fail the command, whose own work is done.
func (m *Migration) forgetPositions(ctx context.Context, topics []*topic) {
	if err := m.persist(ctx, patience, func() error { return m.dropPositions(ctx, topics) }); err != nil {
		m.sayOnce("Group %s will show a lag that means nothing, until a cutover is run again or the group is deleted: %v", copyGroup, err)
	}
}

// dropPositions removes those of topics that have been cut over, whose lag would only grow, and the
// group once it has none.
func (m *Migration) dropPositions(ctx context.Context, topics []*topic) error {
	found, err := m.fetchPositions(ctx)
	if err != nil {
		return err
	}
	stale := slices.DeleteFunc(partitionsOf(topics), func(p *partition) bool {
		_, has := found.Lookup(p.name, p.index)
		return !has
	})
	if len(stale) == len(found.Sorted()) {
		if _, err := m.target.DeleteGroup(ctx, copyGroup); !errors.Is(err, kerr.GroupIDNotFound) {
			return m.target.failed("delete group "+copyGroup, err)
		}
		return nil
	}
	for chunk := range partitionsInRequests(stale) {
		answers, err := m.target.DeleteOffsets(ctx, copyGroup, setOf(chunk))
		answers.EachError(func(_ string, _ int32, refusal error) { err = cmp.Or(err, refusal) })
		if err != nil {
			return m.target.failed("delete the offsets of group "+copyGroup, err)
		}
	}
	return nil
}
