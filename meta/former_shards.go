package meta

import (
	"hash/fnv"

	"github.com/pico/pico/internal/broker"
	"github.com/pico/pico/internal/catalog"
)

// A topic that is deleted and made again gets its former shards. A partition's leader epoch is its
// shard's, and librdkafka ignores metadata whose epoch is lower than one that it has seen for the
// name, even under a new topic id. On other shards, it could send to the old leader for ever.

const formerShardSlots = 1 << 16

func formerShardKey(name string) (slot, nameHash int64) {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name)) // it cannot fail
	nameHash = int64(hash.Sum64() >> 1)
	return nameHash % formerShardSlots, nameHash
}

// rememberShards is for a topic that is being deleted. A single node needs no record, as it leads every shard.
func rememberShards(s *session, t *broker.Topic) error {
	slot, nameHash := formerShardKey(t.Name)
	_, err := s.exec(`
		INSERT INTO former_shards (slot, name_hash, shard)
		SELECT CAST($1 AS INTEGER), CAST($2 AS BIGINT), CAST($3 AS INTEGER) WHERE (SELECT count(*) FROM nodes) > 1
		ON CONFLICT (slot) DO UPDATE SET name_hash = excluded.name_hash, shard = excluded.shard`,
		slot, nameHash, catalog.ShardOf(t.Streams[0]))
	return err
}

// nextTopicStreams gives out the numbers of a new topic's streams, and returns the first. It
// skips as many numbers as it takes to reach the name's former shard, if that is known.
func nextTopicStreams(s *session, name string, count int64) (first int64, err error) {
	slot, nameHash := formerShardKey(name)
	err = s.row(`
		UPDATE counters SET last = last + $3 + COALESCE(
			(SELECT (shard + $4 - (last + 1) % $4) % $4 FROM former_shards WHERE slot = $1 AND name_hash = $2), 0)
		WHERE name = 'stream' RETURNING last - $3 + 1`, slot, nameHash, count, catalog.Shards).Scan(&first)
	return first, err
}
