//go:build linux

package benchmark

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const (
	// idleClients is about as many as a process may open, where the limit on files is 20,000.
	idleClients    = 15_000
	briefProducers = 10_000
)

// size is how much of a load a side gets: all of it, a tenth, or none.
func (t turn) size(whole int) int {
	return int(*scale * float64(map[side]int{pico: whole, tenth: whole / 10}[t.side]))
}

// meterProduce is the load whose cost a cliff would raise.
func (t turn) meterProduce(p path, on target) {
	t.meter(p, on, on.produceBulk(scaled(gibibyte), javaBatchRecords))
	t.report(measure{p.rate.name, "MiB"}, float64(on.node.Usage().PeakResidentBytes)/mebibyte)
}

func (c *comparison) idleReaders(b *testing.B) {
	c.interleave(b, []side{pico, unloaded}, func(t turn) {
		on := t.target(8, "--sse-max-duration-sec=600")
		quiet := on
		quiet.topic, quiet.partitions = "quiet", 1
		quiet.create(nil)
		readers := quiet.follow(t.size(idleClients), 1, func() {})
		t.meterProduce(idleReadersPath, on)
		quiet.produce(events(), 1)
		checktest.NoError(t.B, readers.Wait())
	})
}

func (c *comparison) idleConnections(b *testing.B) {
	c.interleave(b, []side{pico, unloaded}, func(t turn) {
		on := t.target(8)
		on.eachReplayer(t.size(idleClients), nil)
		t.meterProduce(idleConnectionsPath, on)
	})
}

// briefProducers has many idempotent producers write once to each of 100 partitions.
func (c *comparison) briefProducers(b *testing.B) {
	c.interleave(b, []side{pico, tenth, unloaded}, func(t turn) {
		const connections = 16
		on := t.target(100)
		other := on
		other.topic = "other"
		other.create(nil)
		if producers := t.size(briefProducers) / connections; producers > 0 {
			t.meter(briefWritesPath, on, on.eachReplayer(connections, func(_ int, r *replayer) (written int, err error) {
				for ; written < producers && err == nil; written++ {
					err = on.writeOnce(r)
				}
				return written, err
			}))
		}
		for i, to := range []target{other, on} {
			p := []path{briefOtherPath, briefOwnPath}[i]
			frame := encode(to.produceRequest(plainBatch(noise(), 8), to.allPartitions()...))
			t.meter(p, to, to.eachReplayer(4, func(_ int, r *replayer) (int, error) {
				answered, err := r.repeat(frame, javaInFlight, times(max(scaled(gibibyte/4)/8/to.partitions, 1)), checkProduced)
				return answered * len(frame), err
			}))
		}
		t.report(briefMemory, float64(on.node.Usage().PeakResidentBytes)/mebibyte)
	})
}

func (on target) writeOnce(r *replayer) error {
	granted := kmsg.InitProducerIDResponse{Version: 4}
	err := r.call(&kmsg.InitProducerIDRequest{Version: granted.Version, ProducerID: -1, ProducerEpoch: -1}, &granted)
	if err := errors.Join(err, kerr.ErrorForCode(granted.ErrorCode)); err != nil {
		return err
	}
	batch := appendBatch(nil, granted.ProducerID, 0, noise().bytes[:slowBytes])
	_, err = r.repeat(encode(on.produceRequest(batch, on.allPartitions()...)), 1, times(1), checkProduced)
	return err
}

// scatteredReads reads many partitions from the modelled S3, cold and before any merging.
func (c *comparison) scatteredReads(b *testing.B) {
	c.interleave(b, []side{pico, tenth}, func(t turn) {
		model := startModelledS3(t.B)
		on := picoTarget(t.B, model.Store, t.TempDir(), max(t.size(10_000), 1), "--upkeep-interval=1h")
		each := int64(on.fill(noise(), on.partitions*390, javaBatchRecords))
		on.restart()
		before, read := model.dataGets.Load(), 0
		t.meter(scatteredPath, on, on.eachReplayer(1, func(_ int, r *replayer) (_ int, err error) {
			read, err = r.drain(on.fetchRequest(on.allPartitions()...), func(int32) int64 { return each })
			return read, err
		}))
		t.report(scatteredGets, float64(model.dataGets.Load()-before)/float64(read)*gibibyte)
	})
}

// manyKeys compacts a partition in which each key has two records.
func (c *comparison) manyKeys(b *testing.B) {
	c.once(b, []side{pico, tenth}, func(t turn) {
		folder, keys := t.TempDir(), max(t.size(20_000_000), 1)
		node := startNode(t.B, harness.Directory(folder), "--upkeep-interval=1h")
		on := target{TB: t.B, address: node.Kafka, topic: "keys", partitions: 1, node: node}
		on.create(map[string]*string{"cleanup.policy": new("compact"), "segment.ms": new("1")})
		client := on.client()
		defer client.Close()
		var produced kgo.FirstErrPromise
		for i := range 2 * keys {
			client.Produce(on.Context(), &kgo.Record{Key: fmt.Appendf(nil, "customer-%09d", i%keys), Value: noise().bytes[:slowBytes/2]}, produced.Promise())
		}
		checktest.NoError(on, errors.Join(client.Flush(on.Context()), produced.Err()))
		written := on.storedBytes(client)
		node.Flags[0] = "--upkeep-interval=1s"
		on.restart()
		t.meter(compactionPath, on, func() int {
			for on.storedBytes(client) > written*51/100 {
				time.Sleep(200 * time.Millisecond)
			}
			awaitRest(node)
			return int(written)
		})
		t.report(compactionReads, float64(node.ReadBytes())/float64(written))
		t.report(compactionMemory, float64(node.Usage().PeakResidentBytes)/mebibyte)
	})
}

func (on target) storedBytes(client *kgo.Client) int64 {
	folders, err := kadm.NewClient(client).DescribeBrokerLogDirs(harness.Context(on), 1, nil)
	checktest.NoError(on, err)
	return folders.Size()
}
