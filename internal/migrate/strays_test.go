package migrate

import (
	"cmp"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/internal/batch"
)

// write gives a record the timestamp of so many seconds into a fixed day.
func (r *rig) write(to Cluster, key, value string, second int64) {
	r.check(r.producer(to).ProduceSync(r.Context(), &kgo.Record{Topic: "t", Key: []byte(key), Value: []byte(value), Timestamp: time.Unix(1e9+second, 0)}).FirstErr())
}

func (r *rig) contentsOnPico() (all []string) {
	p := partitionsOf(must(r.open().survey(r.Context())))[0]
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
			r.wantSaid("the source took 2 records after the cutover, at offsets 1 to 2.")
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
