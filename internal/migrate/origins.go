package migrate

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// originGroup has, as its offsets on Pico, where each partition's copy is to begin. Without that, records
// that expire before a partition's first write would look like a start above zero.
const originGroup = "pico-migrate"

func unwritten(topics []*topic) []*partition {
	return slices.DeleteFunc(partitionsOf(that(mirroring, topics)), func(p *partition) bool { return p.to.end > 0 || p.unknown != nil })
}

func (m *Migration) readOrigins(ctx context.Context, topics []*topic) error {
	partitions := unwritten(topics)
	if len(partitions) == 0 {
		return nil
	}
	found, err := m.target.FetchOffsets(ctx, originGroup)
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil
	}
	for _, p := range partitions {
		if o, has := found.Lookup(p.name, p.index); has {
			p.origin, err = o.At, cmp.Or(err, o.Err)
		}
	}
	return m.target.failed("read the offsets of group "+originGroup, err)
}

func (m *Migration) noteOrigins(ctx context.Context, topics []*topic) error {
	var origins kadm.Offsets
	for _, p := range unwritten(topics) {
		if p.origin < 0 {
			origins.AddOffset(p.name, p.index, p.from.start, -1)
		}
	}
	if len(origins) == 0 {
		return nil
	}
	return m.target.failed("commit the offsets of group "+originGroup, m.target.CommitAllOffsets(ctx, originGroup, origins))
}

// dropOrigins keeps monitors from showing the group's lag. It can do no harm by failing.
func (m *Migration) dropOrigins(ctx context.Context, topics []*topic) {
	_, _ = m.target.DeleteOffsets(ctx, originGroup, setOf(topics))
}
