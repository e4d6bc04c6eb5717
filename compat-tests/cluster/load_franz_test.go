package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/server/historytest"
)

const (
	readerGroup = "readers"
	// A call that took this long may have been repeated, and its first attempt may be yet to arrive.
	slowCall = 500 * time.Millisecond
)

func (l *load) startFranz() {
	for name, codec := range map[string]kgo.CompressionCodec{"franz1": kgo.NoCompression(), "franz2": kgo.ZstdCompression()} {
		l.start(func() { l.produce(name, codec) }, namesAt(name, shared)...)
	}
	l.start(func() { l.produceInBulk("bulk") }, "bulk")
	for _, name := range []string{"txn1", "txn2"} {
		l.start(func() { l.transact(name) }, name)
		l.start(l.readInGroup, namesAt(readerGroup, kept)...)
	}
	l.groups = append(l.groups, readerGroup)
	l.start(func() { l.read("tail", 24*time.Hour) }, namesAt("tail", shared)...)
	l.start(func() {
		for l.running.Err() == nil {
			l.read("rereader", 20*time.Second)
		}
	})
}

// send gives a record of a compacted topic a key. A tombstone has its name in a header.
func (l *load) send(client *kgo.Client, name string, p partition, s historytest.Send, padding int, done func(error)) {
	r := &kgo.Record{Topic: p.topic, Partition: p.index, Value: []byte(padded(s.Value, padding))}
	if s.Partition = p.String(); p.topic == "keyed" {
		s.Key, s.Tombstone = fmt.Sprint(rand.IntN(200)), rand.IntN(5) == 0
		if r.Key = []byte(s.Key); s.Tombstone {
			r.Value, r.Headers = nil, []kgo.RecordHeader{{Key: "name", Value: []byte(s.Value)}}
		}
	}
	began := l.history.Now()
	l.clients.Add(1) // a client that is closed may answer its sends afterwards
	client.Produce(l.waiting, r, func(r *kgo.Record, err error) {
		defer l.clients.Done()
		s.Outcome, s.Offset = outcomeOf(err), r.Offset
		l.history.Add(historytest.Event{Began: began, Client: name, Send: &s})
		done(err)
	})
}

// produce retries for ever, so no send may fail.
func (l *load) produce(name string, codec kgo.CompressionCodec) {
	client := l.newFranz(kgo.StopProducerOnDataLossDetected(), kgo.ProducerBatchCompression(codec))
	defer client.Close()
	for number := 0; l.rest(); number++ {
		for _, p := range shared {
			at := fmt.Sprint(name, " ", p)
			l.send(client, at, p, historytest.Send{Value: fmt.Sprint(at, " ", number), Producer: name}, somePadding(), l.wantNoFailure(at))
		}
	}
	_ = client.Flush(l.waiting) // each send hears of its failure
}

