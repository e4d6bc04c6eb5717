package compat

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// A crowd is clients that behave badly, on a node of the test's own.
type crowd struct {
	t       *testing.T
	ctx     context.Context
	node    *harness.Node
	running sync.WaitGroup
	bombs   atomic.Int64 // that have been refused
}

// It keeps both cores busy, and so runs alone.
func TestAnOrdinaryClientWorksInACrowd(t *testing.T) {
	const capBytes, idlers, each = 1 << 30, 10_000, 100
	ctx, disperse := context.WithCancel(t.Context())
	c := &crowd{t: t, ctx: ctx, node: harness.StartNode(t, harness.Directory(t.TempDir()))}
	defer c.running.Wait()
	defer disperse()
	ordinary := newFranz(t, c.node, kgo.AllowAutoTopicCreation(), kgo.ConsumeTopics("ordinary"), kgo.ProducerBatchCompression(kgo.NoCompression()))
	for range 64 {
		checktest.NoError(t, ordinary.ProduceSync(ctx, &kgo.Record{Topic: "large", Value: make([]byte, 900<<10)}).FirstErr())
	}

	for i := range idlers {
		c.dial([]string{c.node.Kafka, c.node.HTTP}[i%2])
	}
	fetch := kmsg.NewPtrFetchRequest()
	fetch.Topics = []kmsg.FetchRequestTopic{{Topic: "large", Partitions: []kmsg.FetchRequestTopicPartition{{CurrentLeaderEpoch: -1, PartitionMaxBytes: 50 << 20}}}}
	for range each {
		c.neverRead(c.node.Kafka, frameOf(fetch, 11))
		c.neverRead(c.node.HTTP, []byte("GET /large?bytes=16777216 HTTP/1.1\r\nHost: localhost\r\n\r\n"))
		c.trickle(c.node.Kafka, append(binary.BigEndian.AppendUint32(nil, 90<<20), frameOf(kmsg.NewPtrProduceRequest(), 7)[4:]...))
		c.trickle(c.node.HTTP, []byte("POST /large HTTP/1.1\r\nHost: localhost\r\nContent-Length: 30000000\r\n\r\n"))
	}
	bomb := bombOf(t)
	for range 8 {
		c.bombard(bomb)
	}

	// It lasts until the node has had to drop the first of the slow.
	for began, round := time.Now(), 0; round < 20 || time.Since(began) < 15*time.Second || c.bombs.Load() < 20; round++ {
		value, ctx := fmt.Sprint(round), harness.Context(t)
		checktest.NoError(t, ordinary.ProduceSync(ctx, &kgo.Record{Topic: "ordinary", Value: []byte(value)}).FirstErr())
		fetches := ordinary.PollFetches(ctx)
		checktest.NoError(t, fetches.Err())
		checktest.Equal(t, "the record over Kafka", string(fetches.Records()[0].Value), value)
		checktest.Equal(t, "the record over HTTP", harness.Run(t, harness.Pico(t, "--endpoint", c.node.HTTP, "read", "ordinary", "--raw", "--from", value)), value)
	}
	peak := c.node.Usage().PeakResidentBytes
	if t.Logf("the node's peak was %d MiB", peak>>20); peak > capBytes {
		t.Errorf("that is over 1 GiB")
	}
}

func frameOf(request kmsg.Request, version int16) []byte {
	request.SetVersion(version)
	return new(kmsg.RequestFormatter).AppendRequest(nil, request, 1)
}

// dial returns a connection that is closed when the crowd disperses, or nil once it has.
func (c *crowd) dial(address string) net.Conn {
	conn, err := new(net.Dialer).DialContext(c.ctx, "tcp", address)
	if err != nil {
		if c.ctx.Err() == nil {
			c.t.Error(err)
		}
		return nil
	}
	context.AfterFunc(c.ctx, func() { conn.Close() })
	return conn
}

// repeat sends a first message, and then another at a pace. Whenever it is cut off it starts again.
func (c *crowd) repeat(address string, first, next []byte, pace time.Duration) {
	c.running.Go(func() {
		for conn := c.dial(address); conn != nil; conn = c.dial(address) {
			for _, err := conn.Write(first); err == nil; _, err = conn.Write(next) {
				time.Sleep(pace)
			}
			conn.Close()
		}
	})
}

func (c *crowd) neverRead(address string, request []byte) {
	c.repeat(address, bytes.Repeat(request, 10), request, time.Second)
}

func (c *crowd) trickle(address string, beginning []byte) {
	c.repeat(address, beginning, []byte{0}, 100*time.Millisecond)
}

// bombOf is a batch of under 1 MiB that holds 512.
func bombOf(t *testing.T) []byte {
	var packed bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&packed, 2)
	_, err := packer.Write(make([]byte, 512<<20))
	checktest.NoError(t, errors.Join(err, packer.Close()))
	return batchAround(1, packed.Bytes())
}

func (c *crowd) bombard(bomb []byte) {
	connection := rawConnection(c.t, c.node)
	c.running.Go(func() {
		for c.ctx.Err() == nil {
			request := &kmsg.ProduceRequest{Acks: -1, Topics: []kmsg.ProduceRequestTopic{{Topic: "large", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: bomb}}}}}
			switch response, err := request.RequestWith(c.ctx, connection); {
			case err != nil:
			case response.Topics[0].Partitions[0].ErrorCode == kerr.MessageTooLarge.Code:
				c.bombs.Add(1)
			default:
				c.t.Errorf("a bomb got %+v", response.Topics[0].Partitions[0])
				return
			}
		}
	})
}
