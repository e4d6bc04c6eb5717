package kafka

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/crc32"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang/snappy"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/kafka/internal/wire"
)

// rewritten changes a batch, and puts its length and checksum right.
func rewritten(t *testing.T, b []byte, change func(*kmsg.RecordBatch)) []byte {
	t.Helper()
	var decoded kmsg.RecordBatch
	if err := decoded.ReadFrom(b); err != nil {
		t.Fatal(err)
	}
	change(&decoded)
	decoded.Length = int32(batch.HeaderSize - 12 + len(decoded.Records))
	b = decoded.AppendTo(nil)
	binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], crc32.MakeTable(crc32.Castagnoli)))
	return b
}

func TestProduceInEveryVersion(t *testing.T) {
	c := startServer(t, setup{}).dial()
	orders := c.createTopic("orders", 2)
	var offset int64
	for _, version := range versionsOf(kmsg.Produce) {
		for _, acks := range []int16{1, -1} {
			req := orders.produceRequest(batchOf("a", "b"), batchOf("c", "d"), batchOf("nowhere"))
			req.Version, req.Acks = version, acks
			c.send(req)
			results := c.produced(req)
			for i, result := range results[:2] {
				wantCode(t, result.ErrorCode, nil)
				wantEqual(t, "partition, offset, append time", []int64{int64(result.Partition), result.BaseOffset, result.LogAppendTime}, []int64{int64(i), offset, -1})
			}
			wantCode(t, results[2].ErrorCode, kerr.UnknownTopicOrPartition)
			offset += 2
		}
	}
}

func TestFiveProduceRequestsShareOnePut(t *testing.T) {
	for _, size := range []int{10, aheadBytes, 16 << 10, 300 << 10} {
		inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
			orders := c.createOldTopic("orders", 2)
			req := orders.produceRequest(batchOfSize(size), batchOfSize(size))
			before, began := s.store.Count(storetest.Put, ""), time.Now()
			// The log has every chance to leave with the first requests alone.
			frames := c.encode(req, req, req, req, req)
			for len(frames) > 0 {
				n := min(len(frames), len(req.AppendTo(nil))+40)
				c.write(frames[:n])
				frames = frames[n:]
				synctest.Wait()
			}
			for i := range int64(5) {
				wantEqual(t, "offset", c.produced(req)[1].BaseOffset, i)
			}
			wantEqual(t, "PUTs", s.store.Count(storetest.Put, "")-before, 1)
			wantEqual(t, "the wait for more", time.Since(began), 0)
		})
	}
}

func TestProduceRequestsAreAdmittedWhileEarlierOnesWait(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		req := c.createOldTopic("orders", 1).produceRequest(batchOfSize(10_000))
		resume := s.stallStore(storetest.Put)
		began := time.Now()
		for range 100 {
			c.send(req) // returns once the server has read it
		}
		resume()
		for i := range int64(100) {
			wantEqual(t, "offset", c.produced(req)[0].BaseOffset, i)
		}
		wantEqual(t, "time", time.Since(began), 0)
	})
}

func TestProduceWithAcksZeroHasNoResponse(t *testing.T) {
	c := startServer(t, setup{}).dial()
	orders := c.createTopic("orders", 1)
	req := orders.produceRequest(batchOf("a"))
	req.Acks = 0
	c.send(req, req)
	c.wantStored(orders, "a", "a")
}

func TestProduceWithAcksZeroClosesTheConnectionOnAnError(t *testing.T) {
	c := startServer(t, setup{}).dial()
	req := testTopic{name: "missing"}.produceRequest(batchOf("a"))
	req.Acks = 0
	c.send(req, metadataRequest(12))
	c.wantClosed()
}

