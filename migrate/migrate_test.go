package migrate

import (
	"cmp"
	"context"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/checktest"
)

func TestBatchesKeepTheirBytesAndOffsets(t *testing.T) {
	r := newRig(t)
	r.create(r.source, "t", 2, forgeable, "cleanup.policy=compact", "max.message.bytes=10", "min.insync.replicas=2")
	emptied := checktest.Must(records(nil, "20 a=1", "24 b=1").Filter(func(batch.Record) bool { return false }, -1))
	r.forge(r.source, "t", records(nil, "5 a=1", "9 b=1"), records(inTransaction(7), "12 a=2"), records(inTransaction(8), "13 b=2"), marker(14, 8, true))
	r.trim("t", 7)
	r.check(r.copy())
	r.equal(r.span(r.target, "t"), span{7, 12, 15})
	r.wantFailure(r.cutover(), "A transaction is open in partition 0 of t, from offset 12, through producer 7.")

	r.forge(r.source, "t", marker(15, 7, false), emptied)
	r.wantFailure(r.verify(), "partition 0 of t: it ends at 25 on the source, and at 15 on Pico")
	r.check(cmp.Or(r.copy(), r.verify()))
	got := r.stored(r.target, "t")
	r.equal(got, r.stored(r.source, "t"))
	r.equal([]bool{got[1].aborted, got[2].aborted}, []bool{true, false})
	r.equal(checktest.Must(r.target.ListTopics(r.Context()))["t"].ID, checktest.Must(r.source.ListTopics(r.Context()))["t"].ID)
	values, _ := r.open().topics.translate(r.configs("t"))
	r.equal([]string{values[config.CleanupPolicy], values[config.MaxMessageBytes], values["min.insync.replicas"]}, []string{"compact", "10", "2"})
	r.wantSaid("In t, min.insync.replicas is accepted but ignored.")
}

func TestATopicRefusesProducersUntilItsCutover(t *testing.T) {
	r := newRig(t)
	r.create(r.source, "t", 1)
	r.create(r.source, "later", 1)
	checktest.Must(r.produce(r.config.From, "t", 0))
	r.wantFailure(r.cutover(), "has not started copying later and t")
	r.check(r.copy())
	_, err := r.produce(r.config.To, "t", 0)
	r.wantFailure(err, "POLICY_VIOLATION")

	checktest.Must(r.produce(r.config.From, "t", 0))
	r.config.Topics = choose("^t$")
	r.check(cmp.Or(r.cutover(), r.cutover()))
	r.equal(checktest.Must(r.produce(r.config.To, "t", 0)).Offset, 2)
	_, err = r.produce(r.config.To, "later", 0)
	r.wantFailure(err, "POLICY_VIOLATION")

	r.config.Topics = choose(".*")
	r.check(cmp.Or(r.copy(), r.verify(), r.open().Abandon(r.Context())))
	r.equal(checktest.Must(r.target.ListTopics(r.Context())).Names(), []string{"t"})
	r.check(r.copy())
	checktest.Must(r.produce(r.config.From, "t", 0)) // by one that was forgotten
	r.wantFailure(r.verify(), "a producer has written 1 record to the source after the cutover")
}

// A Java client ignores metadata with a lower epoch than one that it has seen.
func TestLeaderEpochsGoOnAboveTheSources(t *testing.T) {
	r := newRig(t)
	r.create(r.source, "t", 1, forgeable, config.EpochBase+"=40")
	first := records(nil, "0 k=v")
	first.SetLeaderEpoch(40)
	r.forge(r.source, "t", first)
	r.check(r.copy())
	checktest.Must(r.source.AlterTopicConfigs(r.Context(), []kadm.AlterConfig{{Name: config.EpochBase, Value: new("5000")}}, "t"))
	r.check(r.cutover())
	checktest.Must(r.produce(r.config.To, "t", 0))
	stored := r.stored(r.target, "t")
	r.equal([]int32{
		stored[0].LeaderEpoch(), stored[1].LeaderEpoch(), checktest.Must(r.target.ListTopics(r.Context()))["t"].Partitions[0].LeaderEpoch,
		checktest.Must(r.target.ListEndOffsets(r.Context(), "t"))["t"][0].LeaderEpoch,
	}, []int32{40, 6000, 6000, 6000})

	// No tool that manages configs takes it for the topic's own, or drops it.
	checktest.Must(r.target.AlterTopicConfigsState(r.Context(), nil, "t"))
	base := r.configs("t", config.EpochBase)[0]
	r.equal([]any{*base.Value, base.Source, base.ReadOnly}, []any{6000, kmsg.ConfigSourceStaticBrokerConfig, true})
}

