// Package bench puts a load on a node, or on any Kafka broker, and measures it. It is only a client: it imports
// nothing of the server.
package bench

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/internal/retry"
)

const (
	// StampBytes is the size of the timestamp that begins each record and says when it was due to be sent.
	StampBytes = 8
	// catchUpTime is how long readers may make no progress once the writing is over.
	catchUpTime = 30 * time.Second
	cleanUpTime = 30 * time.Second
)

// Load is what to send.
type Load struct {
	RecordBytes, RecordsPerAppend int
	InFlight, Topics              int
	// MiBPerSecond paces the appends, unless it is 0.
	MiBPerSecond float64
	Duration     time.Duration
	// Read also consumes each topic while it is written.
	Read bool
}

// Driver speaks one protocol. It is safe for concurrent use.
type Driver interface {
	create(ctx context.Context, topic string) error
	remove(ctx context.Context, topic string) error
	// append must not retain the bodies. The writer's number picks its connection.
	append(ctx context.Context, writer int, topic string, bodies [][]byte) error
	// follow calls visit with one or more whole records, concatenated, until ctx ends.
	follow(ctx context.Context, topic string, visit func([]byte)) error
	// Disconnect closes the connections.
	Disconnect()
}

// Report is what a run measured. Latency starts when a record is due to be sent. A write's latency ends at the
// acknowledgement, and a read's when the record has been read back.
type Report struct {
	Write Figures  `json:"write"`
	Read  *Figures `json:"read,omitempty"`
}

type run struct {
	Load
	driver      Driver
	topics      []string
	began       time.Time
	appends     atomic.Int64
	wrote, read *meter
}

// Run creates its own topics and deletes them afterwards. If ctx ends, it stops writing and reports on what was done.
func Run(ctx context.Context, driver Driver, load Load) (_ Report, err error) {
	r := &run{Load: load, driver: driver, wrote: newMeter(), read: newMeter()}
	defer func() { err = errors.Join(err, r.cleanUp(context.WithoutCancel(ctx))) }()
	for name := "pico-bench." + strings.ToLower(rand.Text()[:8]); len(r.topics) < load.Topics; {
		topic := fmt.Sprint(name, ".", len(r.topics))
		if err := driver.create(ctx, topic); err != nil {
			return Report{}, err
		}
		r.topics = append(r.topics, topic)
	}
	if err := r.drive(ctx); err != nil {
		return Report{}, err
	}
	report := Report{Write: r.wrote.figures(r.RecordBytes)}
	if load.Read {
		report.Read = new(r.read.figures(r.RecordBytes))
	}
	return report, nil
}

func (r *run) drive(stop context.Context) error {
	following, stopFollowing := context.WithCancel(context.WithoutCancel(stop))
	defer stopFollowing()
	all, ctx := errgroup.WithContext(following)
	r.began = time.Now()
	for _, topic := range r.topics {
		if r.Read {
			all.Go(func() error {
				if err := r.driver.follow(ctx, topic, r.received); ctx.Err() == nil {
					return err
				}
				return nil
			})
		}
	}
	all.Go(func() error {
		writers, ctx := errgroup.WithContext(ctx)
		for writer := range r.InFlight {
			writers.Go(func() error { return r.write(ctx, stop, writer) })
		}
		err := writers.Wait()
		if err == nil && r.Read {
			err = r.awaitReaders(following)
		}
		if err == nil {
			stopFollowing()
		}
		return err
	})
	return all.Wait()
}

// write appends until the run is over or stop ends. It always finishes an append that it has begun.
func (r *run) write(ctx, stop context.Context, writer int) error {
	data := make([]byte, r.RecordBytes*r.RecordsPerAppend)
	_, _ = rand.Read(data) // it cannot fail
	bodies := slices.Collect(slices.Chunk(data, r.RecordBytes))
	for stop.Err() == nil && time.Since(r.began) < r.Duration {
		turn, due := r.appends.Add(1)-1, time.Since(r.began)
		if r.MiBPerSecond > 0 {
			due = time.Duration(float64(turn) * float64(len(data)) / (r.MiBPerSecond * (1 << 20)) * float64(time.Second))
			if due < 0 || due >= r.Duration {
				break
			}
			if retry.Sleep(stop, due-time.Since(r.began)) != nil {
				break
			}
		}
		for _, body := range bodies {
			binary.BigEndian.PutUint64(body, uint64(due))
		}
		if err := r.driver.append(ctx, writer, r.topics[turn%int64(len(r.topics))], bodies); err != nil {
			return err
		}
		r.wrote.add(len(bodies), due, time.Since(r.began))
	}
	return nil
}

func (r *run) received(records []byte) {
	for now := time.Since(r.began); len(records) >= r.RecordBytes; records = records[r.RecordBytes:] {
		r.read.add(1, time.Duration(binary.BigEndian.Uint64(records)), now)
	}
}

func (r *run) awaitReaders(ctx context.Context) error {
	written, read, since := r.wrote.count(), int64(0), time.Now()
	for read < written && time.Since(since) < catchUpTime && ctx.Err() == nil {
		time.Sleep(5 * time.Millisecond)
		if now := r.read.count(); now > read {
			read, since = now, time.Now()
		}
	}
	if read != written {
		return fmt.Errorf("%d records were acknowledged, and %d were read", written, read)
	}
	return nil
}

func (r *run) cleanUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, cleanUpTime)
	defer cancel()
	for _, topic := range r.topics {
		if err := r.driver.remove(ctx, topic); err != nil {
			return fmt.Errorf("%s and the topics after it were not deleted: %w", topic, err)
		}
	}
	return nil
}

const longestLatency = time.Hour

// Figures is the throughput and the latencies of writing or of reading.
type Figures struct {
	Records          int64   `json:"records"`
	Seconds          float64 `json:"seconds"`
	RecordsPerSecond float64 `json:"records_per_second"`
	MiBPerSecond     float64 `json:"mib_per_second"`
	P50Ms            float64 `json:"p50_ms"`
	P90Ms            float64 `json:"p90_ms"`
	P99Ms            float64 `json:"p99_ms"`
	P999Ms           float64 `json:"p999_ms"`
	MaxMs            float64 `json:"max_ms"`
}

// A meter records latencies. Its times are measured from the start of the run.
type meter struct {
	mu           sync.Mutex
	microseconds *hdrhistogram.Histogram
	last         time.Duration
}

func newMeter() *meter {
	return &meter{microseconds: hdrhistogram.New(1, longestLatency.Microseconds(), 3)}
}

func (m *meter) add(records int, due, done time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	_ = m.microseconds.RecordValues(min(max(done-due, 0), longestLatency).Microseconds(), int64(records)) // it is in range
	m.last = max(m.last, done)
}

func (m *meter) count() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.microseconds.TotalCount()
}

// figures may be called only after the run.
func (m *meter) figures(recordBytes int) Figures {
	records := m.count()
	if records == 0 {
		return Figures{}
	}
	at := func(percent float64) float64 { return float64(m.microseconds.ValueAtPercentile(percent)) / 1000 }
	rate := float64(records) / m.last.Seconds()
	return Figures{
		Records: records, Seconds: m.last.Seconds(), RecordsPerSecond: rate, MiBPerSecond: rate * float64(recordBytes) / (1 << 20),
		P50Ms: at(50), P90Ms: at(90), P99Ms: at(99), P999Ms: at(99.9), MaxMs: at(100),
	}
}