// produceInBulk sends small records right behind bulkBytes of large ones, so that their order is at stake.
func (l *load) produceInBulk(name string) {
	const large, small = 5, 3
	client := l.newFranz(kgo.StopProducerOnDataLossDetected(), kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer client.Close()
	for burst := 0; l.restLong(); burst++ {
		p := shared[rand.IntN(len(shared))]
		for i := range large + small {
			padding := 0
			if i < large {
				padding = bulkBytes / large
			} else {
				time.Sleep(rand.N(5 * time.Millisecond))
			}
			l.send(client, name, p, historytest.Send{Value: fmt.Sprint(name, " ", burst, " ", i), Producer: name}, padding, l.wantNoFailure(name))
		}
		_ = client.Flush(l.waiting) // each send hears of its failure
	}
}

func (l *load) wantNoFailure(name string) func(error) {
	return func(err error) {
		if err != nil && l.waiting.Err() == nil {
			l.surprise("%s: %v", name, err)
		}
	}
}

// transact goes on as a new producer after any failure, as an application would.
func (l *load) transact(name string) {
	for number := 0; l.running.Err() == nil; {
		client := l.newFranz(kgo.TransactionalID(name), kgo.TransactionTimeout(10*time.Second))
		var err error
		for ; err == nil && l.rest(); number++ {
			err = l.transactOnce(client, name, fmt.Sprint(name, " ", number))
		}
		l.history.Note("%s closes: %v", name, err)
		client.Close()
	}
}

// transactOnce aborts one in four, and now and then walks away from one.
func (l *load) transactOnce(client *kgo.Client, name, transaction string) error {
	ctx, cancel := context.WithTimeout(l.waiting, 10*time.Second)
	defer cancel()
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	results := make(chan error, len(shared))
	for _, p := range shared {
		s := historytest.Send{Value: fmt.Sprint(transaction, " ", p), Producer: name, Transaction: transaction}
		l.send(client, name, p, s, somePadding(), func(err error) { results <- err })
	}
	for range shared {
		select {
		case err := <-results:
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if rand.IntN(30) == 0 {
		return errors.New("it leaves a transaction open")
	}
	began, commit := l.history.Now(), rand.IntN(4) > 0
	err := client.EndTransaction(ctx, kgo.TransactionEndTry(commit))
	l.history.Add(historytest.Event{Began: began, Client: name, Ending: &historytest.Ending{Transaction: transaction, Commit: commit, Outcome: outcomeOf(err)}})
	return err
}

// positions has where a consumer is to go on in each partition.
type positions struct{ sync.Map }

func (l *load) poll(ctx context.Context, client *kgo.Client, name string, at *positions) kgo.Fetches {
	began, fetches := l.history.Now(), client.PollFetches(ctx)
	fetches.EachError(func(topic string, index int32, err error) {
		refusal, refused := errors.AsType[*kerr.Error](err)
		if _, truncated := errors.AsType[*kgo.ErrDataLoss](err); truncated || refused && !refusal.Retriable && topic != "" {
			l.surprise("%s got %v for %v", name, err, partition{topic, index})
		}
	})
	fetches.EachPartition(func(f kgo.FetchTopicPartition) {
		if len(f.Records) == 0 {
			return
		}
		p, next := partition{f.Topic, f.Partition}, f.Records[len(f.Records)-1].Offset+1
		poll := &historytest.Poll{Partition: p.String(), Next: next, Resets: p.topic == "expiring"}
		from, _ := at.Swap(p, next)
		poll.From, _ = from.(int64)
		for _, r := range f.Records {
			poll.Records = append(poll.Records, recordOf(r))
		}
		e := historytest.Event{Began: began, Poll: poll}
		if name == "tail" {
			e.Client = fmt.Sprint(name, " ", p)
		}
		l.history.Add(e)
	})
	return fetches
}

func recordOf(r *kgo.Record) historytest.Record {
	value := r.Value
	if value == nil {
		value = r.Headers[0].Value
	}
	return historytest.Record{Offset: r.Offset, Value: string(bytes.TrimSpace(value))}
}

// read follows the shared partitions from their starts, for a time.
func (l *load) read(name string, lasts time.Duration) {
	client := l.newFranz(kgo.ConsumeTopics("kept", "keyed", "expiring"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer client.Close()
	ctx, cancel := context.WithTimeout(l.running, lasts)
	defer cancel()
	for at := new(positions); ctx.Err() == nil; l.rest() {
		l.poll(ctx, client, name, at)
	}
}

func (l *load) readInGroup() {
	var at positions
	var assigned int64
	client := l.newFranz(kgo.ConsumerGroup(readerGroup), kgo.ConsumeTopics("kept"), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(), kgo.SessionTimeout(6*time.Second), kgo.RebalanceTimeout(6*time.Second), kgo.HeartbeatInterval(time.Second),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { assigned = l.history.Now() }),
		kgo.OnOffsetsFetched(func(_ context.Context, _ *kgo.Client, answer *kmsg.OffsetFetchResponse) error {
			for _, topic := range answer.Groups[0].Topics {
				for _, found := range topic.Partitions {
					p := kept[found.Partition]
					at.Store(p, max(found.Offset, 0))
					l.history.Add(historytest.Event{Began: assigned, Lookup: &historytest.Lookup{Group: readerGroup, Partition: p.String(), Offset: found.Offset}})
				}
			}
			return nil
		}))
	defer client.CloseAllowingRebalance()
	for l.rest() {
		l.poll(l.running, client, readerGroup, &at).EachPartition(func(f kgo.FetchTopicPartition) {
			if len(f.Records) > 0 {
				l.commit(client, f.Records[len(f.Records)-1])
			}
		})
		client.AllowRebalance()
	}
}

func (l *load) commit(client *kgo.Client, last *kgo.Record) {
	ctx, cancel := context.WithTimeout(l.waiting, 5*time.Second)
	defer cancel()
	began, p := l.history.Now(), kept[last.Partition]
	outcomes := []historytest.Outcome{outcomeOf(client.CommitRecords(ctx, last))}
	if time.Since(time.UnixMicro(began)) > slowCall {
		outcomes = append(outcomes, historytest.Unknown)
	}
	for _, outcome := range outcomes {
		commit := &historytest.Commit{Group: readerGroup, Partition: p.String(), Offset: last.Offset + 1, Outcome: outcome}
		l.history.Add(historytest.Event{Began: began, Client: fmt.Sprint(readerGroup, " ", p), Commit: commit})
	}
}
