package topics

import "context"

// Last returns the offset at which the partition's last count records begin, or its start if it has fewer.
func (r *Reader) Last(ctx context.Context, p Partition, count int64) (int64, error) {
	info, err := p.Stat(ctx)
	if err != nil {
		return 0, err
	}
	first := info.Start
	err = walkBack(info.Start, info.Stable, min(count, smallReadRecords), func(from, until int64) (reached int64, done bool, _ error) {
		if count >= until-info.Start {
			return until, true, nil // every remaining record is wanted
		}
		page, err := r.Read(ctx, p, Range{From: from, Until: until, MaxBytes: stepBytes})
		if err != nil {
			return 0, false, err
		}
		defer page.Release()
		if page.Next < until {
			return page.Next, false, nil
		}
		count -= int64(page.Count)
		if count > 0 {
			return until, false, nil
		}
		// The page has -count more records than are wanted, so skip those.
		for record, err := range page.Records() {
			first = record.Offset
			if err != nil || count == 0 {
				return until, true, err
			}
			count++
		}
		return until, true, nil
	})
	return first, err
}

// A windowVisitor reads forward from the offset from up to until. If the window holds more than one read returns, the
// visitor discards what it read and returns the offset that it reached. A window of one offset always fits.
type windowVisitor func(from, until int64) (reached int64, done bool, err error)

// walkBack visits the offsets from start up to end in windows, the last window first, until visit is done.
//
// Reads only go forward, and offsets can have gaps of any size. So the windows double while they fit, and
// halve when one does not. A gap costs a number of reads that grows with its logarithm.
func walkBack(start, end, width int64, visit windowVisitor) error {
	for narrowed := false; end > start; {
		width = min(width, end-start)
		switch reached, done, err := visit(end-width, end); {
		case err != nil || done:
			return err
		case reached < end:
			width, narrowed = max(width/2, 1), true
		case narrowed: // twice this width has just failed to fit, so do not double it
			end, narrowed = end-width, false
		default:
			end -= width
			width += min(width, end-start)
		}
	}
	return nil
}
