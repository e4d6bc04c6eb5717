//go:build linux

package benchmark

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const fetchVersion = 12 // the last that names a topic

// A replayer is a Kafka connection that sends encoded requests, and looks only at the error codes and the batch
// headers of the responses. A real client would take most of the cores, and so hide the broker.
type replayer struct {
	net.Conn
	in          *bufio.Reader
	frame, body []byte
}

func (on target) replayer() *replayer {
	conn := dial(on, on.address).Conn
	if on.encrypted {
		conn = tls.Client(conn, &tls.Config{InsecureSkipVerify: true}) //nolint:gosec // the benchmark has started this server
	}
	checktest.NoError(on, conn.SetDeadline(time.Now().Add(5*harness.Timeout)))
	return &replayer{Conn: conn, in: bufio.NewReader(conn)}
}

// eachReplayer connects that many replayers, and returns a function that runs them all at once and adds up their work.
func (on target) eachReplayer(count int, run func(number int, r *replayer) (work int, _ error)) func() int {
	replayers := make([]*replayer, count)
	for i := range replayers {
		replayers[i] = on.replayer()
		checktest.NoError(on, replayers[i].call(&kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{}}, &kmsg.MetadataResponse{Version: 12}))
	}
	return func() int {
		return inParallel(on, count, func(number int) (int, error) { return run(number, replayers[number]) })
	}
}

func inParallel(on target, count int, run func(number int) (work int, _ error)) (total int) {
	var all errgroup.Group
	works := make([]int, count)
	for i := range count {
		all.Go(func() (err error) {
			works[i], err = run(i)
			return err
		})
	}
	checktest.NoError(on, all.Wait())
	for _, work := range works {
		total += work
	}
	return total
}

var replayFormatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("replay"))

func encode(request kmsg.Request) []byte { return replayFormatter.AppendRequest(nil, request, 0) }

func (r *replayer) send(request kmsg.Request) error {
	r.frame = replayFormatter.AppendRequest(r.frame[:0], request, 0)
	_, err := r.Write(r.frame)
	return err
}

// receive returns a response of a flexible version, without its header. The next call overwrites it.
func (r *replayer) receive() ([]byte, error) {
	const headerBytes = 5 // the correlation id, and no tags
	var size [4]byte
	if _, err := io.ReadFull(r.in, size[:]); err != nil {
		return nil, err
	}
	length := int(binary.BigEndian.Uint32(size[:]))
	r.body = slices.Grow(r.body[:0], length)[:length]
	_, err := io.ReadFull(r.in, r.body)
	return r.body[headerBytes:], err
}

func (r *replayer) receiveInto(response kmsg.Response) error {
	body, err := r.receive()
	if err != nil {
		return err
	}
	return response.ReadFrom(body)
}

func (r *replayer) call(request kmsg.Request, response kmsg.Response) error {
	if err := r.send(request); err != nil {
		return err
	}
	return r.receiveInto(response)
}

// repeat sends a frame while more says so, with up to window in flight, and returns how many were answered.
func (r *replayer) repeat(frame []byte, window int, more func(sent int) bool, check func(body []byte) error) (answered int, _ error) {
	for sent := 0; ; answered++ {
		for ; sent-answered < window && more(sent); sent++ {
			if _, err := r.Write(frame); err != nil {
				return answered, err
			}
		}
		if answered == sent {
			return answered, nil
		}
		body, err := r.receive()
		if err == nil {
			err = check(body)
		}
		if err != nil {
			return answered, err
		}
	}
}

func times(count int) func(int) bool { return func(sent int) bool { return sent < count } }

// lasting returns a condition that holds for that long after it is first asked.
func lasting(length time.Duration) func(int) bool {
	var end time.Time
	return func(int) bool {
		if end.IsZero() {
			end = time.Now().Add(scaledTime(length))
			return true
		}
		return time.Now().Before(end)
	}
}

// produceRequest has the same batch for each of the partitions.
func (on target) produceRequest(batch []byte, partitions ...int32) *kmsg.ProduceRequest {
	topic := kmsg.ProduceRequestTopic{Topic: on.topic}
	for _, partition := range partitions {
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: partition, Records: batch})
	}
	return &kmsg.ProduceRequest{Version: produceVersion, Acks: -1, TimeoutMillis: javaTimeoutMs, Topics: []kmsg.ProduceRequestTopic{topic}}
}

// plainBatch has no producer id, so it can be sent again and again.
func plainBatch(values *pool, records int) []byte {
	all := make([][]byte, records)
	for i := range all {
		all[i] = values.value(i)
	}
	return appendBatch(nil, -1, -1, all...)
}

