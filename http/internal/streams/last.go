package streams

import "context"

// Last is the offset from which a reader gets the partition's last count records, or all if it has fewer.
func (p Partition) Last(ctx context.Context, count int64) (int64, error) {
	info, err := p.Stat(ctx)
	if err != nil {
		return 0, err
	}
	first := info.Start
	err = walkBack(info.Start, info.Stable, min(count, skimRecords), func(from, until int64) (reached int64, done bool, _ error) {
		if count >= until-info.Start {
			return until, true, nil // there cannot be more than are wanted
		}
		page, err := p.Read(ctx, Range{From: from, Until: until, MaxBytes: stepBytes})
		if err != nil {
			return 0, false, err
		}
		defer page.Release()
		if page.Next < until {
			return page.Next, false, nil
		}
		if count -= int64(page.Count); count > 0 {
			return until, false, nil
		}
		for record, err := range page.Records() {
			if first = record.Offset; err != nil || count == 0 {
				return until, true, err
			}
			count++
		}
		return until, true, nil
	})
	return first, err
}
