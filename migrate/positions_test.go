package migrate

import (
	"cmp"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/pico/pico/internal/checktest"
)

// lag is as Kafka's tools reckon it.
func (r *rig) lag(name string) int64 {
	position, _ := checktest.Must(r.target.FetchOffsets(r.Context(), copyGroup)).Lookup(name, 0)
	return r.span(r.target, name).end - position.At
}

func TestTheGroupsLagIsTheCopys(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"t", "u"} {
		r.create(r.source, name, 1, forgeable)
		r.forge(r.source, name, records(nil, "0 a=1"), records(nil, "1 a=2"), records(nil, "2 a=3"))
	}
	r.trim("t", 1)
	m := r.open()
	r.check(m.topics.probe(r.Context()))
	checktest.Must(m.records.prepare(r.Context()))
	r.equal([]int64{r.lag("t"), r.lag("u")}, []int64{2, 3})
	r.check(r.copy())
	r.equal([]int64{r.lag("t"), r.lag("u")}, []int64{0, 0})
	r.forge(r.source, "t", records(nil, "3 a=4"))
	checktest.Must(m.records.prepare(r.Context()))
	r.equal(r.lag("t"), 1)

	positions := func() int { return len(checktest.Must(r.target.FetchOffsets(r.Context(), copyGroup)).Sorted()) }
	r.config.Topics = choose("t")
	r.check(r.cutover())
	r.equal(positions(), 1)
	for _, again := range []func() error{r.cutover, r.copy} { // as after a kill, or a copy that was left running
		r.check(cmp.Or(r.target.CommitAllOffsets(r.Context(), copyGroup, at("t", 0)), again()))
		r.equal(positions(), 1)
	}
	r.config.Topics = choose("u")
	r.check(r.open().Abandon(r.Context()))
	r.equal(checktest.Must(r.target.ListGroups(r.Context())).Groups(), []string{})
}

func TestACopyResumesFromAPositionThatIsOnlyItsOrigin(t *testing.T) {
	r := newRig(t)
	r.create(r.source, "t", 1, forgeable)
	r.check(r.copy())
	r.check(r.target.CommitAllOffsets(r.Context(), copyGroup, kadm.OffsetsList{{Topic: "t", At: 1}}.Offsets()))
	r.forge(r.source, "t", records(nil, "1 a=1"), records(nil, "2 a=2"), records(nil, "3 a=3"))
	r.trim("t", 2)
	r.wantFailure(r.copy(), "offsets 1 to 1 of partition 0 expired")
	r.config.SkipExpired = choose("t")
	r.check(r.copy())
	r.equal(r.lag("t"), 0)
}