func checkProduced(body []byte) error {
	response := kmsg.ProduceResponse{Version: produceVersion}
	err := response.ReadFrom(body)
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			err = errors.Join(err, kerr.ErrorForCode(partition.ErrorCode))
		}
	}
	return err
}

func (on target) allPartitions() (all []int32) {
	for partition := range int32(on.partitions) {
		all = append(all, partition)
	}
	return all
}

// fill writes that many records in batches of batchRecords, and returns how many each partition then has.
func (on target) fill(values *pool, records, batchRecords int) (each int) {
	const requestRecords = 1000
	batch, rounds := plainBatch(values, batchRecords), max(records/batchRecords/on.partitions, 1)
	var frames []byte
	var requests int
	for partitions := range slices.Chunk(on.allPartitions(), max(requestRecords/batchRecords, 1)) {
		frames, requests = append(frames, encode(on.produceRequest(batch, partitions...))...), requests+1
	}
	r := on.replayer()
	defer r.Close()
	_, err := r.repeat(frames, 4, times(rounds), func(body []byte) error {
		err := checkProduced(body)
		for i := 1; i < requests && err == nil; i++ {
			if body, err = r.receive(); err == nil {
				err = checkProduced(body)
			}
		}
		return err
	})
	checktest.NoError(on, err)
	return rounds * batchRecords
}

// fetchRequest has Java's default limits.
func (on target) fetchRequest(partitions ...int32) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MinBytes, request.MaxWaitMillis, request.MaxBytes = fetchVersion, 1, 500, 50*mebibyte
	request.Topics = []kmsg.FetchRequestTopic{{Topic: on.topic}}
	for _, index := range partitions {
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.Partition, partition.PartitionMaxBytes = index, mebibyte
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, partition)
	}
	return request
}

// fetch moves each partition of the request past the whole batches that have come, and returns their size.
func (r *replayer) fetch(request *kmsg.FetchRequest) (bytes int, _ error) {
	response := kmsg.FetchResponse{Version: fetchVersion}
	if err := errors.Join(r.call(request, &response), kerr.ErrorForCode(response.ErrorCode)); err != nil || len(response.Topics) == 0 {
		return 0, err
	}
	asked := request.Topics[0].Partitions
	for i, got := range response.Topics[0].Partitions {
		if got.Partition != asked[i].Partition {
			i = slices.IndexFunc(asked, func(p kmsg.FetchRequestTopicPartition) bool { return p.Partition == got.Partition })
		}
		whole, err := skipBatches(got.RecordBatches, &asked[i].FetchOffset)
		if err := errors.Join(err, kerr.ErrorForCode(got.ErrorCode)); err != nil {
			return 0, fmt.Errorf("partition %d: %w", got.Partition, err)
		}
		bytes += whole
	}
	return bytes, nil
}

// skipBatches checks that the batches go on from an offset. It leaves out a last batch that is cut short, as Kafka's may be.
func skipBatches(batches []byte, offset *int64) (bytes int, _ error) {
	const lengthAt, lengthEnd, lastDeltaAt, headerBytes = 8, 12, 23, 61
	for rest := batches; len(rest) >= headerBytes; rest = batches[bytes:] {
		size := lengthEnd + int(binary.BigEndian.Uint32(rest[lengthAt:]))
		if size > len(rest) {
			break
		}
		first := int64(binary.BigEndian.Uint64(rest))
		next := first + int64(binary.BigEndian.Uint32(rest[lastDeltaAt:])) + 1
		if first > *offset || next <= *offset {
			return 0, fmt.Errorf("offsets %d to %d came in place of %d", first, next-1, *offset)
		}
		*offset, bytes = next, bytes+size
	}
	return bytes, nil
}

// drain fetches until each partition of the request is at its end. As clients do, it moves the partitions that were
// served to the back.
func (r *replayer) drain(request *kmsg.FetchRequest, end func(partition int32) int64) (total int, _ error) {
	for asked := &request.Topics[0].Partitions; len(*asked) > 0; {
		before := slices.Clone(*asked)
		bytes, err := r.fetch(request)
		if err != nil {
			return total, err
		}
		var waiting, served []kmsg.FetchRequestTopicPartition
		for i, p := range *asked {
			switch {
			case p.FetchOffset >= end(p.Partition):
			case p.FetchOffset == before[i].FetchOffset:
				waiting = append(waiting, p)
			default:
				served = append(served, p)
			}
		}
		*asked, total = slices.Concat(waiting, served), total+bytes
	}
	return total, nil
}
