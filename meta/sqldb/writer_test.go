package sqldb_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/checktest"
)

// A call is made on manyRows, and none of its commits may change more than mostRows. That count includes the keys in the journal's outbox.
const manyRows, mostRows = 9000, 8500

func (c contract) inShortCommits(what string, work func()) {
	c.Helper()
	if largest := c.db.LargestCommit(0, work); largest > mostRows {
		c.Errorf("%s changed %d rows in one commit", what, largest)
	}
}

// numbers is a table of those from 1, for the start of a statement.
func numbers(count int) string {
	return fmt.Sprintf(`WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < %d) `, count)
}

func TestDeletingATopicDoesNotHoldTheWriter(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		ctx, topics := c.Context(), c.db.Topics()
		lease := checktest.Must(c.Claim(ctx, c.openLog("a"), catalog.AllShards()))[0]
		doomed := checktest.Must(topics.CreateTopic(ctx, topic.ID{1}, broker.KafkaSpec("t", 100, nil)))
		kept := checktest.Must(topics.CreateTopic(ctx, topic.ID{2}, broker.KafkaSpec("kept", 1, nil))).Streams[0]
		for i := range manyRows / 100 {
			c.is(c.db.Groups().Write(ctx, lease, group.Change{GroupID: fmt.Sprint("g", i), Time: time.Now(), Offsets: []group.Offset{{Stream: kept}}}), nil)
		}
		c.db.Exec(`INSERT INTO group_offsets (group_id, stream, committed_offset, leader_epoch, metadata, commit_time)
			SELECT group_id, number, 5, 0, metadata, commit_time FROM group_offsets, streams WHERE topic = 1`)
		c.db.Exec(numbers(manyRows) + `INSERT INTO aborted SELECT 1, n, 0, 0, 0 FROM numbers`)
		c.db.Exec(`UPDATE streams SET end_offset = 1 WHERE number = 1`)

		c.is(topics.ExpireTopic(ctx, doomed.ID, time.Now()), broker.ErrNoTopic)
		c.inShortCommits("the delete", func() { c.is(topics.DeleteTopic(ctx, doomed.ID), nil) })
		equal(c, checktest.Must(c.Streams(ctx, doomed.Streams)), nil)
		again := checktest.Must(topics.CreateTopic(ctx, topic.ID{3}, broker.KafkaSpec("t", 1, nil)))
		equal(c, len(checktest.Must(c.db.Groups().AllOffsets(ctx, "g0"))), 1)

		c.inShortCommits("tidying", c.prune)
		equal(c, c.db.Count(`SELECT count(*) FROM group_offsets`), manyRows/100)
		equal(c, c.db.Count(`SELECT (SELECT count(*) FROM aborted) + (SELECT count(*) FROM untidy_streams)`), 0)
		c.is(topics.DeleteTopic(ctx, again.ID), nil)
		equal(c, checktest.Must(c.Streams(ctx, again.Streams)), nil) // so the foreign keys are on again
	})
}

func TestADeleteWithoutCascadesKnowsEveryForeignKey(t *testing.T) {
	others := openURL(t, "sqlite::memory:").Count(`
		SELECT count(*) FROM sqlite_schema AS child, pragma_foreign_key_list(child.name)
		WHERE "table" IN ('topics', 'streams') AND child.name NOT IN ('streams', 'group_offsets', 'pending_offsets', 'stream_archives')`)
	if others > 0 {
		t.Error("a new table refers to topics or streams, so deleteTopicButOffsets must delete its rows")
	}
}

func TestAGroupOfManyPartitionsDoesNotHoldTheWriter(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		ctx, groups, now := c.Context(), c.db.Groups(), time.Now()
		lease := checktest.Must(c.Claim(ctx, c.openLog("a"), []int{0}))[0]
		c.db.Exec(numbers(manyRows) + `INSERT INTO streams (number) SELECT n FROM numbers`)
		streams, offsets := make([]catalog.StreamID, manyRows), make([]group.Offset, manyRows)
		for i := range streams {
			streams[i], offsets[i].Stream = catalog.StreamID(i+1), catalog.StreamID(i+1)
		}
		write := func(what string, change group.Change, left int) {
			c.Helper()
			change.GroupID, change.Time = "g", now
			c.inShortCommits(what, func() { c.is(groups.Write(ctx, lease, change), nil) })
			equal(c, c.db.Count(`SELECT count(*) FROM group_offsets`), left)
		}
		write("a commit", group.Change{Offsets: offsets}, manyRows)
		write("an OffsetDelete with a commit", group.Change{DropOffsets: streams, Offsets: offsets[1:]}, manyRows-1)
		c.db.Exec(`UPDATE consumer_groups SET state_time = state_time + 1`)
		write("the expiry of a group that was in use", group.Change{ExpireBefore: now}, manyRows-1)
		write("an expiry", group.Change{ExpireBefore: now.Add(time.Second)}, 0)
		write("a commit", group.Change{Offsets: offsets}, manyRows)
		write("a delete", group.Change{Delete: true}, 0)
		c.is(checktest.ErrorOf(groups.Load(ctx, "g")), group.ErrNoGroup)
	})
}

func (c contract) setRetention(millis string) error {
	return c.db.Topics().AlterConfigs(c.Context(), broker.ClusterScope(), func(config.Values) (config.Values, error) {
		return config.Values{"log.retention.ms": millis}, nil
	})
}

func (c contract) streamsWithRetention(millis string) int {
	return c.db.Count(`SELECT count(*) FROM streams WHERE policy LIKE '%` + millis + `%'`)
}

func TestClusterConfigsDoNotHoldTheWriter(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		checktest.Must(c.db.Topics().CreateTopic(c.Context(), topic.ID{1}, broker.KafkaSpec("own", 2, config.Values{config.RetentionMs: "55555"})))
		checktest.Must(c.db.Topics().CreateTopic(c.Context(), topic.ID{2}, broker.KafkaSpec("t", manyRows, nil)))
		c.inShortCommits("a new default", func() { c.is(c.setRetention("77777"), nil) })
		equal(c, []int{c.streamsWithRetention("55555"), c.streamsWithRetention("77777")}, []int{2, manyRows})
	})
}

func TestUpkeepFinishesAChangeOfDefaultsThatWasCutShort(t *testing.T) {
	db := openURL(t, "sqlite::memory:")
	c := contract{t, db.Catalog(), db}
	checktest.Must(db.Topics().CreateTopic(c.Context(), topic.ID{1}, broker.KafkaSpec("t", manyRows, nil)))
	db.LargestCommit(1, func() {
		if c.setRetention("77777") == nil {
			t.Error("the change was acknowledged before it had reached every stream")
		}
	})
	c.prune()
	equal(c, c.streamsWithRetention("77777"), manyRows)
}
