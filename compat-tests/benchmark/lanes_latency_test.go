//go:build linux

package benchmark

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const tricklePerSecond = 1000

func (t turn) reportLatency(of latency, latencies []float64) {
	t.report(of.median, percentile(latencies, 0.5))
	t.report(of.tail, percentile(latencies, 0.99))
}

func (s site) trickleLatencies() []float64 {
	on := s.start(1, 12)
	defer on.node.Stop()
	return on.startTrickle(tricklePerSecond, scaledTime(laneRun)).finish()
}

func (c *comparison) trickle(b *testing.B) {
	c.interleave(b, []side{pico}, func(t turn) { t.reportLatency(trickleLatency, newSite(t.B).trickleLatencies()) })
}

// distantPostgres also runs the trickle with no link, to show how many round trips an acknowledgement takes.
func (c *comparison) distantPostgres(b *testing.B) {
	c.interleave(b, []side{pico}, func(t turn) {
		s := newLinkedSite(t.B, 2*time.Millisecond)
		url := s.Postgres.URL("pico")
		roundTrip := pingMedian(t.B, s.throughLink(url)) - pingMedian(t.B, url)
		t.report(linkRoundTrip, roundTrip)
		t.reportLatency(distantLatency, s.trickleLatencies())
		c.results.add(distantLatency.median, oneTripMore, percentile(newSite(t.B).trickleLatencies(), 0.5)+roundTrip)
	})
}

// pingMedian is the milliseconds that Postgres takes to answer an empty statement.
func pingMedian(t testing.TB, url string) float64 {
	ctx := harness.Context(t)
	conn, err := pgx.Connect(ctx, url)
	checktest.NoError(t, err)
	defer conn.Close(ctx)
	pings := make([]float64, 200)
	for i := range pings {
		pings[i] = 1000 * seconds(func() { checktest.NoError(t, conn.Ping(ctx)) })
	}
	return percentile(pings, 0.5)
}

func (c *comparison) besideFirehose(b *testing.B) {
	c.interleave(b, []side{pico}, func(t turn) {
		on := newSite(t.B).start(1, 12)
		other := on.anotherTopic("firehose", nil)
		paced := on.startTrickle(tricklePerSecond, scaledTime(laneRun))
		giveUp := during(scaledTime(laneRun) + harness.Timeout)
		written, taken := other.firehose(func(sent int) bool { return giveUp(sent) && paced.Running() })
		t.reportLatency(besideLatency, paced.finish())
		t.report(besideRate, mebibytesOf(written.records)/taken)
		other.readBack(written)
	})
}
