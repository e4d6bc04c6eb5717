//go:build linux

package benchmark

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// client is franz-go at its defaults, which are idempotent and acks=all, but with
// no compression.
func (on target) client(options ...kgo.Opt) *kgo.Client {
	client, err := newClient(on.address, on.topic, options...)
	checktest.NoError(on, err)
	return client
}

func newClient(address, topic string, options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(address), kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(kgo.NoCompression()),
	}, options...)...)
}

// produce sends values as fast as the broker takes them.
func (on target) produce(values *pool, records int, options ...kgo.Opt) tally {
	return on.produceWhile(values, func(sent int) bool { return sent < records }, options...)
}

func (on target) produceWhile(values *pool, more func(sent int) bool, options ...kgo.Opt) tally {
	client := on.client(options...)
	defer client.Close()
	var failure error // the client calls back from one goroutine at a time
	spare := sync.Pool{New: func() any { return new(kgo.Record) }}
	answered := func(r *kgo.Record, err error) {
		if err != nil {
			failure = err
		}
		spare.Put(r)
	}
	ctx, sent := context.Background(), 0
	for ; more(sent); sent++ {
		r := spare.Get().(*kgo.Record)
		*r = kgo.Record{Value: values.value(sent)}
		client.Produce(ctx, r, answered)
	}
	checktest.NoError(on, client.Flush(ctx))
	checktest.NoError(on, failure)
	return values.tally(sent)
}

// pace sends a record at each step, whatever became of the others, and returns the
// milliseconds from when each was due to its acknowledgement.
func (on target) pace(records int, step time.Duration, options ...kgo.Opt) []float64 {
	defer on.readBack(noise().tally(records + 1))
	return on.paceUnread(records, step, options...)
}

func (on target) paceUnread(records int, step time.Duration, options ...kgo.Opt) []float64 {
	client := on.client(options...)
	defer client.Close()
	latencies, err := sendPaced(client, records, step)
	checktest.NoError(on, err)
	return latencies
}

func sendPaced(client *kgo.Client, records int, step time.Duration) ([]float64, error) {
	ctx, values := context.Background(), noise()
	failure := client.ProduceSync(ctx, &kgo.Record{Value: values.value(0)}).FirstErr() // it connects
	if failure != nil {
		return nil, failure
	}
	latencies, began := make([]float64, records), time.Now()
	for i := range records {
		due := began.Add(time.Duration(i+1) * step)
		sleepUntil(due)
		client.Produce(ctx, &kgo.Record{Value: values.value(i + 1)}, func(_ *kgo.Record, err error) {
			if latencies[i] = milliseconds(time.Since(due)); err != nil {
				failure = err
			}
		})
	}
	err := client.Flush(ctx)
	return latencies, errors.Join(err, failure)
}

func (on target) consumer(options ...kgo.Opt) *kgo.Client {
	return on.client(append(options, kgo.ConsumeTopics(on.topic), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()))...)
}

// readBack reads the topic from its start, and fails unless it holds what was written.
func (on target) readBack(written tally, options ...kgo.Opt) {
	client := on.consumer(options...)
	defer client.Close()
	checktest.NoError(on, expect(client, written))
}

func expect(client *kgo.Client, written tally) error {
	read, err := consume(client, written.records)
	if err == nil && read != written {
		err = fmt.Errorf("read %+v, and wrote %+v", read, written)
	}
	return err
}

var errExtraRecords = errors.New("the topic has more records than were written")

func consume(client *kgo.Client, records int) (read tally, err error) {
	next, ends := map[int32]int64{}, map[int32]int64{}
	for read.records < records && err == nil {
		ctx, cancel := context.WithTimeout(context.Background(), harness.Timeout)
		fetches := client.PollFetches(ctx)
		cancel()
		err = fetches.Err()
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			offset := next[p.Partition]
			for _, r := range p.Records {
				if read.count(r); r.Offset != offset {
					err = fmt.Errorf("partition %d gave offset %d in place of %d", p.Partition, r.Offset, offset)
				}
				offset++
			}
			next[p.Partition], ends[p.Partition] = offset, max(offset, p.HighWatermark)
		})
	}
	if err == nil && !maps.Equal(next, ends) {
		err = errExtraRecords
	}
	return read, err
}

// acknowledged is how many records have become readable in the topic, including any that retention has removed.
func (on target) acknowledged(client *kgo.Client) (records int) {
	ends, err := kadm.NewClient(client).ListEndOffsets(harness.Context(on), on.topic)
	checktest.NoError(on, errors.Join(err, ends.Error()))
	ends.Each(func(end kadm.ListedOffset) { records += int(end.Offset) })
	return records
}

func mebibytesOf(records int) float64 { return float64(records) * recordBytes / mebibyte }

// rate is the MiB/s of values that work moves.
func rate(records int, work func()) float64 {
	return mebibytesOf(records) / seconds(work)
}

func seconds(work func()) float64 {
	began := time.Now()
	work()
	return time.Since(began).Seconds()
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
