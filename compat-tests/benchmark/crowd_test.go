//go:build linux

package benchmark

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// The defaults of Java's producer.
const (
	javaBatchRecords = 15 // as many as fit in 16 KiB
	javaInFlight     = 5
	javaLinger       = 5 * time.Millisecond
	javaTimeoutMs    = 30_000
)

const (
	// burstRecords is how many records a producer is given at a time. It is about half a batch, so a batch leaves
	// after the linger while the node keeps up, and fills when the node does not.
	burstRecords   = 8
	produceVersion = 12 // the last that names a topic
)

// A crowd is producers that send as Java's does with its defaults, each on one connection and to one partition
// of a single node. Hundreds of real clients would leave the node no CPU. Unlike Java's, they retry nothing.
type crowd struct {
	acknowledged atomic.Int64 // records

	on       target
	members  []*crowdMember
	work     *errgroup.Group
	failed   context.Context
	stopping atomic.Bool
}

type crowdMember struct {
	crowd     *crowd
	conn      net.Conn
	id        int64
	partition int32
	began     time.Time
	period    time.Duration // between bursts
	slots     chan struct{} // has an element for each request in flight
	inFlight  chan sentBatch

	sent      int       // records
	latencies []float64 // of each batch's oldest record
}

type sentBatch struct {
	sequence, records int
}

// startCrowd connects the producers, and spreads their bursts evenly over time.
func (on target) startCrowd(producers, bytesPerSecond int) *crowd {
	client := on.client()
	defer client.Close()
	c := &crowd{on: on}
	period := time.Duration(producers*burstRecords*recordBytes) * time.Second / time.Duration(bytesPerSecond)
	for i := range producers {
		granted, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(on.Context(), client)
		checktest.NoError(on, err)
		checktest.NoError(on, kerr.ErrorForCode(granted.ErrorCode))
		c.members = append(c.members, &crowdMember{
			crowd: c, conn: dial(on, on.address).Conn, id: granted.ProducerID, partition: int32(i % on.partitions), period: period,
			slots: make(chan struct{}, javaInFlight), inFlight: make(chan sentBatch, javaInFlight),
		})
	}
	c.work, c.failed = errgroup.WithContext(on.Context())
	began := time.Now()
	for i, m := range c.members {
		m.began = began.Add(period * time.Duration(i) / time.Duration(producers))
		c.work.Go(m.send)
		c.work.Go(m.receive)
	}
	return c
}

// failure is the first error that a producer has met so far.
func (c *crowd) failure() error { return context.Cause(c.failed) }

// stop drops the records that have not been sent, and waits for the others. The latencies count from when records were due.
func (c *crowd) stop() (written tally, latencies []float64) {
	c.stopping.Store(true)
	checktest.NoError(c.on, c.work.Wait())
	for _, m := range c.members {
		written.add(noise().tally(m.sent))
		latencies = append(latencies, m.latencies...)
	}
	return written, latencies
}

func (m *crowdMember) due(record int) time.Time {
	return m.began.Add(time.Duration(record/burstRecords) * m.period)
}

func (m *crowdMember) send() error {
	defer close(m.inFlight)
	request := &kmsg.ProduceRequest{Version: produceVersion, Acks: -1, TimeoutMillis: javaTimeoutMs, Topics: []kmsg.ProduceRequestTopic{
		{Topic: m.crowd.on.topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: m.partition}}},
	}}
	partition, formatter := &request.Topics[0].Partitions[0], kmsg.NewRequestFormatter(kmsg.FormatterClientID("crowd"))
	var values [][]byte
	var frame []byte
	for {
		lingered, full := m.due(m.sent).Add(javaLinger), m.due(m.sent+javaBatchRecords-1)
		time.Sleep(min(time.Until(lingered), time.Until(full)))
		select {
		case m.slots <- struct{}{}:
		case <-m.crowd.failed.Done():
			return nil
		}
		if m.crowd.stopping.Load() {
			return nil
		}
		values = values[:0]
		for now := time.Now(); len(values) < javaBatchRecords && !m.due(m.sent+len(values)).After(now); {
			values = append(values, noise().value(m.sent+len(values)))
		}
		partition.Records = appendBatch(partition.Records[:0], m.id, m.sent, values...)
		frame = formatter.AppendRequest(frame[:0], request, int32(m.sent))
		m.inFlight <- sentBatch{m.sent, len(values)}
		m.sent += len(values)
		if _, err := m.conn.Write(frame); err != nil {
			return err
		}
	}
}

func (m *crowdMember) receive() error {
	in := bufio.NewReader(m.conn)
	for batch := range m.inFlight {
		err := errors.Join(m.conn.SetDeadline(time.Now().Add(harness.Timeout)), readAcknowledgement(in, int32(batch.sequence)))
		if err != nil {
			return fmt.Errorf("producer %d, sequence %d: %w", m.id, batch.sequence, err)
		}
		m.latencies = append(m.latencies, milliseconds(time.Since(m.due(batch.sequence))))
		m.crowd.acknowledged.Add(int64(batch.records))
		<-m.slots
	}
	return nil
}

func readAcknowledgement(in io.Reader, correlation int32) error {
	var header [9]byte // the size, the correlation id, and no tags
	if _, err := io.ReadFull(in, header[:]); err != nil {
		return err
	}
	if int32(binary.BigEndian.Uint32(header[4:])) != correlation {
		return errors.New("the response is to another request")
	}
	body := make([]byte, int(binary.BigEndian.Uint32(header[:]))-len(header[4:]))
	if _, err := io.ReadFull(in, body); err != nil {
		return err
	}
	response := kmsg.ProduceResponse{Version: produceVersion}
	if err := response.ReadFrom(body); err != nil {
		return err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return errors.New("the response is not for one partition")
	}
	return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
}
