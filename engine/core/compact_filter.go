package core

import (
	"cmp"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/batch"
)

// filterBatch returns b itself if it has nothing to drop or to mark.
func (p *pass) filterBatch(b batch.Batch) (batch.Batch, error) {
	horizon := b.DeleteHorizon()
	if b.BaseOffset() >= p.clean {
		horizon = -1 // it is a producer's own, or from a pass that was cut short
	}
	keep, mortal := p.judge(b, horizon >= 0 && horizon <= p.now)
	drops, keeps, tombstones := false, false, false
	for r, err := range b.Records() {
		if err != nil {
			return nil, err
		}
		kept := r.Offset >= p.stream.Start && keep(r)
		drops, keeps, tombstones = drops || !kept, keeps || kept, tombstones || kept && mortal(r)
	}
	if b.Transactional() && !b.Control() && b.Count() > 0 {
		p.remains[b.ProducerID()] = p.remains[b.ProducerID()] || keeps
	}
	if tombstones && b.NextOffset() <= p.Offset {
		if horizon < 0 {
			horizon = min(later(p.t.Now().UnixMilli(), p.rule.TombstoneMs), batch.MaxHorizon)
		}
		p.TombstonesDue = min(cmp.Or(p.TombstonesDue, catalog.Never), horizon)
	}
	if !drops && horizon == b.DeleteHorizon() {
		return b, nil
	}
	return b.Filter(func(r batch.Record) bool { return r.Offset >= p.stream.Start && keep(r) }, horizon)
}

// judge says which of a batch's records stay, and which of those stay only until a horizon.
func (p *pass) judge(b batch.Batch, expired bool) (keep, mortal func(batch.Record) bool) {
	if b.Control() {
		// It must not go in the pass that drops its records, since that swap may be refused.
		stillHas, had := p.remains[b.ProducerID()]
		delete(p.remains, b.ProducerID())
		return func(batch.Record) bool { return had || !expired }, func(batch.Record) bool { return !stillHas }
	}
	aborted := p.isAborted(b)
	keep = func(r batch.Record) bool {
		return r.Offset >= p.Offset ||
			!aborted && r.Key != nil && p.latest[hashKey(r.Key)] <= r.Offset && (r.Value != nil || !expired || r.Offset >= p.clean)
	}
	return keep, func(r batch.Record) bool { return r.Key != nil && r.Value == nil }
}
