package streams

import (
	"bufio"
	"context"
	"fmt"
	"io"

	"github.com/pico/pico/engine/core"
)

// Lengthen makes a page go on to where the partition ended when the page was read, or to its
// maxRecords'th record if that is not 0. The records that it gains are read a part at a time, as
// they are sent, and its Count leaves them out.
func (p Partition) Lengthen(ctx context.Context, page *Page, maxRecords int64) error {
	if page.UpToDate() || maxRecords > 0 && int64(page.Count) >= maxRecords {
		return nil
	}
	if maxRecords == 0 || maxRecords >= page.Stable-page.From {
		page.Next, page.unread = page.Stable, Range{From: page.Next, Until: page.Stable, Exact: true}
		return nil
	}
	// Offsets can have gaps, so only reading the records shows where so many of them end.
	page.Release()
	rest := Range{From: page.Next, Until: page.Stable, Exact: true, MaxRecords: maxRecords - int64(page.Count)}
	err := p.eachPart(ctx, rest, func(part *Page) error {
		page.Next = part.Next
		return nil
	})
	page.unload()
	return err
}

// unload releases the page's records, so that they are read again when they are sent.
func (p *Page) unload() {
	p.Release()
	p.unread = Range{From: p.From, Until: p.Next, Exact: true}
}

// eachPart reads a range that has an end, with one page in memory at a time.
func (p Partition) eachPart(ctx context.Context, rest Range, visit func(*Page) error) error {
	for limited := rest.MaxRecords > 0; rest.From < rest.Until && (!limited || rest.MaxRecords > 0); {
		part, err := p.Read(ctx, rest)
		if err != nil {
			return err
		}
		err = visit(part)
		if part.Release(); err != nil {
			return err
		}
		if part.Next <= rest.From {
			return fmt.Errorf("%w: the partition no longer reaches offset %d", core.ErrUnavailable, rest.Until)
		}
		if rest.From = part.Next; limited {
			rest.MaxRecords -= int64(part.Count)
		}
	}
	return nil
}

// writeAll writes a page, with the records that it has yet to read, and releases it.
func (p Partition) writeAll(ctx context.Context, w io.Writer, page *Page, format Format) error {
	write := func(part *Page) error {
		return p.service.deliver(w, part, func(out *bufio.Writer, part *Page) error { return part.Write(out, format) })
	}
	if err := write(page); err != nil {
		return err
	}
	return p.eachPart(ctx, page.unread, write)
}

// length is how many bytes a page has in a plain format. It unloads a page that has
// records yet to read, so as not to hold memory while it waits for more.
func (p Partition) length(ctx context.Context, page *Page, format Format) (int64, error) {
	var written byteCount
	count := func(part *Page) error {
		return Buffered(&written, func(out *bufio.Writer) error { return part.Write(out, format) })
	}
	err := count(page)
	if rest := page.unread; err == nil && rest.From < rest.Until {
		page.unload()
		err = p.eachPart(ctx, rest, count)
	}
	return int64(written), err
}

type byteCount int64

func (c *byteCount) Write(data []byte) (int, error) {
	*c += byteCount(len(data))
	return len(data), nil
}
