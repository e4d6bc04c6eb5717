package streams

import (
	"context"
	"io"

	"github.com/pico/pico/internal/spool"
)

// arrival gathers a body: in memory from the budget, or while its client is slow in a spool.
type arrival struct {
	body   *Body
	sender *pacedBody
	// most is more than the body can have.
	most   int64
	spools *spool.Space
	// spooled, unless it is nil, has all that has arrived.
	spooled *spool.Spool
}

func (a *arrival) add(ctx context.Context, data []byte) error {
	if a.spooled != nil {
		n, full := a.spooled.Write(data)
		if full == nil {
			return nil
		}
		if err := a.takeBack(ctx); err != nil {
			return err
		}
		data = data[n:]
	}
	if needed := len(a.body.Data) + len(data); needed > cap(a.body.Data) {
		if err := a.grow(ctx, min(max(4*int64(cap(a.body.Data)), int64(needed)), a.most)); err != nil {
			return err
		}
	}
	a.body.Data = append(a.body.Data, data...)
	return nil
}

func (a *arrival) grow(ctx context.Context, size int64) error {
	a.sender.pause() // a wait for memory is not the client's fault
	if err := a.body.claim.resize(ctx, size); err != nil {
		return err
	}
	a.body.Data = append(make([]byte, 0, size), a.body.Data...)
	return nil
}

// setAside moves the body to a spool, if that has room.
func (a *arrival) setAside() {
	a.spooled = a.spools.New()
	if _, full := a.spooled.Write(a.body.Data); full != nil {
		a.closeSpool()
		return
	}
	a.body.Data = nil
	a.body.Release()
}

// takeBack undoes setAside.
func (a *arrival) takeBack(ctx context.Context) error {
	if a.spooled == nil {
		return nil
	}
	defer a.closeSpool()
	size := a.spooled.Size()
	if err := a.grow(ctx, size); err != nil {
		return err
	}
	a.body.Data = a.body.Data[:size]
	_, err := io.ReadFull(a.spooled, a.body.Data)
	return err
}

func (a *arrival) closeSpool() {
	if a.spooled != nil {
		a.spooled.Close()
		a.spooled = nil
	}
}
