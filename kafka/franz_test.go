package kafka

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/batch"
)

func withHangTimeout(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), hangTime)
	t.Cleanup(cancel)
	return ctx
}

func pollRecords(t testing.TB, consumer *kgo.Client, count int) (records []*kgo.Record) {
	t.Helper()
	for ctx := withHangTimeout(t); len(records) < count; {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("after %d records: %v", len(records), err)
		}
		records = append(records, fetches.Records()...)
	}
	return records
}

func TestFranzGoReadsBackWhatItWroteInEveryCodec(t *testing.T) {
	s := startServer(t, setup{})
	for codec, option := range map[batch.Codec]kgo.CompressionCodec{
		batch.None: kgo.NoCompression(), batch.Gzip: kgo.GzipCompression(), batch.Snappy: kgo.SnappyCompression(),
		batch.LZ4: kgo.Lz4Compression(), batch.Zstd: kgo.ZstdCompression(),
	} {
		name, long := codec.String(), []byte(strings.Repeat("compressible ", 1000))
		client := s.franz(kgo.AllowAutoTopicCreation(), kgo.DefaultProduceTopic(name), kgo.ProducerBatchCompression(option))
		sent := []*kgo.Record{
			{Key: []byte("key"), Value: long, Timestamp: time.UnixMilli(5), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte{0xff}}, {Key: "h"}}},
			{Key: []byte{}, Value: nil, Timestamp: time.UnixMilli(3)},
			{Key: nil, Value: []byte{}, Timestamp: time.UnixMilli(4)},
		}
		if err := client.ProduceSync(withHangTimeout(t), sent...).FirstErr(); err != nil {
			t.Fatal(err)
		}
		client.AddConsumeTopics(name)
		got := pollRecords(t, client, len(sent))
		wantEqual(t, "the stored codec", batch.Codec(got[0].Attrs.CompressionType()), codec)
		for i, want := range sent {
			wantEqual(t, "key and value", [][]byte{got[i].Key, got[i].Value}, [][]byte{want.Key, want.Value})
			wantEqual(t, "offset and time", []int64{got[i].Offset, got[i].Timestamp.UnixMilli()}, []int64{int64(i), want.Timestamp.UnixMilli()})
		}
		wantEqual(t, "headers", got[0].Headers, sent[0].Headers)
	}
}

func TestFranzGoAdministersTopics(t *testing.T) {
	s := startServer(t, setup{})
	admin, ctx := kadm.NewClient(s.franz()), withHangTimeout(t)
	if _, err := admin.CreateTopic(ctx, 3, 3, map[string]*string{"cleanup.policy": new("delete")}, "orders"); err != nil {
		t.Fatal(err)
	}
	s.dial().produce(testTopic{name: "orders"}, batchOf("a", "b"))
	ends, err := admin.ListEndOffsets(ctx, "orders")
	if err != nil {
		t.Fatal(err)
	}
	wantEqual(t, "partitions, and the first one's end", []int64{int64(len(ends["orders"])), ends["orders"][0].Offset}, []int64{3, 2})
	if _, err := admin.DeleteTopic(ctx, "orders"); err != nil {
		t.Fatal(err)
	}
	wantEqual(t, "partitions", s.dial().partitionsOf("orders"), 0)
}

func TestFranzGoLosesAndRepeatsNothingThroughAnOutageAndRestarts(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		c.createTopic("orders", 1)
		client := s.franz(kgo.DefaultProduceTopic("orders"), kgo.ConsumeTopics("orders"))
		var want, got []string
		for _, event := range []func(){
			func() { s.failStore(storetest.Put) }, func() { s.store.SetHook(nil) }, s.crash, s.restart, func() {},
		} {
			for range 20 {
				offset := int64(len(want))
				want = append(want, fmt.Sprint(offset))
				client.Produce(context.Background(), kgo.StringRecord(want[offset]), func(r *kgo.Record, err error) {
					if err != nil || r.Offset != offset {
						t.Errorf("record %d: offset %d, error %v", offset, r.Offset, err)
					}
				})
				time.Sleep(2 * time.Second)
			}
			event()
		}
		if err := client.Flush(withHangTimeout(t)); err != nil {
			t.Fatal(err)
		}
		for _, record := range pollRecords(t, client, len(want)) {
			got = append(got, string(record.Value))
		}
		wantEqual(t, "values", got, want)
	})
}
