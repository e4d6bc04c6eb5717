package migrate

import (
	"cmp"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/checktest"
)

// write gives a record the timestamp of so many seconds into a fixed day.
func (r *rig) write(to Cluster, key, value string, second int64) {
	r.check(r.producer(to).ProduceSync(r.Context(), &kgo.Record{Topic: "t", Key: []byte(key), Value: []byte(value), Timestamp: time.Unix(1e9+second, 0)}).FirstErr())
}

func (r *rig) contentsOnPico() (all []string) {
	p := partitionsOf(checktest.Must(r.open().records.surveyor.survey(r.Context())))[0]
	r.check(r.open().targetCursor(p, p.to.start).eachCommitted(r.Context(), func(record batch.Record) error {
		all = append(all, fmt.Sprintf("%s=%s", record.Key, record.Value))
		return nil
	}))
	return all
}

func (r *rig) rescue() error { return r.open().Rescue(r.Context()) }

func TestWhatTheSourceTakesAfterTheCutoverIsRescuedOnce(t *testing.T) {
	for _, onPico := range []int{0, 1, 9} {
		t.Run(fmt.Sprint(onPico, " since on Pico"), func(t *testing.T) {
			r := newRig(t)
			r.create(r.source, "t", 1)
			r.write(r.config.From, "old", "1", 0)
			r.check(r.copy())
			r.wantFailure(r.rescue(), "none of these topics has been cut over")
			r.check(r.cutover())
			want := []string{"old=1"}
			for range onPico {
				r.write(r.config.To, "new", "1", 1)
				want = append(want, "new=1")
			}
			r.write(r.config.From, "twice", "1", 2)
			r.write(r.config.From, "twice", "1", 2)
			aborter := r.producer(r.config.From, kgo.TransactionalID("id"))
			r.check(cmp.Or(aborter.BeginTransaction(), aborter.ProduceSync(r.Context(), &kgo.Record{Topic: "t"}).FirstErr()))
			r.wantFailure(r.verify(), "a producer has written 2 records to the source after the cutover")
			r.wantSaid("the source received 2 records after the cutover, at offsets 1 to 2.")
			r.wantFailure(r.rescue(), "from offset 3, and it is still open")
			r.check(aborter.EndTransaction(r.Context(), kgo.TryAbort))
			for r.span(r.source, "t").stable < 5 {
				time.Sleep(10 * time.Millisecond)
			}
			r.write(r.config.From, "twice", "1", 2)
			r.check(cmp.Or(r.rescue(), r.rescue(), r.verify()))
			r.wantSaid("Pico has, at other offsets, 3 records")
			r.equal(r.contentsOnPico(), append(want, "twice=1", "twice=1", "twice=1"))
		})
	}
}

func TestARescueBringsNoOldValueBackToACompactedTopic(t *testing.T) {
	r := newRig(t)
	r.create(r.source, "t", 1, "cleanup.policy=compact")
	r.check(cmp.Or(r.copy(), r.cutover()))
	r.write(r.config.To, "b", "older", 1)
	r.write(r.config.From, "a", "older", 2)
	r.write(r.config.From, "b", "newer", 3)
	r.write(r.config.To, "a", "newer", 4)
	r.check(cmp.Or(r.rescue(), r.verify()))
	r.wantSaid("Pico has newer values for the keys of 1 record")
	r.equal(r.contentsOnPico(), []string{"b=older", "a=newer", "b=newer"})
}

func TestARescueIsNotRepeatedBehindATransactionThatIsOpenOnPico(t *testing.T) {
	r := newRig(t)
	r.create(r.source, "t", 1)
	r.check(cmp.Or(r.copy(), r.cutover()))
	slow := r.producer(r.config.To, kgo.TransactionalID("id"))
	r.check(cmp.Or(slow.BeginTransaction(), slow.ProduceSync(r.Context(), &kgo.Record{Topic: "t"}).FirstErr()))
	r.write(r.config.From, "stray", "1", 0)
	r.check(cmp.Or(r.rescue(), r.rescue()))
	r.equal(r.span(r.target, "t").end, 2)
	r.check(r.verify())
}

func TestARescueFindsTheRecordsAtOffsetsThatPicoHasCompactedAway(t *testing.T) {
	now := time.Now().Unix() - 1e9
	for name, c := range map[string]struct {
		keyAtOne, verifySays, rescueSays string
	}{
		"the key was written again": {"busy", "the source received 1 record after the cutover, at offsets 2 to 2", "Rescued 1 record"},
		"the key was deleted":       {"gone", "Pico lacks the record at offset 1", "lacks the source's values for 1 key"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.create(r.source, "t", 1, "cleanup.policy=compact")
			r.write(r.config.From, "kept", "1", 0)
			r.check(r.copy())
			// Pico is as if it had been cut over at offset 2, and had since compacted offsets 1 to 5 away.
			r.write(r.config.From, c.keyAtOne, "1", 0)
			own := records(nil, "6 busy=4")
			own.SetLeaderEpoch(2 * epochLead)
			r.forge(r.target, "t", own)
			r.check(r.open().cutover.open(r.Context(), []*topic{{name: "t"}}))
			r.write(r.config.From, "stray", "1", now)

			r.wantFailure(r.verify(), c.verifySays)
			r.check(cmp.Or(r.rescue(), r.rescue()))
			r.wantSaid(c.rescueSays)
			r.equal(r.contentsOnPico(), []string{"kept=1", "busy=4", "stray=1"})
		})
	}
}

func TestARescueSaysWhatPicosStartKeepsItFromSeeing(t *testing.T) {
	r := newRig(t)
	r.create(r.source, "t", 1)
	r.check(cmp.Or(r.copy(), r.cutover()))
	r.write(r.config.To, "own", "1", 0)
	r.write(r.config.From, "stray", "1", 0)
	r.check(checktest.Must(r.target.DeleteRecords(r.Context(), at("t", 1))).Error())
	r.check(r.rescue())
	r.wantSaid("cannot tell whether offsets 0 to 0 were written to the source after the cutover")
}

func TestARescueNamesAPartitionThatOnlyTheSourceHas(t *testing.T) {
	r := newRig(t)
	r.create(r.source, "t", 1)
	r.check(cmp.Or(r.copy(), r.cutover()))
	r.check(checktest.Must(r.source.UpdatePartitions(r.Context(), 2, "t")).Error())
	checktest.Must(r.produce(r.config.From, "t", 1))
	r.wantFailure(r.rescue(), "add it to the topic on Pico")
	r.check(checktest.Must(r.target.UpdatePartitions(r.Context(), 2, "t")).Error())
	r.check(cmp.Or(r.rescue(), r.verify()))
}
