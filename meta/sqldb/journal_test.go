package sqldb_test

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/pgtest"
)

func TestEveryTableIsJournaledOrDeclaredDerived(t *testing.T) {
	for url, listing := range map[string]string{
		"sqlite::memory:": `SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'`,
		"postgres":        `SELECT tablename::TEXT AS name FROM pg_tables WHERE schemaname = current_schema()`,
	} {
		t.Run(url, func(t *testing.T) {
			if url == "postgres" {
				url = pgtest.URL(t)
			}
			others := openURL(t, url).Rows(`SELECT name FROM (`+listing+`) AS t WHERE name NOT IN (SELECT name FROM journal_tables) ORDER BY name`, 1)
			// A restore leaves these as the migrations have made them. log_objects is the store of a --wal.
			others = slices.DeleteFunc(others, func(name string) bool { return name == "log_objects" })
			checktest.Equal(t, "the tables that journal_tables lacks", others, []string{"journal", "journal_tables", "migrations"})
		})
	}
}

// A journal is the pages that an engine would have stored.
type journal struct {
	contract
	pages []catalog.Page
	last  catalog.Link
}

func (j *journal) cut() {
	for complete := false; !complete; {
		cut := checktest.Must(j.Cut(j.Context(), j.last, j.last.Number))
		for _, d := range cut.Deltas {
			equal(j.contract, []int64{d.Number, d.PreviousToken}, []int64{j.last.Number + 1, j.last.Token})
			j.pages, j.last = append(j.pages, d.Rows), d.Link
		}
		complete = cut.Complete
	}
}

func (j *journal) dump(set catalog.TableSet) {
	for page, err := range j.Dump(j.Context(), set) {
		checktest.NoError(j.T, err)
		j.pages = append(j.pages, page)
	}
}

func pagesOf(pages []catalog.Page) iter.Seq2[catalog.Page, error] {
	return func(yield func(catalog.Page, error) bool) {
		for i := 0; i < len(pages) && yield(pages[i], nil); {
			i++
		}
	}
}

// contents has the rows of each table that reaches the store.
func (c contract) contents() map[string][]string {
	all, schema := map[string][]string{}, openURL(c.T, "sqlite::memory:")
	for _, table := range schema.Rows(`SELECT name FROM journal_tables WHERE kind <> 'derived'`, 1) {
		columns := schema.Rows(`SELECT name FROM pragma_table_info('`+table+`')`, 1)
		all[table] = slices.Sorted(slices.Values(c.db.Rows(`SELECT `+strings.Join(columns, ", ")+` FROM `+table, len(columns))))
	}
	return all
}

// churn creates, alters and deletes topics, and commits offsets and transactions, until ctx ends or it has taken that many steps.
func (c contract) churn(ctx context.Context, writer byte, steps int, lease catalog.Lease) {
	random, topics := rand.New(rand.NewPCG(uint64(writer), 0)), c.db.Topics()
	var own []*broker.Topic
	for step := 0; step < steps && ctx.Err() == nil; step++ {
		name := fmt.Sprint("t", writer, "-", step)
		var err error
		switch kind := random.IntN(6); {
		case kind < 2 || len(own) == 0:
			spec := broker.KafkaSpec(name, 1+random.IntN(3), config.Values{config.RetentionMs: fmt.Sprint(step + 1)})
			own = append(own, checktest.Must(topics.CreateTopic(c.Context(), topic.ID{writer, byte(step), byte(step >> 8)}, spec)))
		case kind == 2:
			err, own = topics.DeleteTopic(c.Context(), own[0].ID), own[1:]
		case kind == 3:
			_, err = c.db.Transactions().Update(c.Context(), name+"\xff", func(t *txn.Transaction) error {
				t.State, t.Number, t.Changed, t.Streams = txn.Ongoing, 1, 1000, own[0].Streams
				return nil
			})
		default:
			offset := group.Offset{Stream: own[len(own)-1].Streams[0], Offset: int64(step), Metadata: []string{"", "\x00\xff"}[step%2]}
			err = c.db.Groups().Write(c.Context(), lease, group.Change{GroupID: fmt.Sprint("g", writer), Time: time.Now(), Offsets: []group.Offset{offset}})
		}
		if err != nil {
			c.Error(err)
			return
		}
	}
}

func TestASnapshotAndDeltasTakenDuringWritesRebuildEitherDatabase(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		lease := checktest.Must(c.Claim(c.Context(), c.openLog("a"), catalog.AllShards()))[0]
		checktest.Must(c.db.Topics().CreateTopic(c.Context(), topic.ID{99}, broker.KafkaSpec("wide", manyRows, nil)))
		var writers sync.WaitGroup
		for writer := range byte(3) {
			writers.Go(func() { c.churn(c.Context(), writer, 80, lease) })
		}
		j := &journal{contract: c}
		j.cut()
		j.pages = nil
		j.dump(catalog.Journaled)
		for range 20 {
			j.cut()
		}
		writers.Wait()
		checktest.Must(c.db.Topics().CreateTopic(c.Context(), topic.ID{98}, broker.KafkaSpec("later", manyRows, nil)))
		c.prune()
		j.cut()
		j.dump(catalog.Sealed)

		want := c.contents()
		onEachDatabase(c.T, func(rebuilt contract) {
			for range 2 {
				checktest.Must(rebuilt.Load(rebuilt.Context(), pagesOf(j.pages), func(int64, int64) {}))
			}
			equal(rebuilt, rebuilt.contents(), want)
		})
	})
}

