//go:build linux

package benchmark

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

var profiles = flag.String("profiles", "", "a folder for a CPU profile of Pico in each metered workload")

const replayTime = 3 * time.Second

// A path is a workload whose rate, and whose cost in the broker's CPU, are both reported.
type path struct {
	rate, cpu measure
	// perUnit is how much work is one of the rate's units. cpuScale turns seconds of CPU for each unit into the cpu's unit.
	perUnit, cpuScale float64
}

func bytePath(name string) path {
	return path{measure{name, "MiB/s"}, measure{name, "s/GiB"}, mebibyte, gibibyte / mebibyte}
}

func callPath(name, calls string) path {
	return path{measure{name, calls + "/s"}, measure{name, "µs"}, 1, 1e6}
}

// meter reports the rate and the cost of the work that run does.
func (t turn) meter(p path, on target, run func() (work int)) {
	if *profiles != "" && on.node != nil {
		defer startProfile(on, filepath.Join(*profiles, fmt.Sprint(p.rate.name, "-", t.side, ".prof")))()
	}
	var units float64
	before := on.process().Usage().CPU
	taken := seconds(func() { units = float64(run()) / p.perUnit })
	t.report(p.rate, units/taken)
	t.report(p.cpu, (on.process().Usage().CPU-before).Seconds()/units*p.cpuScale)
}

func startProfile(on target, file string) (wait func()) {
	saved := make(chan error, 1)
	go func() { saved <- saveProfile(on.node.Admin, file) }()
	time.Sleep(50 * time.Millisecond)
	return func() { checktest.NoError(on, <-saved) }
}

func saveProfile(address, file string) error {
	response, err := http.Get("http://" + address + "/debug/pprof/profile?seconds=3")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	profile, err := io.ReadAll(response.Body)
	return errors.Join(err, os.WriteFile(file, profile, 0o644))
}

// besideKafka first gives Kafka a turn that does not count, so that the JVM has compiled the workload's path.
func (c *comparison) besideKafka(b *testing.B, sides []side, run func(turn)) {
	b.Run("warm-up", func(b *testing.B) { run(turn{b, c, defaultKafka, results{}}) })
	c.interleave(b, sides, run)
}

var (
	readingSides = []side{pico, defaultKafka}
	writingSides = []side{pico, defaultKafka, syncingKafka}
)

// smallProduces sends requests of one record.
func (c *comparison) smallProduces(p path, connections, window int) func(*testing.B) {
	return func(b *testing.B) {
		c.besideKafka(b, writingSides, func(t turn) {
			on := t.target(12)
			t.meter(p, on, on.produceSmall(connections, window))
		})
	}
}

func (on target) produceSmall(connections, window int) func() (records int) {
	batch := appendBatch(nil, -1, -1, noise().bytes[:slowBytes])
	return on.eachReplayer(connections, func(number int, r *replayer) (int, error) {
		return r.repeat(encode(on.produceRequest(batch, int32(number%on.partitions))), window, lasting(replayTime), checkProduced)
	})
}

// bulkProduce has eight connections, each with five batches in flight to a partition of its own.
func (c *comparison) bulkProduce(p path, batchRecords int, encrypted bool) func(*testing.B) {
	return func(b *testing.B) {
		c.besideKafka(b, append(writingSides[:3:3], bare), func(t turn) {
			records := scaled(2 * gibibyte)
			if t.side == bare {
				t.report(p.rate, directWriteRate(t.B, records))
				return
			}
			on := t.targetOver(encrypted, 8)
			t.meter(p, on, on.produceBulk(records, batchRecords))
		})
	}
}

func (on target) produceBulk(records, batchRecords int) func() (bytes int) {
	const connections = 8
	batch := plainBatch(noise(), batchRecords)
	return on.eachReplayer(connections, func(number int, r *replayer) (int, error) {
		frame := encode(on.produceRequest(batch, int32(number%on.partitions)))
		answered, err := r.repeat(frame, javaInFlight, times(max(records/connections/batchRecords, 1)), checkProduced)
		return answered * len(batch), err
	})
}

