package sqldb

import (
	"context"
	"strconv"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

// ownerOf is SQL for the log that owns the shard of a stream's number.
func ownerOf(stream string) string {
	return `(SELECT owner FROM shards WHERE shards.number = ` + stream + ` % ` + strconv.Itoa(catalog.Shards) + `)`
}

// ownedShards stays true while the caller has the log's row locked.
func ownedShards(s *session, log int64) (owned *[catalog.Shards]bool, _ error) {
	shards, err := collect(s, scanValue[int], `SELECT number FROM shards WHERE owner = $1`, log)
	owned = new([catalog.Shards]bool)
	for _, shard := range shards {
		owned[shard] = true
	}
	return owned, err
}

// changeLayout comes after a log's lock, and before a shard's.
func changeLayout(s *session) error {
	_, err := nextNumbers(s, "layout", 1)
	return err
}

func (c engineCatalog) Claim(ctx context.Context, log int64, shards []int) (leases []catalog.Lease, err error) {
	err = c.db.write(ctx, func(s *session) error {
		if err := reassign(s, log, shards, `owner = $1, epoch = epoch + 1 WHERE owner IS NULL`); err != nil {
			return err
		}
		leases, err = collect(s, func(row scanner, l *catalog.Lease) error {
			return row.Scan(&l.Shard, &l.Epoch)
		}, `SELECT number, epoch FROM shards WHERE owner = $1 ORDER BY number`, log)
		return err
	})
	return leases, err
}

func (c engineCatalog) Free(ctx context.Context, log int64, shards []int) error {
	return c.db.write(ctx, func(s *session) error { return reassign(s, log, shards, `owner = NULL WHERE owner = $1`) })
}

func reassign(s *session, log int64, shards []int, change string) error {
	if err := lockLiveLog(s, log); err != nil {
		return err
	}
	if err := changeLayout(s); err != nil {
		return err
	}
	return execList(s, shards, `UPDATE shards SET `+change+` AND number IN (...)`, log)
}

// checkLease locks a shard's row, and returns [core.ErrFenced] unless the lease
// is the current one and its log is live.
func checkLease(s *session, lease catalog.Lease) error {
	changed, err := s.exec(`
		UPDATE shards SET epoch = epoch
		WHERE number = $1 AND epoch = $2 AND owner IN (SELECT number FROM logs WHERE state = 'live')`,
		lease.Shard, lease.Epoch)
	return orElse(changed, err, core.ErrFenced)
}
