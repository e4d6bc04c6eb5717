package sqldb

import (
	"context"
	"slices"

	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

func (c engineCatalog) MustSkip(ctx context.Context, log int64, ids []core.StreamID) (skipping []core.StreamID, err error) {
	err = c.db.read(ctx, func(s *session) error {
		skipping = nil
		return s.eachOfAll(func(row scanner) error {
			var id core.StreamID
			var owner int64
			var text string
			if err := row.Scan((*int64)(&id), &owner, &text); err != nil {
				return err
			}
			configs, err := decodeConfigs(text)
			if (log == catalog.AnyLog || log == owner) && !configs.Mirroring() {
				skipping = append(skipping, id)
			}
			return err
		}, overList(s, ids, `
			SELECT streams.number, coalesce(`+ownerOf("streams.number")+`, 0), coalesce(configs, '{}')
			FROM streams LEFT JOIN topics ON topics.number = streams.topic WHERE streams.number IN (...)`))
	})
	slices.Sort(skipping)
	return skipping, err
}

func moveGroupsPastSkips(s *session, updates []catalog.StreamUpdate, skipLength int64) error {
	// A closed stream aborts its transactions, and skips nothing.
	skipped := slices.DeleteFunc(slices.Clone(updates), func(u catalog.StreamUpdate) bool { return u.End-u.ExpectedEnd < skipLength })
	return execEach(s, skipped, `
		UPDATE group_offsets SET committed_offset = $3, leader_epoch = -1 /* FROM each */
		WHERE stream = $1 AND committed_offset > $2 AND committed_offset < $3`,
		func(u catalog.StreamUpdate) []any { return []any{int64(u.ID), u.ExpectedEnd, u.End} })
}

// abandonLog is the part of a log's last checkpoint that is only for one whose entries were given up.
func abandonLog(s *session, log int64) error {
	const owned = `% $2 IN (SELECT number FROM shards WHERE owner = $1)`
	// These transactions may have lost records, and must not commit the rest. They time out at once.
	_, err := s.exec(`
		UPDATE transactions SET began = $4, due = 0 WHERE state = $3 AND id IN (SELECT id FROM transaction_streams WHERE stream `+owned+`)`,
		log, catalog.Shards, string(txn.Ongoing), txn.BeganBeforeLoss)
	if err != nil {
		return err
	}
	_, err = s.exec(`
		UPDATE streams SET end_offset = start_offset
		WHERE number IN (SELECT number FROM untidy_streams) AND start_offset > end_offset AND number `+owned, log, catalog.Shards)
	return err
}
