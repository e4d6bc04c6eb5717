package migrate

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/internal/checktest"
)

// emptyFetches takes the records out of the answers for which empty is true.
func emptyFetches(throttleMillis int32, empty func(*kmsg.FetchRequest) bool) edit {
	return func(request kmsg.Request, answer kmsg.Response) {
		if fetched, is := answer.(*kmsg.FetchResponse); is && empty(request.(*kmsg.FetchRequest)) {
			fetched.ThrottleMillis = throttleMillis
			for _, t := range fetched.Topics {
				for i := range t.Partitions {
					t.Partitions[i].RecordBatches = nil
				}
			}
		}
	}
}

func TestAnEmptyResponseIsNotTheEnd(t *testing.T) {
	firstTwo := func(fetches *atomic.Int32) func(*kmsg.FetchRequest) bool {
		return func(*kmsg.FetchRequest) bool { return fetches.Add(1) <= 2 }
	}
	for name, source := range map[string]func() edit{
		"throttled": func() edit { return emptyFetches(5, firstTwo(new(atomic.Int32))) },
		"no reason": func() edit { return emptyFetches(0, firstTwo(new(atomic.Int32))) },
		"tiered, and slow": func() edit {
			return emptyFetches(0, func(asked *kmsg.FetchRequest) bool { return asked.MaxWaitMillis < 2000 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, p := newProxiedRig(t)
			r.create(r.source, "t", 1, forgeable)
			r.forge(r.source, "t", records(nil, "0 a=1"), records(nil, "1 b=1"))
			p.set(source())
			r.check(r.copy())
			p.set(source())
			r.check(r.verify())
			r.wantSaid("Both sides have the same 2 records")
			r.forge(r.source, "t", records(nil, "2 c=1"))
			p.set(source())
			r.check(r.cutover())
			r.equal(r.span(r.target, "t").end, 3)
		})
	}
}

// Compaction may have taken a tombstone, so a source that seems to end early would pass.
func TestAnEmptyResponseHidesNoDifference(t *testing.T) {
	r, p := newProxiedRig(t)
	r.create(r.source, "t", 1, forgeable, "cleanup.policy=compact")
	r.check(r.copy())
	r.forge(r.source, "t", records(nil, "0 a=1"))
	r.forge(r.target, "t", records(nil, "0 a"))
	var fetches atomic.Int32
	p.set(emptyFetches(5, func(*kmsg.FetchRequest) bool { return fetches.Add(1) == 1 }))
	r.wantFailure(r.verify(), "the record at offset 0 has a different value")
}

func TestAPlainProducerIsNotTakenForATransaction(t *testing.T) {
	r, p := newProxiedRig(t)
	r.create(r.source, "t", 1)
	r.check(r.copy())
	client := r.producer(r.config.From)
	p.set(func(request kmsg.Request, _ kmsg.Response) {
		if request.Key() == kmsg.ListOffsets.Int16() {
			client.ProduceSync(r.Context(), &kgo.Record{Topic: "t"})
		}
	})
	r.wantFailure(r.cutover(), "Topic t has grown by")
	r.equal(strings.Contains(r.heard(), "transaction"), false)
}

func TestRequestsStaySmallWithManyPartitions(t *testing.T) {
	r, p := newProxiedRig(t)
	r.create(r.source, "t", 9000)
	checktest.Must(r.produce(r.config.From, "t", 8999))
	r.check(r.copy())
	r.wantSaid("of 1 topic")
	if largest := p.largestBytes.Load(); largest > 100<<10 {
		t.Errorf("a request had %d bytes, and so grows with the partitions", largest)
	}
}

// reporting makes the source describe topics without some configs, and with others.
func reporting(without []string, with map[string]string) edit {
	return func(_ kmsg.Request, answer kmsg.Response) {
		described, is := answer.(*kmsg.DescribeConfigsResponse)
		for i := 0; is && i < len(described.Resources); i++ {
			r := &described.Resources[i]
			r.Configs = slices.DeleteFunc(r.Configs, func(c setting) bool { return slices.Contains(without, c.Name) || with[c.Name] != "" })
			for name, value := range with {
				r.Configs = append(r.Configs, setting{Name: name, Value: &value, Source: kmsg.ConfigSourceDefaultConfig})
			}
		}
	}
}

func TestATopicKeepsTheLimitsOfAnOlderKafka(t *testing.T) {
	const difference, none = "message.timestamp.difference.max.ms", "9223372036854775807"
	both := []string{config.TimestampAfterMs, config.TimestampBeforeMs}
	for name, c := range map[string]struct {
		source        edit
		after, before string
	}{
		"3.5":              {reporting(both, map[string]string{difference: none}), none, none},
		"3.5 with a limit": {reporting(both, map[string]string{difference: "86400000"}), "86400000", "86400000"},
		"3.6 with a limit": {reporting(nil, map[string]string{difference: "86400000", both[0]: none, both[1]: "5000"}), "86400000", "5000"},
		"no word of it":    {reporting(both, nil), none, none},
	} {
		t.Run(name, func(t *testing.T) {
			r, p := newProxiedRig(t)
			r.create(r.source, "t", 1)
			p.set(c.source)
			r.check(cmp.Or(r.copy(), r.cutover()))
			r.equal([]string{*r.configs("t", both[0])[0].Value, *r.configs("t", both[1])[0].Value}, []string{c.after, c.before})
			r.check(r.producer(r.config.To).ProduceSync(r.Context(), &kgo.Record{Topic: "t", Timestamp: time.Now().Add(2 * time.Hour)}).FirstErr())
		})
	}
}

func TestPicosDefaultsDeleteNothingOfASourceThatReportsNoRetention(t *testing.T) {
	r, p := newProxiedRig(t)
	r.create(r.source, "t", 1)
	defaults := kmsg.AlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeBroker, Configs: []kmsg.AlterConfigsRequestResourceConfig{
		{Name: "log.retention.ms", Value: new("1000")}, {Name: "log.retention.bytes", Value: new("1000")},
	}}
	checktest.Must((&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{defaults}}).RequestWith(r.Context(), r.target.raw))
	p.set(reporting([]string{config.RetentionMs, config.RetentionBytes}, nil))
	r.check(r.copy())
	r.equal([]string{*r.configs("t", config.RetentionMs)[0].Value, *r.configs("t", config.RetentionBytes)[0].Value}, []string{"-1", "-1"})
	r.wantSaid("In t, retention.ms becomes -1, because the source reports no value")
}

func TestAPicoThatCannotTellWhatItHasIsNotTakenToHaveNothing(t *testing.T) {
	r, p := newProxiedRig(t)
	r.create(r.source, "t", 1)
	p.set(func(_ kmsg.Request, answer kmsg.Response) {
		if described, is := answer.(*kmsg.DescribeClusterResponse); is {
			described.UnknownTags = kmsg.Tags{}
		}
	})
	r.check(r.copy())
	r.wantSaid("The source is a Pico that is too old to report")
	r.wantFailure(r.verify(), "--leave-behind hidden")
}