// A reading is a shape of workload in which each reader reads a whole topic.
type reading struct {
	readers, partitions, bytes, batchRecords int
	cold, encrypted                          bool
}

func (c *comparison) wholeReads(p path, shape reading) func(*testing.B) {
	return func(b *testing.B) {
		c.besideKafka(b, readingSides, func(t turn) {
			on := t.targetOver(shape.encrypted, shape.partitions)
			each := int64(on.fill(noise(), scaled(shape.bytes), shape.batchRecords))
			if shape.cold {
				on.chill()
			}
			t.meter(p, on, on.eachReplayer(shape.readers, func(_ int, r *replayer) (int, error) {
				return r.drain(on.fetchRequest(on.allPartitions()...), func(int32) int64 { return each })
			}))
		})
	}
}

// committedReads has four readers of transactions of 1 MiB, every tenth of them aborted.
func (c *comparison) committedReads(b *testing.B) {
	const readCommitted, transactionRecords = 1, 1024
	c.besideKafka(b, readingSides, func(t turn) {
		on := t.target(12)
		client := on.client(kgo.TransactionalID(on.topic), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
		defer client.Close()
		for i := range max(scaled(500*mebibyte)/transactionRecords, 1) {
			checktest.NoError(on, client.BeginTransaction())
			var produced kgo.FirstErrPromise
			for record := range transactionRecords {
				client.Produce(on.Context(), &kgo.Record{Value: noise().value(record)}, produced.Promise())
			}
			checktest.NoError(on, errors.Join(client.Flush(on.Context()), produced.Err(), client.EndTransaction(on.Context(), i%10 != 9)))
		}
		ends, err := kadm.NewClient(client).ListCommittedOffsets(on.Context(), on.topic)
		checktest.NoError(on, errors.Join(err, ends.Error()))
		t.meter(committedPath, on, on.eachReplayer(4, func(_ int, r *replayer) (int, error) {
			request := on.fetchRequest(on.allPartitions()...)
			request.IsolationLevel = readCommitted
			return r.drain(request, func(partition int32) int64 { return ends[on.topic][partition].Offset })
		}))
	})
}

// randomReads has eight connections that fetch 64 KiB from anywhere in what was just written.
func (c *comparison) randomReads(p path, bytes int) func(*testing.B) {
	return func(b *testing.B) {
		c.besideKafka(b, readingSides, func(t turn) {
			on := t.target(12)
			each := on.fill(noise(), scaled(bytes), javaBatchRecords)
			t.meter(p, on, on.eachReplayer(8, func(_ int, r *replayer) (fetches int, err error) {
				request := on.fetchRequest(0)
				asked := &request.Topics[0].Partitions[0]
				asked.PartitionMaxBytes = 64 << 10
				for more := lasting(replayTime); err == nil && more(fetches); fetches++ {
					asked.Partition, asked.FetchOffset = rand.Int32N(int32(on.partitions)), rand.Int64N(int64(each))
					var bytes int
					if bytes, err = r.fetch(request); err == nil && bytes == 0 {
						err = errors.New("a fetch has returned no batch")
					}
				}
				return fetches, err
			}))
		})
	}
}

// tailReads produces one record at a time, each once all the readers have the last.
func (c *comparison) tailReads(p path, readers int) func(*testing.B) {
	return func(b *testing.B) {
		c.besideKafka(b, readingSides, func(t turn) {
			on := t.target(1)
			records, frame := max(scaled(100_000*recordBytes)/readers, 1), encode(on.produceRequest(plainBatch(noise(), 1), 0))
			var delivered sync.WaitGroup
			t.meter(p, on, on.eachReplayer(readers+1, func(number int, r *replayer) (deliveries int, err error) {
				if number == readers {
					_, err = r.repeat(frame, 1, func(sent int) bool {
						delivered.Wait()
						delivered.Add(readers)
						return sent < records
					}, checkProduced)
					return 0, err
				}
				request := on.fetchRequest(0)
				for deliveries < records {
					if _, err = r.fetch(request); err != nil {
						delivered.Add(deliveries - records)
						break
					}
					if request.Topics[0].Partitions[0].FetchOffset > int64(deliveries) {
						deliveries++
						delivered.Done()
					}
				}
				return deliveries, err
			}))
		})
	}
}

// offsetCommits has a connection for each group, which commits a new offset in each of the partitions.
func (c *comparison) offsetCommits(p path, groups, partitions int) func(*testing.B) {
	return func(b *testing.B) {
		c.besideKafka(b, readingSides, func(t turn) {
			on := t.target(partitions)
			client := on.client()
			defer client.Close()
			requests := make([]*kmsg.OffsetCommitRequest, groups)
			for i := range requests {
				requests[i] = on.commitRequest(fmt.Sprint(on.topic, "-", i))
				_, err := requests[i].RequestWith(harness.Context(on), client) // it waits for the coordinator to load
				checktest.NoError(on, err)
			}
			t.meter(p, on, on.eachReplayer(groups, func(number int, r *replayer) (commits int, err error) {
				request := requests[number]
				request.Version = 8
				for more := lasting(replayTime); err == nil && more(commits); commits++ {
					for i := range request.Topics[0].Partitions {
						request.Topics[0].Partitions[i].Offset++
					}
					response := kmsg.OffsetCommitResponse{Version: request.Version}
					if err = r.call(request, &response); err == nil {
						err = kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
					}
				}
				return commits, err
			}))
		})
	}
}

func (on target) commitRequest(group string) *kmsg.OffsetCommitRequest {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.Topics = group, []kmsg.OffsetCommitRequestTopic{{Topic: on.topic}}
	for _, index := range on.allPartitions() {
		partition := kmsg.NewOffsetCommitRequestTopicPartition()
		partition.Partition = index
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, partition)
	}
	request.Topics[0].TopicID = describe(on).ID
	return request
}

