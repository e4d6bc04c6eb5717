//go:build linux

package benchmark

import (
	"slices"
	"testing"
	"time"

	"github.com/pico/pico/internal/checktest"
)

const (
	crowdWarmUp = 2 * time.Second
	// allTaken allows for the records that are in flight at either end of the measurement.
	allTaken = 0.98
)

// flow runs wait, and returns the MiB/s that the crowd had acknowledged and that the node sent to Postgres meanwhile.
func (s site) flow(producers *crowd, wait func()) (taken, toPostgres float64) {
	records, sent := producers.acknowledged.Load(), s.link.SentBytes()
	length := seconds(wait)
	return mebibytesOf(int(producers.acknowledged.Load()-records)) / length, float64(s.link.SentBytes()-sent) / mebibyte / length
}

func (c *comparison) crowd(b *testing.B) {
	const bytesPerSecond = 4 * defaultBudget
	c.interleave(b, []side{pico}, func(t turn) {
		s := newLinkedSite(t.B, 0)
		on := s.start(1, 12)
		producers := on.startCrowd(500, bytesPerSecond)
		time.Sleep(scaledTime(crowdWarmUp))
		cpuBefore := ownCPU(t.B)
		taken, toPostgres := s.flow(producers, func() { time.Sleep(scaledTime(laneRun)) })
		t.report(benchmarkCPU, (ownCPU(t.B)-cpuBefore).Seconds()/scaledTime(laneRun).Seconds())
		written, latencies := producers.stop()
		t.report(crowdRate, taken)
		c.results.add(crowdRate, offered, bytesPerSecond/mebibyte)
		t.report(crowdInline, toPostgres)
		t.reportLatency(crowdLatency, latencies)
		on.readBack(written)
	})
}

// fullBudget shows whether the log's tables keep growing. Its topic keeps records briefly, because the bucket is in memory.
func (c *comparison) fullBudget(b *testing.B) {
	const samples = 3600
	c.once(b, []side{pico}, func(t turn) {
		s := newLinkedSite(t.B, 0)
		on := s.start(1, 12).anotherTopic("brief", map[string]*string{"retention.ms": new("10000")})
		database := s.Postgres.Connect("pico")
		producers := on.startCrowd(125, defaultBudget)
		time.Sleep(scaledTime(crowdWarmUp))
		sizes := make([]float64, max(4, int(*scale*samples)))
		taken, toPostgres := s.flow(producers, func() {
			for i := range sizes {
				time.Sleep(scaledTime(time.Hour) / time.Duration(len(sizes)))
				checktest.NoError(t.B, producers.failure())
				checktest.NoError(t.B, database.QueryRow(t.Context(), `
					SELECT coalesce(sum(pg_total_relation_size(oid)), 0)::float8 / $1 FROM pg_class
					WHERE relkind = 'r' AND relname ~ '^log_entries_[0-9]+$'`, mebibyte).Scan(&sizes[i]))
			}
		})
		written, _ := producers.stop()
		t.report(budgetRate, taken)
		c.results.add(budgetRate, offered, defaultBudget/mebibyte)
		t.report(budgetInline, toPostgres)
		quarter := len(sizes) / 4
		t.report(logTables, slices.Max(sizes[len(sizes)-quarter:]))
		c.results.add(logTables, firstQuarter, slices.Max(sizes[:quarter]))

		client := on.client()
		defer client.Close()
		stored := on.acknowledged(client)
		if stored != written.records {
			t.Fatalf("the topic has had %d records, and %d were written", stored, written.records)
		}
	})
}
