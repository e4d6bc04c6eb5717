package txn

import (
	"context"

	"github.com/pico/pico/engine/core"
)

// Store is the coordinator's tables. Package meta keeps them in SQL. It is safe for
// concurrent use, and an id can hold any bytes.
type Store interface {
	// Load reads an id as of one moment. One that is not known has no state.
	Load(ctx context.Context, id string) (Transaction, error)
	// Update locks an id, and stores what step makes of it, or returns step's error. Step
	// may only add to the streams. If it ends an open transaction, the same write publishes
	// or drops the offsets that were pending in it.
	Update(ctx context.Context, id string, step func(*Transaction) error) (Transaction, error)
	// RemoveMarked removes streams whose markers are durable from the decided transaction of
	// that number, if it is still there. With none left, the transaction is complete.
	RemoveMarked(ctx context.Context, id string, number int64, streams []core.StreamID) (complete bool, err error)

	// Busy lists up to limit that are open or decided, by [Transaction.Due], after one.
	Busy(ctx context.Context, after Deadline, limit int) ([]Deadline, error)
	// List returns up to limit, without their parts, in the order of their ids, after one.
	List(ctx context.Context, after string, limit int) ([]Transaction, error)
	// OfProducer finds the ids whose producer, or whose markers' producer, has an id.
	OfProducer(ctx context.Context, producerID int64) ([]string, error)
	// Expire forgets up to limit ids that are not busy, and were last used by a Unix time
	// in milliseconds. It reports how many.
	Expire(ctx context.Context, usedBy int64, limit int) (int, error)
}

// Deadline is an id and when it is due.
type Deadline struct {
	At int64
	ID string
}