func TestACutRefusesADeltaOfAnotherCopy(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		j := &journal{contract: c}
		c.openLog("a")
		j.cut()
		for _, have := range []catalog.Link{{Number: j.last.Number, Token: j.last.Token + 1}, {Number: j.last.Number + 1}} {
			c.is(checktest.ErrorOf(c.Cut(c.Context(), have, 0)), catalog.ErrOld)
		}
	})
}

func TestAPageOfFormat2StaysReadable(t *testing.T) {
	// The section has the table and its columns, a counter with the value 77, and the key of a deleted counter.
	const section = "\x0acounters\x01\x02\x01\x04\x06name\x06last" + "\x01\x02\x08stream\x01\x9a\x01" + "\x01\x04\x05log" + "\x01\x00"
	page := append([]byte{byte(len(section)), byte(len(section)-1) << 2}, section...) // a Snappy block of one literal
	db := openURL(t, "sqlite::memory:")
	found := checktest.Must(db.Catalog().Load(t.Context(), pagesOf([]catalog.Page{page}), func(int64, int64) {}))
	checktest.Equal(t, "the last stream", found.LastStream, 77)
	for size := 3; size < len(page); size++ {
		short := append([]byte{byte(size - 2), byte(size-3) << 2}, page[2:size]...)
		if _, err := db.Catalog().Load(t.Context(), pagesOf([]catalog.Page{short}), func(int64, int64) {}); err == nil {
			t.Errorf("a page that is cut short at %d is taken", size)
		}
	}
}

func TestACommitIsKeptUntilAMinuteAfterItsMarkers(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		db := openURL(t, "sqlite::memory:")
		c, store := contract{t, db.Catalog(), db}, db.Transactions()
		j := &journal{contract: c}
		after := func(minutes int) (kept int) {
			for range 2 * minutes {
				j.cut()
				c.is(store.ForgetCommits(c.Context()), nil)
				time.Sleep(30 * time.Second)
			}
			return db.Count(`SELECT count(*) FROM commits WHERE length(decision) > 0`)
		}
		c.putTransaction(txn.Ongoing, 1, 3)
		decided := c.putTransaction(txn.PrepareCommit, 1)
		equal(c, after(10), 1)
		c.removeMarked(decided, 3)
		equal(c, after(1), 1)
		c.openLog("a later change")
		equal(c, after(3), 0)
		equal(c, checktest.Must(c.Decisions(c.Context())), []catalog.Decision{{TransactionID: catalog.TransactionID{Number: 1}}})
		db.Exec(`UPDATE journal SET snapshot_delta = last`)
		after(3)
		equal(c, checktest.Must(c.Decisions(c.Context())), nil)
	})
}

func TestARepeatedCommitHandsOverNoDecisionOnceThatIsForgotten(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		var f follower
		defer c.Follow(&f)()
		c.putTransaction(txn.Ongoing, 1)
		c.putTransaction(txn.CompleteCommit, 1)
		c.putTransaction(txn.CompleteCommit, 1)
		equal(c, f.decisions, 2)
		c.db.Exec(`UPDATE commits SET decision = substr(decision, 1, 0)`)
		c.putTransaction(txn.CompleteCommit, 1)
		equal(c, f.decisions, 2)
	})
}

// A follower notes how far each write has asked it to go, and counts the decisions.
type follower struct {
	asked     []string
	decisions int
}

func (*follower) Changed(bool)     {}
func (f *follower) Decided([]byte) { f.decisions++ }

func (f *follower) Secure(_ context.Context, inStore bool) error {
	f.asked = append(f.asked, map[bool]string{false: "memory", true: "store"}[inStore])
	return nil
}

func TestARemovalWaitsForTheJournalAndACutoverForTheStore(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		var f follower
		defer c.Follow(&f)()
		topics := c.db.Topics()
		mirror := checktest.Must(topics.CreateTopic(c.Context(), topic.ID{1}, broker.KafkaSpec("t", 1, config.Values{"pico.mirror.source": "old"})))
		checktest.Must(topics.AlterTopic(c.Context(), mirror.ID, func(s *topic.Spec) error {
			s.Configs = nil
			return nil
		}))
		c.is(topics.DeleteTopic(c.Context(), mirror.ID), nil)
		equal(c, f.asked, []string{"store", "memory"})
	})
}
