package kafka

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/budget"
	"github.com/pico/pico/internal/logtest"
	"github.com/pico/pico/kafka/internal/wire"
)

func frameOf(req kmsg.Request) []byte { return new(client).encode(req) }

func appendInt16(dst []byte, v int16) []byte { return binary.BigEndian.AppendUint16(dst, uint16(v)) }
func appendInt32(dst []byte, v int32) []byte { return binary.BigEndian.AppendUint32(dst, uint32(v)) }

// claim is the start of a frame, and nothing more.
func claim(size int32, key kmsg.Key, version int16) []byte {
	return appendInt16(appendInt16(appendInt32(nil, size), key.Int16()), version)
}

func badFrames() map[string][]byte {
	orders := testTopic{name: "orders"}
	short := frameOf(orders.produceRequest(batchOf("a")))
	short = short[:len(short)-10]
	binary.BigEndian.PutUint32(short, uint32(len(short)-sizeBytes))
	crowded := orders.produceRequest(make([][]byte, maxElements)...)
	tagged := orders.fetchRequest(0)
	for tag := range uint32(maxElements) {
		tagged.UnknownTags.Set(tag+10, nil)
	}
	return map[string][]byte{
		"a negative size":      appendInt32(nil, -1),
		"a size of zero":       appendInt32(nil, 0),
		"an oversized Produce": claim(wire.MaxFrameBytes+1, kmsg.Produce, 12),
		"an oversized other":   claim(wire.MaxCountedBytes+1, kmsg.Metadata, 12),
		"an unknown API":       claim(100, 999, 0),
		"a negative API":       claim(100, -1, 0),
		"an API not served":    claim(100, kmsg.Vote, 0),
		"a version too new":    claim(100, kmsg.Fetch, 19),
		"Produce v2":           claim(100, kmsg.Produce, 2),
		"a cut header":         append(claim(10, kmsg.Metadata, 12), 0, 0, 0, 1, 0, 9),
		"a cut body":           short,
		"a false count":        append(claim(14, kmsg.Metadata, 1), 0, 0, 0, 1, 0, 0, 0x7f, 0xff, 0xff, 0xff),
		"too many partitions":  frameOf(crowded),
		"too many tags":        frameOf(tagged),
		"HTTP":                 []byte("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"),
		"a TLS hello":          {0x16, 0x03, 0x01, 0x02, 0x00, 0x01, 0x00, 0x01, 0xfc, 0x03, 0x03},
	}
}

func TestABadFrameClosesItsConnectionAndIsLoggedOnce(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, bystander *client) {
		orders := bystander.createTopic("orders", 1)
		for name, frame := range badFrames() {
			t.Log(name)
			time.Sleep(time.Second) // for the log's limit
			c, before, began := s.dial(), strings.Count(s.log.String(), "\n"), time.Now()
			earlier := metadataRequest(12)
			c.write(append(c.encode(earlier), frame...))
			receive[*kmsg.MetadataResponse](c, earlier)
			c.wantClosed()
			wantEqual(t, "the wait", time.Since(began), 0)
			wantEqual(t, "lines logged", strings.Count(s.log.String(), "\n")-before, 1)
			bystander.wantStored(orders)
		}
	})
}

func TestAFrameThatIsCutOrStallsStoresNothing(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, stalled *client) {
		orders := stalled.createTopic("orders", 1)
		frame := frameOf(orders.produceRequest(batchOfSize(100_000)))
		cut, idle, began := s.dial(), s.dial(), time.Now()
		idle.produce(idle.createTopic("other", 1), batchOfSize(100_000))
		cut.write(frame[:len(frame)-1])
		_ = cut.socket.Close()
		stalled.write(frame[:len(frame)-1])
		stalled.wantClosed()
		wantEqual(t, "dropped after", time.Since(began), transferTime(len(frame)))
		time.Sleep(wire.IdleTime / 2)
		idle.wantStored(orders)
		wantEqual(t, "free frame memory", s.Memory.OverlappingFrames.Free(), wire.OverlappingFrameBytes)
	})
}

func TestFramesAreReadHoweverTheyAreSplit(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, _ *testServer, c *client) {
		orders := c.createTopic("orders", 1)
		var requests []kmsg.Request
		var want []string
		for size := 3950; size < 4050; size += 3 { // frames on both sides of a buffer's size
			want = append(want, strings.Repeat("x", size), "a")
			requests = append(requests, orders.produceRequest(batchOfSize(size)), orders.produceRequest(batchOf("a")))
		}
		splits := []int{3, 1000, 4097, 1 << 20}
		for _, split := range splits {
			for piece := range slices.Chunk(c.encode(requests...), split) {
				c.write(piece)
			}
			for _, req := range requests {
				wantCode(t, c.produced(req.(*kmsg.ProduceRequest))[0].ErrorCode, nil)
			}
		}
		c.wantStored(orders, slices.Repeat(want, len(splits))...)
	})
}

func withProduceFrames(bytes int) setup {
	return setup{server: func(s *server) { s.Memory.OverlappingFrames = budget.New(bytes) }}
}

