package txn

import (
	"context"

	"github.com/pico/pico/engine/core"
)

// Store is the coordinator's tables in the metadata database. It is safe for concurrent use. An id can hold any bytes.
type Store interface {
	// Load reads an id as of one moment. An unknown id has an empty State.
	Load(ctx context.Context, id string) (Transaction, error)
	// Update locks an id and stores what step makes of it, or returns step's error. Step must not remove streams. If step
	// ends an open transaction, the same write publishes or drops the transaction's pending offsets.
	Update(ctx context.Context, id string, step func(*Transaction) error) (Transaction, error)
	// TryAdd is a shortcut for the most frequent Update, which holds the id's lock for no round trip. If p is the id's
	// producer, no markers are outstanding and there is room, it adds the stream to the open transaction, or to one that
	// it opens at now. In any case it returns the id as it then is.
	TryAdd(ctx context.Context, id string, p Producer, stream core.StreamID, now int64) (Transaction, error)
	// RemoveMarked removes streams whose markers are durable from the decided transaction t, unless t is complete already.
	// When no stream is left, it completes t, and reports that. A crash of the database can undo the removal, but not once
	// a later Update of the id has succeeded.
	RemoveMarked(ctx context.Context, t Transaction, streams []core.StreamID) (complete bool, err error)

	// Busy returns the next page of open and decided transactions, in the order of [Transaction.Due].
	Busy(ctx context.Context, after Deadline, limit int) ([]Deadline, error)
	// List returns the next page of transactions, without their parts, in the order of their ids.
	List(ctx context.Context, after string, limit int) ([]Transaction, error)
	// OfProducer finds the transactional ids whose Producer or Marking has the producer id.
	OfProducer(ctx context.Context, producerID int64) ([]string, error)
	// Expire deletes up to limit ids that are not busy and were last used by a Unix millisecond. It returns how many.
	Expire(ctx context.Context, usedBy int64, limit int) (int, error)
	// ForgetCommits deletes the decisions that a restore can no longer need.
	ForgetCommits(ctx context.Context) error
}

// Deadline is an id and when it is due.
type Deadline struct {
	At int64
	ID string
}
