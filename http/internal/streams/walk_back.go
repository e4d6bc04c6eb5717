package streams

// A windowVisitor reads forward through the offsets from one up to until. If they hold more than it will read at
// once, it ignores what it has read, and returns the offset that it has reached. A window of one offset always fits.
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
		case narrowed: // twice as much has just been too much
			end, narrowed = end-width, false
		default:
			end -= width
			width += min(width, end-start)
		}
	}
	return nil
}