func TestAnyProduceErrorHasBaseOffsetMinusOneAndStoresNothing(t *testing.T) {
	s := startServer(t, setup{})
	c := s.dial()
	orders := c.createTopic("orders", 1, "max.message.bytes", "100000")
	flipped := batchOf("a")
	flipped[len(flipped)-2] ^= 1
	bomb := batch.Build([]batch.Record{{Value: make([]byte, batch.MaxDecodedSize+1)}}, batch.Options{Codec: batch.Zstd})
	with := func(change func(*kmsg.ProduceRequest)) *kmsg.ProduceRequest {
		req := orders.produceRequest(batch.Build(recordsOf("a"), batch.Options{Codec: batch.Zstd}))
		change(req)
		return req
	}
	for name, test := range map[string]struct {
		req  *kmsg.ProduceRequest
		want *kerr.Error
	}{
		"a flipped bit":  {orders.produceRequest(flipped), kerr.CorruptMessage},
		"a cut batch":    {orders.produceRequest(batchOf("abc")[:65]), kerr.InvalidRecord},
		"null records":   {orders.produceRequest(nil), kerr.InvalidRecord},
		"a false count":  {orders.produceRequest(rewritten(t, batchOf("a"), func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 2, 1 })), kerr.InvalidRecord},
		"no append time": {orders.produceRequest(rewritten(t, batchOf("a"), func(b *kmsg.RecordBatch) { b.Attributes, b.MaxTimestamp = 0x08, -1 })), kerr.InvalidTimestamp},
		"a bomb":         {orders.produceRequest(bomb), kerr.MessageTooLarge},
		"too large":      {orders.produceRequest(batchOfSize(100_000)), kerr.MessageTooLarge},
		"a transaction":  {orders.produceRequest(rewritten(t, sequenced(0, 0, "a"), func(b *kmsg.RecordBatch) { b.Attributes = 0x10 })), kerr.TransactionalIDAuthorizationFailed},
		"an early zstd":  {with(func(r *kmsg.ProduceRequest) { r.Version = 6 }), kerr.UnsupportedCompressionType},
		"acks of 2":      {with(func(r *kmsg.ProduceRequest) { r.Acks = 2 }), kerr.InvalidRequiredAcks},
		"no such topic":  {with(func(r *kmsg.ProduceRequest) { r.Topics[0].Topic = "missing" }), kerr.UnknownTopicOrPartition},
		"no such id":     {with(func(r *kmsg.ProduceRequest) { r.Version, r.Topics[0].TopicID = 13, [16]byte{1} }), kerr.UnknownTopicID},
		"partition -1":   {with(func(r *kmsg.ProduceRequest) { r.Topics[0].Partitions[0].Partition = -1 }), kerr.UnknownTopicOrPartition},
		"internal topic": {with(func(r *kmsg.ProduceRequest) { r.Topics[0].Topic = "__consumer_offsets" }), kerr.InvalidTopicException},
	} {
		t.Log(name)
		result := c.tryProduce(test.req)
		wantCode(t, result.ErrorCode, test.want)
		wantEqual(t, "base offset", result.BaseOffset, -1)
		wantEqual(t, "has a message", result.ErrorMessage != nil, test.req.Version >= 8)
	}
	c.wantStored(orders)
}

func TestProduceToAClosedStreamFailsForGood(t *testing.T) {
	s := startServer(t, setup{})
	c := s.dial()
	orders := c.createTopic("orders", 1)
	found, err := s.node.Broker.Topics().Find(context.Background(), auth.Trusted(), auth.Describe, "orders")
	if err == nil {
		_, err = s.node.Engine.Append(context.Background(), found.Streams[0], core.Append{Close: true})
	}
	if err != nil {
		t.Fatal(err)
	}
	wantCode(t, c.tryProduce(orders.produceRequest(batchOf("a"))).ErrorCode, kerr.PolicyViolation)
}

func TestOneRequestHasOneDecodeBudget(t *testing.T) {
	c := startServer(t, setup{}).dial()
	const size = 8 << 20
	zeros := batch.Build([]batch.Record{{Value: make([]byte, size)}}, batch.Options{Codec: batch.Zstd})
	batches := make([][]byte, decodeBytes/size+1)
	for i := range batches {
		batches[i] = zeros
	}
	req := c.createTopic("orders", int32(len(batches))).produceRequest(batches...)
	for range 2 {
		c.send(req)
		results := c.produced(req)
		wantCode(t, results[0].ErrorCode, nil)
		wantCode(t, results[len(results)-1].ErrorCode, kerr.MessageTooLarge)
	}
}

func TestABatchWithNoMaxTimestampIsPutRight(t *testing.T) {
	c := startServer(t, setup{}).dial()
	orders := c.createTopic("orders", 1)
	c.produce(orders, rewritten(t, batchOf("a"), func(b *kmsg.RecordBatch) { b.MaxTimestamp = -1 }))
	stored := c.fetch(orders.fetchRequest(0))[0].RecordBatches
	wantEqual(t, "all from the magic byte on", stored[16:], batchOf("a")[16:])
}

func TestSnappyIsAcceptedRawAndInXerialFraming(t *testing.T) {
	c := startServer(t, setup{}).dial()
	orders := c.createTopic("orders", 1)
	xerial := batch.Build(recordsOf("framed"), batch.Options{Codec: batch.Snappy})
	wantEqual(t, "is framed", bytes.Contains(xerial, []byte("\x82SNAPPY")), true)
	c.produce(orders, xerial)
	c.produce(orders, rewritten(t, batchOf("raw"), func(b *kmsg.RecordBatch) { b.Attributes, b.Records = 2, snappy.Encode(nil, b.Records) }))
	c.wantStored(orders, "framed", "raw")
}