func TestNoTransactionReachesATopicThatIsBeingCopied(t *testing.T) {
	r := newRig(t)
	r.create(r.target, "t", 1, forgeable)
	client := r.producer(r.config.To, kgo.TransactionalID("id"))
	r.check(client.BeginTransaction())
	r.wantFailure(client.ProduceSync(r.Context(), &kgo.Record{Topic: "t"}).FirstErr(), "POLICY_VIOLATION")
	r.equal(checktest.Must(r.target.DescribeTransactions(r.Context(), "id"))["id"].State, "Empty")
	id, epoch, err := client.ProducerID(r.Context())
	r.check(err)
	older := &kmsg.AddPartitionsToTxnRequest{TransactionalID: "id", ProducerID: id, ProducerEpoch: epoch, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "t", Partitions: []int32{0}}}}
	r.equal(checktest.Must(older.RequestWith(r.Context(), client)).Topics[0].Partitions[0].ErrorCode, kerr.PolicyViolation.Code)
}

func TestEachFailingTopicGetsItsErrorAndTheOthersGoOn(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"deleted", "expired", "fine", "recreated", "shorter"} {
		r.create(r.source, name, 1, forgeable)
		r.forge(r.source, name, records(nil, "0 a=1"))
	}
	r.check(r.copy())
	checktest.Must(r.source.DeleteTopics(r.Context(), "deleted", "recreated"))
	r.create(r.source, "recreated", 1)
	r.create(r.source, "taken", 1)
	r.create(r.target, "taken", 1)
	r.forge(r.target, "shorter", records(nil, "1 a=2"))
	for _, name := range []string{"expired", "fine"} {
		r.forge(r.source, name, records(nil, "1 a=2"), records(nil, "2 a=3"), records(nil, "3 a=4"))
	}
	r.trim("expired", 3)
	err := r.copy()
	for _, words := range []string{
		"5 topics cannot be moved: deleted, expired, recreated, shorter and taken",
		"Topic deleted cannot be moved: the source no longer has it",
		"Topic expired cannot be moved: offsets 1 to 2 of partition 0 expired",
		"Topic recreated cannot be moved: it was deleted and created again",
		"Topic shorter cannot be moved: partition 0 ends at 2 on Pico and at 1 on the source",
		"Topic taken cannot be moved: Pico has another topic of that name",
	} {
		r.wantFailure(err, words)
	}
	r.equal([]int64{r.span(r.target, "fine").end, r.span(r.target, "expired").end}, []int64{4, 1})
	r.wantFailure(r.cutover(), "nothing was cut over")
	r.wantFailure(r.verify(), "5 topics cannot be moved")
}

func TestSkippingWhatExpiredLeavesNoTransactionOpen(t *testing.T) {
	r := newRig(t)
	r.config.SkipExpired = choose(".*to-.*")
	for name, start := range map[string]int64{"to-a-batch": 3, "into-a-batch": 4, "to-the-end": 5} {
		r.create(r.source, name, 1, forgeable)
		r.forge(r.source, name, records(inTransaction(7), "0 a=1"))
		r.check(r.copy())
		r.forge(r.source, name, marker(1, 7, true), records(nil, "3 a=2", "4 a=3"))
		r.trim(name, start)
		r.check(cmp.Or(r.copy(), r.verify()))
		r.equal(r.span(r.target, name), span{start, 5, 5})
	}
	r.wantSaid("Skipping offsets 1 to 4 of partition 0")
	r.check(r.cutover())
}

func TestAMarkerThatWasCompactedAwayUncopiedStopsTheCutover(t *testing.T) {
	r := newRig(t)
	r.create(r.source, "t", 1, forgeable)
	r.check(r.copy())
	r.forge(r.target, "t", records(inTransaction(7), "0 a=1"))
	r.forge(r.source, "t", records(nil, "2 a=2"))
	r.wantFailure(r.cutover(), "compacted away the end of the transaction at offset 0")
}

