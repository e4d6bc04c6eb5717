package checkpoint

import (
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/wal"
)

// A segment is adopted if its runs average adoptRunBytes, so that reads of it are not
// much slower, and if at most 1/adoptWaste of it is not records.
const (
	adoptRunBytes = 12 << 10
	adoptWaste    = 6
)

// layOutSegment describes a segment as a data object, so that its bytes are written only once.
// It returns nil if there is no segment, or if repacking is better.
func layOutSegment(updates []*Update, segment *wal.Segment, mustAdopt bool) (*dataobj.Draft, map[*Update]catalog.Extent) {
	if segment == nil {
		return nil, nil
	}
	d, extents := dataobj.NewDraft(false), map[*Update]catalog.Extent{}
	var used int64
	var large int
	for _, u := range updates {
		first := len(d.Runs)
		for _, run := range u.runs {
			d.Runs = append(d.Runs, run.Run)
		}
		if len(u.runs) > 0 {
			extents[u], used = d.ExtentFrom(first), used+u.bytes
		}
		if u.bytes >= dataobj.LargeExtentBytes {
			large++
		}
	}
	d.Size, d.FullSized = segment.Size(), 2*large >= len(extents)
	worthwhile := used >= adoptRunBytes*int64(len(d.Runs)) && (d.Size-used)*adoptWaste <= d.Size
	if used == 0 || !worthwhile && !mustAdopt {
		return nil, nil
	}
	return d, extents
}

// Repack lays out the updates' runs stream by stream, joins small runs, and gives the updates their extents.
// Streams with few bytes go in objects of their own, so that merging them later does not copy the large streams.
func Repack(updates []*Update) (drafts []*dataobj.Draft) {
	filling := map[bool]*dataobj.Draft{}
	for i, u := range updates {
		large := u.bytes >= dataobj.LargeExtentBytes
		for runs := u.runs; len(runs) > 0; {
			d := filling[large]
			if d == nil || d.Size >= dataobj.TargetBytes {
				d = dataobj.NewDraft(large)
				d.Runs, d.Parts = make([]object.Run, 0, len(updates)-i), make([][]byte, 0, len(updates)-i)
				filling[large], drafts = d, append(drafts, d)
			}
			first := len(d.Runs)
			for ; len(runs) > 0 && (d.Size < dataobj.TargetBytes || !large); runs = runs[1:] {
				d.Add(runs[0].Run, len(d.Runs) > first, runs[0].Batches...)
			}
			u.Extents = append(u.Extents, d.ExtentFrom(first))
		}
	}
	return drafts
}
