package sqldb

import (
	"encoding/json"

	"github.com/pico/pico/engine/catalog"
)

// nextTopicStreams gives out the numbers of a new topic's streams, and returns the first.
//
// In a cluster it skips numbers so that a topic that is deleted and made again has its former shards.
// A partition's leader epoch is its shard's, and librdkafka ignores metadata with a lower epoch than it
// has seen for the name, even under a new topic id. It would then send to the old leader for ever.
func nextTopicStreams(s *session, name string, count int64) (int64, error) {
	former, err := formerStreams(s, name)
	if err != nil {
		return 0, err
	}
	first, err := nextNumbers(s, "stream", count)
	if err != nil || len(former) == 0 {
		return first, err
	}
	skipped := int64(catalog.ShardOf(former[0])-catalog.ShardOf(catalog.StreamID(first))+catalog.Shards) % catalog.Shards
	_, err = nextNumbers(s, "stream", skipped)
	return first + skipped, err
}

// formerStreams are those of the last topic that had the name, if there are several nodes and its deletion is among the changes that are kept.
func formerStreams(s *session, name string) (streams []catalog.StreamID, err error) {
	if !s.postgres {
		return nil, nil
	}
	var encoded []byte
	err = s.row(`SELECT streams FROM changes WHERE topic = $1 AND (SELECT count(*) FROM nodes) > 1 ORDER BY number DESC LIMIT 1`, name).Scan(&encoded)
	if err == nil {
		err = json.Unmarshal(encoded, &streams)
	}
	return streams, ifNoRow(err, nil)
}