func TestAnUnknownProducerStartingAtSequenceSeven(t *testing.T) {
	c := startServer(t, setup{}).dial()
	orders := c.createTopic("orders", 1)
	c.produce(orders, sequenced(0, 7, "seventh"))
	wantCode(t, c.tryProduce(orders.produceRequest(sequenced(0, 9, "gap"))).ErrorCode, kerr.OutOfOrderSequenceNumber)
	wantCode(t, c.tryProduce(orders.produceRequest(sequenced(1, 8, "not from 0"))).ErrorCode, kerr.OutOfOrderSequenceNumber)
	c.produce(orders, sequenced(1, 0, "new epoch"))
	wantCode(t, c.tryProduce(orders.produceRequest(sequenced(0, 8, "old epoch"))).ErrorCode, kerr.InvalidProducerEpoch)
	c.wantStored(orders, "seventh", "new epoch")
}

func TestTheSameBatchAgainGetsItsFirstOffsetEvenAfterARestart(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders := c.createTopic("orders", 1)
		for _, next := range []func(){func() {}, s.crash, s.restart, func() {}} {
			for sequence := range int32(5) {
				wantEqual(t, "offset", c.produce(orders, sequenced(0, sequence, "a")), int64(sequence))
			}
			next()
			c = s.dial()
		}
		c.wantStored(orders, "a", "a", "a", "a", "a")
	})
}

func TestAStorageFaultOnProduceIsRetriableAndPasses(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders := c.createOldTopic("orders", 1)
		s.failStore(storetest.Put)
		first, second := orders.produceRequest(sequenced(0, 0, "first")), orders.produceRequest(sequenced(0, 1, "second"))
		began := time.Now()
		unknown := c.tryProduce(first)
		wantCode(t, unknown.ErrorCode, kerr.RequestTimedOut)
		wantEqual(t, "the wait", time.Since(began), wire.Millis(first.TimeoutMillis))
		notWritten := c.tryProduce(second)
		wantCode(t, notWritten.ErrorCode, kerr.NotEnoughReplicas)
		wantEqual(t, "a client is told of the bucket", strings.Contains(*unknown.ErrorMessage+*notWritten.ErrorMessage, "secret-bucket"), false)
		c.wantStored(orders)

		s.store.SetHook(nil)
		time.Sleep(time.Minute)
		c.wantStored(orders, "first")
		wantEqual(t, "offsets", []int64{c.tryProduce(first).BaseOffset, c.tryProduce(second).BaseOffset}, []int64{0, 1})
	})
}

func TestTheRequestsTimeoutBoundsTheWaitForMemory(t *testing.T) {
	inBubble(t, setup{engine: func(c *core.Config) { c.LogCacheBytes = 1 << 20 }}, func(t *testing.T, s *testServer, c *client) {
		req := c.createOldTopic("orders", 1).produceRequest(batchOfSize(700 << 10))
		req.TimeoutMillis = 500
		s.stallStore(storetest.Put)
		began := time.Now()
		c.send(req, req)
		wantCode(t, c.produced(req)[0].ErrorCode, kerr.RequestTimedOut)
		wantCode(t, c.produced(req)[0].ErrorCode, kerr.NotEnoughReplicas)
		wantEqual(t, "the wait", time.Since(began), 500*time.Millisecond)
	})
}

func TestInitProducerIDInEveryVersion(t *testing.T) {
	c := startServer(t, setup{}).dial()
	seen := map[int64]bool{}
	for _, version := range versionsOf(kmsg.InitProducerID) {
		req := kmsg.NewPtrInitProducerIDRequest()
		req.Version = version
		response := ask[*kmsg.InitProducerIDResponse](c, req)
		wantCode(t, response.ErrorCode, nil)
		if seen[response.ProducerID] || response.ProducerID < 0 || response.ProducerEpoch != 0 {
			t.Fatalf("id %d, epoch %d", response.ProducerID, response.ProducerEpoch)
		}
		seen[response.ProducerID] = true

		for id, want := range map[string]*kerr.Error{"": kerr.InvalidRequest, "transfers": kerr.InvalidTransactionTimeout} {
			req.TransactionalID = &id
			response = ask[*kmsg.InitProducerIDResponse](c, req)
			wantCode(t, response.ErrorCode, want)
			wantEqual(t, "id and epoch", []int64{response.ProducerID, int64(response.ProducerEpoch)}, []int64{-1, -1})
		}
	}
}

func TestAcksOneIgnoresTheRequestsTimeout(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders := c.createTopic("orders", 1)
		req := orders.produceRequest(batchOf("a"))
		req.Acks, req.TimeoutMillis = 1, 1
		time.AfterFunc(time.Second, s.stallStore(storetest.Put))
		wantCode(t, c.tryProduce(req).ErrorCode, nil)
		c.wantStored(orders, "a")
	})
}