func TestVerifyAllowsForCompactionAndNothingElse(t *testing.T) {
	all := []batch.Batch{
		records(nil, "0 a=1", "1 b=1"), records(inTransaction(7), "2 b=2"), marker(3, 7, false), records(nil, "4 a=2", "5 c"), records(nil, "6 d=1"),
	}
	with := func(at int, b batch.Batch) []batch.Batch { return slices.Replace(slices.Clone(all), at, at+1, b) }
	compacted := []batch.Batch{records(nil, "1 b=1"), records(nil, "4 a=2"), all[4]}
	for want, c := range map[string]struct {
		policy         string
		source, target []batch.Batch
	}{
		"": {"compact", compacted, all},
		"the source lacks the record at offset 0":         {"delete", compacted, all},
		"the source lacks the record at offset 1":         {"compact", compacted[1:], all},
		"Pico lacks the record at offset 0":               {"compact", all, compacted},
		"the record at offset 1 has a different value":    {"delete", all, with(0, records(nil, "0 a=1", "1 b=9"))},
		"the record at offset 5 has a different value":    {"delete", all, with(3, records(nil, "4 a=2", "5 c="))},
		"the record at offset 6 has a different key":      {"compact", all, with(4, records(nil, "6 e=1"))},
		"the record at offset 2 has a different outcome":  {"delete", all, with(2, marker(3, 7, true))},
		"the record at offset 6 has a different producer": {"delete", all, with(4, records(&batch.Producer{ID: 1}, "6 d=1"))},
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t)
			r.create(r.source, "t", 1, forgeable, "cleanup.policy="+c.policy)
			r.check(r.copy())
			r.forge(r.source, "t", c.source...)
			if r.forge(r.target, "t", c.target...); want == "" {
				r.check(r.verify())
			} else {
				r.wantFailure(r.verify(), "partition 0 of t: "+want)
			}
		})
	}
}

func TestGroupsGetTheirOffsetsAndNonePastWhatIsCopied(t *testing.T) {
	r := newRig(t)
	r.create(r.source, "t", 1, forgeable)
	r.forge(r.source, "t", records(nil, "0 a=1", "1 a=2", "2 a=3"))
	offsetOf := func(group string) []any {
		o := checktest.Must(r.target.FetchOffsets(r.Context(), group))["t"][0]
		return []any{o.At, o.LeaderEpoch, o.Metadata}
	}
	for _, c := range [][2]int64{{2, 2}, {1, 1}, {9, 3}} {
		checktest.Must(r.source.CommitOffsets(r.Context(), "g", at("t", c[0])))
		r.check(r.copy())
		r.equal(offsetOf("g"), []any{c[1], map[bool]int{true: 3, false: -1}[c[0] == c[1]], "note"})
	}
}

func TestACutoverAsksAboutAGroupThatHasReadOnPico(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"t", "u"} {
		r.create(r.source, name, 1, forgeable)
		r.forge(r.source, name, records(nil, "0 a=1", "1 a=2", "2 a=3"))
		checktest.Must(r.source.CommitOffsets(r.Context(), "early", at(name, 1)))
	}
	r.check(r.copy())
	member := r.producer(r.config.To, kgo.ConsumerGroup("early"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit())
	r.check(member.CommitRecords(r.Context(), member.PollFetches(r.Context()).Records()...))
	checktest.Must(r.source.CommitOffsets(r.Context(), "early", at("u", 2)))
	checktest.Must(r.target.CommitOffsets(r.Context(), "stranger", at("u", 2)))

	r.config.Topics = choose("u")
	r.wantFailure(r.cutover(), "the offsets of early differ on Pico") // behind, and it has a member
	member.Close()
	r.check(r.cutover())
	r.wantSaid("Pico keeps offsets that the source does not have, of stranger.")

	r.config.Topics = choose("t")
	r.wantFailure(r.cutover(), "name it in --moved-groups") // ahead
	r.config.MovedGroups = choose("early")
	r.check(r.cutover())
	offsets := checktest.Must(r.target.FetchOffsets(r.Context(), "early"))
	r.equal([]int64{offsets["t"][0].At, offsets["u"][0].At}, []int64{3, 2})
}

func TestRecordsThatExpireBeforeAPartitionsFirstWriteAreMissed(t *testing.T) {
	r := newRig(t)
	r.create(r.source, "t", 1, forgeable)
	r.check(r.copy())
	r.forge(r.source, "t", records(nil, "0 a=1"), records(nil, "1 a=2"), records(nil, "2 a=3"))
	m := r.open()
	surveyed := partitionsOf(checktest.Must(m.records.surveyor.survey(r.Context())))
	r.trim("t", 2)
	if _, err := m.records.transfer(r.Context(), surveyed, roundLength, false, rate.NewLimiter(rate.Inf, 0)); err == nil || !retriable(err) {
		t.Errorf("a trim after the survey gives %v, and not another round", err)
	}
	r.wantFailure(r.copy(), "offsets 0 to 1 of partition 0 expired")
}

