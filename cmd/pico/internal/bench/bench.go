// Package bench puts a load on a node, or on any Kafka broker, and measures it.
package bench

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// StampBytes begin each record, and say when it was due to be sent.
	StampBytes = 8
	// catchUpTime is how long readers may make no progress once the writing is over.
	catchUpTime = 30 * time.Second
	cleanUpTime = 30 * time.Second
)

// Load is what to send.
type Load struct {
	RecordBytes, RecordsPerAppend int
	InFlight, Streams             int
	// MiBPerSecond paces the appends, unless it is 0.
	MiBPerSecond float64
	Duration     time.Duration
	// Read follows each stream as it is written.
	Read bool
}

// Driver speaks one protocol. It is safe for concurrent use.
type Driver interface {
	create(ctx context.Context, stream string) error
	remove(ctx context.Context, stream string) error
	// append must keep no body. Each writer has a number, by which to share connections.
	append(ctx context.Context, writer int, stream string, bodies [][]byte) error
	// follow gives visit whole records, end to end, until ctx ends.
	follow(ctx context.Context, stream string, visit func([]byte)) error
	// Disconnect closes the connections.
	Disconnect()
}

// Report is what a run measured. A write's latency ends at its acknowledgement, and
// a read's when the record has come back. Both begin when it was due to be sent.
type Report struct {
	Write Figures  `json:"write"`
	Read  *Figures `json:"read,omitempty"`
}

type run struct {
	Load
	driver      Driver
	streams     []string
	began       time.Time
	appends     atomic.Int64
	wrote, read *meter
}

// Run makes streams of its own, and deletes them again. If ctx ends the writing
// does, and the report is of what was done.
func Run(ctx context.Context, driver Driver, load Load) (_ Report, err error) {
	r := &run{Load: load, driver: driver, wrote: newMeter(), read: newMeter()}
	defer func() { err = errors.Join(err, r.cleanUp(context.WithoutCancel(ctx))) }()
	for name := "pico-bench." + strings.ToLower(rand.Text()[:8]); len(r.streams) < load.Streams; {
		stream := fmt.Sprint(name, ".", len(r.streams))
		if err := driver.create(ctx, stream); err != nil {
			return Report{}, err
		}
		r.streams = append(r.streams, stream)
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

func (r *run) drive(wanted context.Context) error {
	following, stopFollowing := context.WithCancel(context.WithoutCancel(wanted))
	defer stopFollowing()
	all, ctx := errgroup.WithContext(following)
	r.began = time.Now()
	for _, stream := range r.streams {
		if r.Read {
			all.Go(func() error {
				if err := r.driver.follow(ctx, stream, r.received); ctx.Err() == nil {
					return err
				}
				return nil
			})
		}
	}
	all.Go(func() error {
		writers, ctx := errgroup.WithContext(ctx)
		for writer := range r.InFlight {
			writers.Go(func() error { return r.write(ctx, wanted, writer) })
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

// write finishes the append that it has begun, even once it is no longer wanted.
func (r *run) write(ctx, wanted context.Context, writer int) error {
	data := make([]byte, r.RecordBytes*r.RecordsPerAppend)
	_, _ = rand.Read(data) // it cannot fail
	bodies := slices.Collect(slices.Chunk(data, r.RecordBytes))
	for wanted.Err() == nil && time.Since(r.began) < r.Duration {
		turn, due := r.appends.Add(1)-1, time.Since(r.began)
		if r.MiBPerSecond > 0 {
			due = time.Duration(float64(turn) * float64(len(data)) / (r.MiBPerSecond * (1 << 20)) * float64(time.Second))
			if due < 0 || due >= r.Duration {
				break
			}
			select {
			case <-time.After(due - time.Since(r.began)):
			case <-wanted.Done():
				return nil
			}
		}
		for _, body := range bodies {
			binary.BigEndian.PutUint64(body, uint64(due))
		}
		if err := r.driver.append(ctx, writer, r.streams[turn%int64(len(r.streams))], bodies); err != nil {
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
	for _, stream := range r.streams {
		if err := r.driver.remove(ctx, stream); err != nil {
			return fmt.Errorf("%s and those after it are left: %w", stream, err)
		}
	}
	return nil
}