func TestHalfReadFramesDoNotDeadlock(t *testing.T) {
	inBubble(t, withProduceFrames(256<<10), func(t *testing.T, s *testServer, c *client) {
		req := c.createTopic("orders", 1).produceRequest(batchOfSize(900 << 10))
		began := time.Now()
		var senders sync.WaitGroup
		for range 20 {
			sender := s.dial()
			frame := sender.encode(req)
			senders.Go(func() {
				for piece := range slices.Chunk(frame, 100<<10) {
					sender.write(piece)
					time.Sleep(time.Millisecond)
				}
				wantCode(t, sender.produced(req)[0].ErrorCode, nil)
			})
		}
		senders.Wait()
		wantEqual(t, "nobody waited for a stall", time.Since(began) < stallTime, true)
		wantEqual(t, "free frame memory", s.Memory.OverlappingFrames.Free(), 256<<10)
	})
}

func TestStalledSendersCannotStarveTheOthersEvenWithNoSpool(t *testing.T) {
	inBubble(t, withSpools(withProduceFrames(1<<20), 0, 0), func(t *testing.T, s *testServer, c *client) {
		orders := c.createTopic("orders", 1)
		b := batchOfSize(900 << 10)
		for range 2 { // one takes the budget, and one overdraws it
			s.dial().write(frameOf(orders.produceRequest(b))[:800<<10])
		}
		began := time.Now()
		c.produce(orders, batchOf("small"))
		wantEqual(t, "the wait of a small request", time.Since(began), 0)
		c.produce(orders, b)
		wantEqual(t, "the wait of a large one", time.Since(began), slowTime+stallTime)
	})
}

func TestConsumersGoOnWhileProducersHoldAllFrameMemory(t *testing.T) {
	o := withProduceFrames(0)
	o.engine = func(c *core.Config) { c.LogCacheBytes = 1 << 20 }
	inBubble(t, o, func(t *testing.T, s *testServer, c *client) {
		orders := c.createTopic("orders", 1)
		c.produce(orders, batchOf("a"))
		s.stallStore(storetest.Put)
		produce := orders.produceRequest(batchOfSize(700 << 10))
		s.dial().send(produce, produce)
		began := time.Now()
		results := c.fetch(orders.fetchRequest(make([]int64, 1000)...))
		wantEqual(t, "values", valuesOf(t, results[0]), []string{"a"})
		wantCode(t, results[999].ErrorCode, kerr.UnknownTopicOrPartition)
		wantEqual(t, "the wait", time.Since(began), 0)
	})
}

// scriptedSocket delivers some bytes and then its end, and keeps what it is sent.
type scriptedSocket struct {
	net.Conn
	input  io.Reader
	output bytes.Buffer
}

func (s *scriptedSocket) Read(p []byte) (int, error)  { return s.input.Read(p) }
func (s *scriptedSocket) Write(p []byte) (int, error) { return s.output.Write(p) }

// sibling makes another server on the same broker, with budgets of its own. It logs only errors.
func (s *testServer) sibling(log io.Writer) *server {
	config := s.config
	config.Metrics = nil
	config.Logger = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelError}))
	return newServer(config)
}

// serveBytes serves one connection that sends input, and returns what the connection is sent.
func (s *server) serveBytes(input []byte) []byte {
	pipe, _ := net.Pipe()
	socket := &scriptedSocket{Conn: pipe, input: bytes.NewReader(input)}
	s.ServeConn(context.Background(), context.Background(), socket, &wire.Listener{})
	return socket.output.Bytes()
}

// FuzzFrames gives one connection any bytes. It must end, without a panic, having
// written only whole frames and given its memory back.
func FuzzFrames(f *testing.F) {
	s := startServer(f, setup{})
	orders := s.dial().createTopic("orders", 2)
	for _, frame := range badFrames() {
		f.Add(frame[:min(len(frame), 1000)])
	}
	for _, r := range routes() {
		for _, req := range []kmsg.Request{
			r.Key.Request(), orders.produceRequest(sequenced(0, 0, "a"), batchOfSize(5000)), orders.fetchRequest(0, 0),
			orders.listRequest(0, 5), metadataRequest(0, "orders"), createRequest(newTopic("new", 1, "retention.ms", "1")),
		} {
			for _, version := range []int16{r.MinVersion, r.MaxVersion} {
				if req.SetVersion(version); req.Key() == r.Key.Int16() {
					f.Add(slices.Repeat(frameOf(req), 2))
				}
			}
		}
	}

	f.Fuzz(func(t *testing.T, input []byte) {
		var log logtest.Buffer
		own := s.sibling(&log)
		output := own.serveBytes(input)

		wantEqual(t, "errors logged", log.String(), "")
		wantEqual(t, "free frame memory", own.Memory.OverlappingFrames.Free()+own.Memory.OtherFrames.Free(), wire.OverlappingFrameBytes+wire.OtherFrameBytes)
		wantEqual(t, "free call memory", own.Memory.OverlappingCalls.Free()+own.Memory.OtherCalls.Free()+own.Memory.Responses.Free(), wire.OverlappingCallBytes+wire.OtherCallBytes+wire.ResponseBytes)
		for len(output) > 0 {
			if len(output) < sizeBytes || int(binary.BigEndian.Uint32(output)) > len(output)-sizeBytes {
				t.Fatal("a response is cut")
			}
			output = output[sizeBytes+binary.BigEndian.Uint32(output):]
		}
	})
}
