package txnsql

import (
	"context"
	"time"

	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
)

// commitLife is how long a commit is kept at least, after its markers are written. It is well over the time by which the store
// can trail a log.
const commitLife = time.Minute

// A sighting is the number of the journal's last delta at some time. A commit's age is judged by those numbers, since nodes'
// clocks may disagree.
type sighting struct {
	// snapshot is the delta after which the last snapshot began.
	delta, snapshot int64
	at              time.Time
}

// selectDecision finds the decision of the last transaction of the id in $1, if that transaction has committed, and its
// decision has not been forgotten.
const selectDecision = `
	SELECT decision FROM transactions AS t JOIN commits AS c ON c.producer_id = t.marking_id AND c.number = t.number
	WHERE t.id = $1 AND length(decision) > 0`

// addCommit records a transaction that has just been decided, and returns its decision.
func addCommit(s *db.Session, t txn.Transaction, offsets []catalog.DecidedOffset) []byte {
	id := catalog.TransactionID{ProducerID: t.Marking.ID, Number: t.Number}
	decision := catalog.Decision{TransactionalID: []byte(t.ID), TransactionID: id, Streams: t.Streams, Offsets: offsets}.Encode()
	s.Queue(nil, `INSERT INTO commits (producer_id, number, decision, kept_since) VALUES ($1, $2, $3, (SELECT last FROM journal))`,
		id.ProducerID, id.Number, decision)
	return decision
}

// These conditions find the commits from before the delta $1 to forget. A number that is above the last delta's is from before a
// restore. Each producer's last commit leaves a row with an empty decision until the next snapshot, which tells a restore that
// the decisions in the journal's objects up to that commit are old.
const (
	isOld      = `(kept_since < $1 OR kept_since > (SELECT last FROM journal))`
	isNeedless = isOld + ` AND (kept_since NOT BETWEEN $2 AND (SELECT last FROM journal)
		OR EXISTS (SELECT 1 FROM commits AS later WHERE later.producer_id = commits.producer_id AND later.number > commits.number))`
)

func (c transactions) ForgetCommits(ctx context.Context) error {
	before, now := c.sighted.Load(), &sighting{}
	if before != nil && time.Since(before.at) < commitLife {
		return nil
	}
	// An idle node should not take the writer.
	found, err := db.Get(ctx, c.db.Read, func(s *db.Session) bool {
		s.Row(`SELECT last, snapshot_delta FROM journal`).Scan(&now.delta, &now.snapshot)
		return before != nil &&
			s.Row(`SELECT number FROM commits WHERE length(decision) > 0 OR `+isNeedless+` LIMIT 1`, before.delta, before.snapshot).Find(new(int64))
	})
	if err == nil {
		now.at = time.Now()
		c.sighted.Store(now)
	}
	for found && err == nil {
		found, err = db.Get(ctx, c.db.WriteMany, func(s *db.Session) bool {
			s.Exec(`
				UPDATE commits SET kept_since = $1
				WHERE (producer_id, number) IN (SELECT marking_id, number FROM transactions WHERE busy = TRUE)`, now.delta)
			const some = `(producer_id, number) IN (SELECT producer_id, number FROM commits WHERE `
			return s.Exec(`DELETE FROM commits WHERE `+some+isNeedless+` LIMIT $3)`, before.delta, before.snapshot, tables.RowsPerCommit) > 0 ||
				s.Exec(`UPDATE commits SET decision = $2 WHERE `+some+isOld+` AND length(decision) > 0 LIMIT $3)`,
					before.delta, []byte{}, tables.RowsPerCommit) > 0
		})
	}
	return err
}
