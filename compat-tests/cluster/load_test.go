package cluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
)

const (
	loadTopic  = "load"
	partitions = 6
	loadPause  = 20 * time.Millisecond
)

// A load is writers of each kind on every partition of one topic, and readers at its tail. A value
// is its writer's name and a number that rises. It notes all that they are told.
type load struct {
	t       *testing.T
	seeds   []string
	web     []string
	client  *http.Client
	writing context.Context
	stop    context.CancelFunc
	writers sync.WaitGroup

	mutex sync.Mutex
	history
	// progress counts each writer's successes, by partition unless it is transactional.
	progress map[string]int
	failure  error
}

func startLoad(t *testing.T, c *harness.Cluster) *load {
	l := &load{t: t, seeds: c.Seeds(), client: &http.Client{Timeout: 3 * time.Second}, progress: map[string]int{}, history: newHistory()}
	for _, n := range c.Nodes {
		l.web = append(l.web, n.HTTP)
	}
	call(t, http.StatusCreated, l.web[0], "PUT /"+loadTopic, "", fmt.Sprint("Pico-Partitions: ", partitions))
	l.writing, l.stop = context.WithCancel(t.Context())
	for _, name := range []string{"kafka1", "kafka2"} {
		client := newFranz(t, l.seeds, kgo.StopProducerOnDataLossDetected(), kgo.MaxBufferedRecords(120))
		l.writers.Go(func() { l.produce(client, name) })
	}
	for _, name := range []string{"txn1", "txn2"} {
		l.advance(name, 0)
		l.writers.Go(func() { l.transact(name) })
	}
	for partition := range int32(partitions) {
		for _, name := range []string{"kafka1", "kafka2", "http"} {
			l.advance(fmt.Sprint(name, "/", partition), 0)
		}
		l.writers.Go(func() { l.post(partition) })
		go l.poll(partition)
	}
	go l.tail(newFranz(t, l.seeds, kgo.ConsumeTopics(loadTopic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart())))
	l.awaitProgress()
	return l
}

func (l *load) note(change func()) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	change()
}

func (l *load) advance(writer string, by int) { l.note(func() { l.progress[writer] += by }) }

func (l *load) fail(err error) {
	l.note(func() {
		if l.failure == nil && l.t.Context().Err() == nil {
			l.failure = err
		}
	})
}

func (l *load) acknowledge(writer string, partition int32, s sighting) {
	l.note(func() { l.acknowledged[partition] = append(l.acknowledged[partition], s) })
	l.advance(fmt.Sprint(writer, "/", partition), 1)
}

func (l *load) produce(client *kgo.Client, name string) {
	for number := 0; l.writing.Err() == nil && l.t.Context().Err() == nil; number++ {
		for partition := range int32(partitions) {
			client.Produce(l.t.Context(), &kgo.Record{Topic: loadTopic, Partition: partition, Value: fmt.Append(nil, name, " ", number)}, func(r *kgo.Record, err error) {
				if err != nil {
					l.fail(fmt.Errorf("%s, partition %d: %w", r.Value, partition, err))
				} else {
					l.acknowledge(name, partition, sighting{r.Offset, string(r.Value)})
				}
			})
		}
		time.Sleep(loadPause)
	}
	_ = client.Flush(l.t.Context()) // the promises hear of failures
}

// transact aborts one in four, and after any failure goes on as a new producer, as an application would.
func (l *load) transact(name string) {
	for number := 0; l.writing.Err() == nil; {
		client := newFranz(l.t, l.seeds, kgo.TransactionalID(name), kgo.TransactionTimeout(10*time.Second))
		for err := error(nil); err == nil && l.writing.Err() == nil; number++ {
			err = l.transactOnce(client, fmt.Sprint(name, " ", number), number%4 != 3)
			time.Sleep(loadPause)
		}
		client.Close()
	}
}

func (l *load) transactOnce(client *kgo.Client, value string, commit bool) error {
	ctx, cancel := context.WithTimeout(l.t.Context(), 10*time.Second)
	defer cancel()
	l.note(func() { l.outcomes[value] = aborted })
	var records []*kgo.Record
	for partition := range int32(partitions) {
		records = append(records, &kgo.Record{Topic: loadTopic, Partition: partition, Value: []byte(value)})
	}
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return err
	}
	if !commit {
		return client.EndTransaction(ctx, kgo.TryAbort)
	}
	l.note(func() { l.outcomes[value] = unknown })
	if err := client.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return err
	}
	l.note(func() {
		l.outcomes[value] = committed
		for _, r := range records {
			l.acknowledged[r.Partition] = append(l.acknowledged[r.Partition], sighting{r.Offset, value})
		}
	})
	l.advance(strings.Fields(value)[0], 1)
	return nil
}

// ask goes to any node, until one gives an answer that is not a reason to try again.
func (l *load) ask(request, body string, headers ...string) (answer, bool) {
	for l.t.Context().Err() == nil {
		a, err := send(l.client, l.web[rand.IntN(len(l.web))], request, body, headers...)
		switch time.Sleep(loadPause); {
		case err != nil, a.status == http.StatusServiceUnavailable, a.status == http.StatusGatewayTimeout:
		case a.status == http.StatusOK, a.status == http.StatusNoContent:
			return a, true
		default:
			l.fail(fmt.Errorf("%s %s: %d %s", request, body, a.status, a.body))
			return a, false
		}
	}
	return answer{}, false
}

