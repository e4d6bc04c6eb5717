// Package tables has the SQL that several families of queries share. Each package below it implements one interface of
// the engine or the broker, in SQL that both SQLite and Postgres run, and reaches the database only through package
// db's interfaces. The comments of the interface are the contract of its methods. No statement's error is
// checked, because [db.Session] keeps the first failure and skips the statements after it.
//
// To avoid deadlocks on Postgres, every write takes its locks in this order: log, shard, transaction, groups, the
// stream counter, topic, streams, objects, the change counter. Rows of one table are locked in key order.
package tables

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
)

// RowsPerCommit is the size of one step of a job that would otherwise hold SQLite's only writer for too long.
const RowsPerCommit = 4096

// NextNumbers takes count numbers from a counter, and returns the first. It locks the counter's row.
func NextNumbers(s *db.Session, kind string, count int64) (first int64) {
	var last int64
	s.Row(`UPDATE counters SET last = last + $2 WHERE name = $1 RETURNING last`, kind, count).Scan(&last)
	return last - count + 1
}

// ProducerLeap returns a random jump for the producer id counter. An id has room for two thousand such jumps.
func ProducerLeap() int64 { return 1<<32 + rand.Int64N(1<<52) } //nolint:gosec // it is no secret

// OwnerOf returns SQL for the log that owns a stream's shard. stream is SQL for the stream's number.
func OwnerOf(stream string) string {
	return `(SELECT owner FROM shards WHERE shards.number = ` + stream + ` % ` + strconv.Itoa(catalog.Shards) + `)`
}

// OwnsObject returns the condition that the log in $1 owns an object, which means that it owns the object's first
// stream.
func OwnsObject() string { return OwnerOf("first_stream") + ` = $1` }

// ChangeLayout raises the layout's version. In the lock order it comes after a log and before a shard.
func ChangeLayout(s *db.Session) { NextNumbers(s, "layout", 1) }

// CheckLease locks a shard's row, and fails with ErrFenced unless the lease is current and its log is live.
func CheckLease(s *db.Session, lease catalog.Lease) {
	s.ExecOr(catalog.ErrFenced, `
		UPDATE shards SET epoch = epoch
		WHERE number = $1 AND epoch = $2 AND owner IN (SELECT number FROM logs WHERE state = 'live')`,
		lease.Shard, lease.Epoch)
}

// SelectLogs selects the columns that [ScanLog] scans.
const SelectLogs = `
	SELECT number, id, node, location, form, state, checkpoint, confirmed,
	       (SELECT count(*) FROM shards WHERE owner = logs.number)
	FROM logs JOIN log_confirmations ON log = number`

// ScanLog scans a row of [SelectLogs].
func ScanLog(row db.Row, l *catalog.Log) error {
	return row.Scan(&l.Number, &l.ID, &l.Node, &l.Location, &l.Form, &l.State, &l.Checkpoint, &l.Confirmed, &l.OwnedShards)
}

// LockStreams locks the streams' rows, which also guards their extents.
func LockStreams(s *db.Session, ids []catalog.StreamID) {
	if s.Postgres {
		db.ExecList(s, ids, `SELECT FROM streams WHERE number IN (...) ORDER BY number FOR NO KEY UPDATE`)
	}
}

// MarkForPruning returns the statement that queues the streams that meet a condition for PruneExtents. The caller has
// locked the streams.
func MarkForPruning(condition string) string {
	return `INSERT INTO untidy_streams SELECT number FROM streams WHERE ` + condition + ` ON CONFLICT DO NOTHING`
}

// MaxUpkeepDelay is one day, in milliseconds. After that long a stream's producers may have expired.
const MaxUpkeepDelay = 24 * 60 * 60 * 1000

// PolicyColumns is a policy as it is stored in a stream's row.
type PolicyColumns struct {
	Text        string
	UpkeepDelay sql.NullInt64
	Compacted   bool
}

// EncodePolicy returns the columns for a policy.
func EncodePolicy(p catalog.Policy) PolicyColumns {
	if p == (catalog.Policy{}) {
		return PolicyColumns{}
	}
	text, _ := json.Marshal(p) // its ratio has been checked, and nothing else could fail
	return PolicyColumns{string(text), sql.NullInt64{Int64: min(catalog.UpkeepDelay(p), MaxUpkeepDelay), Valid: true}, p.Compaction != nil}
}

// SetPolicy sets the policy of the streams that meet a condition, whose $1 is number, and makes them due. It reports
// whether there is such a stream.
func SetPolicy(s *db.Session, condition string, number int64, columns PolicyColumns) (found bool) {
	s.Lock(`SELECT FROM streams WHERE `+condition+` ORDER BY number`, number)
	return s.Exec(`UPDATE streams SET policy = $2, patience = $3, compacted = $4, due = 0 WHERE `+condition,
		number, columns.Text, columns.UpkeepDelay, columns.Compacted) > 0
}

// DecodeConfigs parses a column of configs.
func DecodeConfigs(text string) (values config.Values, err error) {
	if text == "{}" {
		return nil, nil
	}
	if err = json.Unmarshal([]byte(text), &values); err != nil {
		return nil, fmt.Errorf("read stored configs: %w", err)
	}
	return values, nil
}

const keptChanges = 10_000

// PublishChange adds a change to the feed that other nodes read, if the database can have other nodes. It must come
// last in its transaction: the counter's lock is what puts the numbers in commit order.
//
// Such a change may remove a topic, a limit or a right, so it also waits for the journal.
func PublishChange(s *db.Session, c broker.Change) {
	s.Journal(db.BeforeReturn)
	if !s.Postgres {
		return
	}
	number := NextNumbers(s, "change", 1)
	s.Exec(`INSERT INTO changes (number, topic_id, topic, streams) VALUES ($1, $2, $3, $4)`, number, c.TopicID[:], c.Topic, JSONArray(c.Deleted))
	s.Exec(`DELETE FROM changes WHERE number = $1`, number-keptChanges)
}

// JSONArray encodes items as a JSON array, never as null.
func JSONArray[T string | int32 | catalog.StreamID](items []T) string {
	encoded, _ := json.Marshal(append([]T{}, items...)) // it cannot fail
	return string(encoded)
}