func describe(on target) kadm.TopicDetail {
	client := on.client()
	defer client.Close()
	topics, err := kadm.NewClient(client).ListTopics(harness.Context(on), on.topic)
	checktest.NoError(on, err)
	return topics[on.topic]
}

// lookups times Metadata and ListOffsets for a topic of 1,000 partitions, on four connections.
func (c *comparison) lookups(b *testing.B) {
	c.besideKafka(b, readingSides, func(t turn) {
		on, began := t.target(1000), time.Now().UnixMilli()
		on.fill(noise(), scaled(256*mebibyte), javaBatchRecords)
		metadata := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &on.topic}}}
		t.meter(metadataPath, on, on.askRepeatedly(metadata, func(body []byte) error {
			response := kmsg.MetadataResponse{Version: metadata.Version}
			if err := response.ReadFrom(body); err != nil || len(response.Topics[0].Partitions) != on.partitions {
				return errors.Join(err, errors.New("the response lacks partitions"))
			}
			return nil
		}))
		const latest = -1
		t.meter(latestPath, on, on.listOffsets(latest))
		t.meter(byTimePath, on, on.listOffsets(began))
	})
}

func (on target) listOffsets(timestamp int64) func() int {
	request := &kmsg.ListOffsetsRequest{Version: 7, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: on.topic}}}
	for _, index := range on.allPartitions() {
		partition := kmsg.ListOffsetsRequestTopicPartition{Partition: index, CurrentLeaderEpoch: -1, Timestamp: timestamp}
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, partition)
	}
	return on.askRepeatedly(request, func(body []byte) error {
		response := kmsg.ListOffsetsResponse{Version: request.Version}
		if err := response.ReadFrom(body); err != nil {
			return err
		}
		for _, p := range response.Topics[0].Partitions {
			if p.ErrorCode != 0 || p.Offset < 0 {
				return fmt.Errorf("partition %d has offset %d and error code %d", p.Partition, p.Offset, p.ErrorCode)
			}
		}
		return nil
	})
}

// askRepeatedly checks each response that differs from the one before, since decoding them all would slow the client.
func (on target) askRepeatedly(request kmsg.Request, check func(body []byte) error) func() int {
	return on.eachReplayer(4, func(_ int, r *replayer) (int, error) {
		var last string
		return r.repeat(encode(request), 1, lasting(replayTime), func(body []byte) error {
			if string(body) == last {
				return nil
			}
			last = string(body)
			return check(body)
		})
	})
}