func (l *load) post(partition int32) {
	for number := 0; l.writing.Err() == nil; number++ {
		value := fmt.Sprint("http ", number)
		a, ok := l.ask(fmt.Sprintf("POST /%s?partition=%d", loadTopic, partition), value,
			"Pico-Producer-Id: http", "Pico-Producer-Epoch: 0", fmt.Sprint("Pico-Producer-Seq: ", number))
		if !ok {
			return
		}
		offset, _ := strconv.ParseInt(a.header.Get("Pico-Start-Seq"), 10, 64)
		l.acknowledge("http", partition, sighting{offset, value})
	}
}

func (l *load) poll(partition int32) {
	for next := "0"; ; {
		a, ok := l.ask(fmt.Sprintf("GET /%s?partition=%d&live=long-poll&format=lines&seq=%s", loadTopic, partition, next), "")
		if !ok {
			return
		}
		next = a.header.Get("Pico-Next-Seq")
		l.note(func() {
			l.polled[partition] = append(l.polled[partition], strings.FieldsFunc(a.body, func(r rune) bool { return r == '\n' })...)
		})
	}
}

func (l *load) tail(client *kgo.Client) {
	for ctx := l.t.Context(); ctx.Err() == nil; {
		fetches := client.PollFetches(ctx)
		fetches.EachError(func(_ string, partition int32, err error) {
			refusal, refused := errors.AsType[*kerr.Error](err)
			if _, truncated := errors.AsType[*kgo.ErrDataLoss](err); truncated || refused && !refusal.Retriable {
				l.fail(fmt.Errorf("the tail of partition %d: %w", partition, err))
			}
		})
		l.note(func() {
			fetches.EachRecord(func(r *kgo.Record) {
				l.tailed[r.Partition] = append(l.tailed[r.Partition], sighting{r.Offset, string(r.Value)})
			})
		})
	}
}

func (l *load) await(condition func() error) {
	l.t.Helper()
	harness.Eventually(l.t, func() error {
		l.mutex.Lock()
		defer l.mutex.Unlock()
		check(l.t, l.failure)
		return condition()
	})
}

// awaitProgress waits until every writer has had more acknowledged than it can have had in flight.
func (l *load) awaitProgress() {
	l.t.Helper()
	goals := map[string]int{}
	l.note(func() {
		for writer, count := range l.progress {
			if goals[writer] = count + 2; strings.HasPrefix(writer, "kafka") {
				goals[writer] += 20
			}
		}
	})
	l.await(func() error {
		for writer, goal := range goals {
			if l.progress[writer] < goal {
				return fmt.Errorf("%s is stuck: %v", writer, l.progress)
			}
		}
		return nil
	})
}

// finish stops the writers, kills and starts every node, and checks all that was noted against what is stored.
func (l *load) finish(c *harness.Cluster) {
	l.t.Helper()
	l.awaitProgress()
	l.stop()
	l.writers.Wait()
	// Whoever reads this has read all else.
	for partition := range int32(partitions) {
		a, _ := l.ask(fmt.Sprintf("POST /%s?partition=%d", loadTopic, partition), "end 0")
		offset, _ := strconv.ParseInt(a.header.Get("Pico-Start-Seq"), 10, 64)
		l.acknowledge("http", partition, sighting{offset, "end 0"})
	}
	l.await(func() error {
		for partition, polled := range l.polled {
			if !slices.Contains(polled, "end 0") || !slices.Contains(values(l.tailed[partition]), "end 0") {
				return fmt.Errorf("a reader of partition %d has not come to its end", partition)
			}
		}
		return nil
	})
	for _, n := range c.Nodes {
		n.Crash()
	}
	for _, n := range c.Nodes {
		n.Launch()
	}
	stored := readAll(l.t, l.seeds, "end 0")
	l.note(func() {
		check(l.t, errors.Join(l.failure, l.verify(stored)))
		l.t.Logf("%d records in partition 0, and %d transactions", len(stored[0]), len(l.outcomes))
	})
	harness.Run(l.t, c.Nodes[0].Command("fsck"))
}

// readAll reads each partition's committed records, up to one with a value.
func readAll(t testing.TB, seeds []string, last string) (stored [partitions][]sighting) {
	client, ctx := newFranz(t, seeds, kgo.ConsumeTopics(loadTopic), kgo.FetchIsolationLevel(kgo.ReadCommitted())), harness.Context(t)
	defer client.Close()
	for ended := 0; ended < partitions; {
		client.PollFetches(ctx).EachRecord(func(r *kgo.Record) {
			if stored[r.Partition] = append(stored[r.Partition], sighting{r.Offset, string(r.Value)}); string(r.Value) == last {
				ended++
			}
		})
		check(t, ctx.Err())
	}
	return stored
}