func TestAConfigThatWasChangedOnPicoIsNotReplacedSilently(t *testing.T) {
	r := newRig(t)
	r.create(r.source, "t", 1, "retention.ms=5")
	r.check(r.copy())
	checktest.Must(r.target.AlterTopicConfigs(r.Context(), []kadm.AlterConfig{{Name: config.RetentionMs, Value: new("9")}}, "t"))
	r.check(r.copy())
	r.wantSaid("In t, retention.ms=9 on Pico will be replaced")
	r.equal(*r.configs("t", config.RetentionMs)[0].Value, 5)
}

func TestACutoverSaysWhatIsStillWriting(t *testing.T) {
	r := newRig(t)
	r.create(r.source, "t", 1)
	r.check(r.copy())
	m := r.open()
	before := checktest.Must(m.cutover.observe(r.Context(), checktest.Must(m.records.surveyor.surveyComplete(r.Context()))))
	client := r.producer(r.config.From, kgo.TransactionalID("shop"))
	r.check(cmp.Or(client.BeginTransaction(), client.ProduceSync(r.Context(), &kgo.Record{Topic: "t"}).FirstErr()))
	checktest.Must(r.source.CommitOffsets(r.Context(), "g", at("t", 0)))
	_, err := m.cutover.finish(r.Context(), before, 0)
	for _, words := range []string{`Topic t has grown by 1 offset, through transactional id "shop".`, `from offset 0, through transactional id "shop"`, `Group "g" is still committing.`} {
		r.wantFailure(err, words)
	}
	r.equal(r.span(r.target, "t").end, 0)
}

// An application with exactly-once processing nearly always has such a transaction open.
func TestOffsetsInAnOpenTransactionMeanThatTheSourceIsNotQuiet(t *testing.T) {
	r := newRig(t)
	r.create(r.source, "t", 1)
	checktest.Must(r.produce(r.config.From, "t", 0))
	checktest.Must(r.source.CommitOffsets(r.Context(), "g", at("t", 0)))
	r.check(r.copy())
	client := r.producer(r.config.From, kgo.TransactionalID("shop"))
	id, epoch, err := client.ProducerID(r.Context())
	r.check(err)
	checktest.Must((&kmsg.AddOffsetsToTxnRequest{TransactionalID: "shop", ProducerID: id, ProducerEpoch: epoch, Group: "g"}).RequestWith(r.Context(), client))
	commit := &kmsg.TxnOffsetCommitRequest{TransactionalID: "shop", ProducerID: id, ProducerEpoch: epoch, Group: "g", Generation: -1}
	commit.Topics = []kmsg.TxnOffsetCommitRequestTopic{{
		Topic: "t", TopicID: checktest.Must(r.source.ListTopics(r.Context()))["t"].ID, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 1}},
	}}
	r.equal(checktest.Must(commit.RequestWith(r.Context(), client)).Topics[0].Partitions[0].ErrorCode, 0)

	err = r.cutover()
	r.wantFailure(err, "the source is not quiet; nothing was cut over")
	r.wantSaid(`Group "g" has offsets in an open transaction.`)
}

func TestFollowingTakesInNewTopicsAndPartitions(t *testing.T) {
	r := newRig(t)
	r.create(r.source, "t", 1)
	r.config.BytesPerSecond = 1 << 20
	m, stopped := r.open(), make(chan error)
	r.check(m.topics.probe(r.Context()))
	ctx, stop := context.WithCancel(r.Context())
	go func() { stopped <- m.Copy(ctx, true) }()
	checktest.Must(r.produce(r.config.From, "t", 0))
	awaitCopied := func(offsets int64) {
		for _, copied, _ := m.Progress(); copied < offsets; _, copied, _ = m.Progress() {
			time.Sleep(10 * time.Millisecond)
		}
	}
	awaitCopied(1)
	r.create(r.source, "u", 1)
	checktest.Must(r.source.UpdatePartitions(r.Context(), 2, "t"))
	checktest.Must(r.produce(r.config.From, "t", 1))
	checktest.Must(r.produce(r.config.From, "u", 0))
	awaitCopied(3)
	stop()
	r.check(cmp.Or(<-stopped, r.verify()))
	r.wantSaid("the same 3 records, in 3 partitions of 2 topics")
}
