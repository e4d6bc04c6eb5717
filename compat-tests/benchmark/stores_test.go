//go:build linux

package benchmark

import (
	"bytes"
	"errors"
	"io"
	"strconv"
	"testing"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
)

func (c *comparison) minio(b *testing.B) {
	records := scaled(2 * gibibyte)
	c.interleave(b, []side{pico, bare}, func(t turn) {
		server := harness.StartMinIO(t.B)
		store := server.CreateBucket("pico")
		if t.side == bare {
			t.bareMinIO(server, records)
			return
		}
		on := picoTarget(t.B, store, server.Data, 12)
		var written tally
		t.report(minioProduce, rate(records, func() { written = on.produce(noise(), records) }))
		on.chill()
		t.report(minioCold, rate(records, func() { on.readBack(written) }))
	})
}

// bareMinIO moves eight objects at a time, with a checksum and no signature of
// the body, as Pico does.
func (t turn) bareMinIO(server *harness.MinIO, records int) {
	const width = 8
	bucket, data := new("pico"), noise().bytes[:pieceBytes]
	unsigned := s3.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)
	t.report(minioProduce, pieceRate(t.B, records, width, func(piece int) error {
		_, err := server.Client.PutObject(t.Context(), &s3.PutObjectInput{
			Bucket: bucket, Key: new(strconv.Itoa(piece)), Body: bytes.NewReader(data), ChecksumAlgorithm: "CRC32C",
		}, unsigned)
		return err
	}))
	evictFiles(t.B, server.Data)
	t.report(minioCold, pieceRate(t.B, records, width, func(piece int) error {
		output, err := server.Client.GetObject(t.Context(), &s3.GetObjectInput{Bucket: bucket, Key: new(strconv.Itoa(piece))})
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, output.Body)
		return errors.Join(err, output.Body.Close())
	}))
}

func (t turn) modelledTarget(partitions int) (target, *modelledS3) {
	model := startModelledS3(t.B)
	return picoTarget(t.B, model.Store, t.TempDir(), partitions), model
}

// s3Quiet compares appends, each to a node that has been quiet, with the very PUTs that carried them.
func (c *comparison) s3Quiet(b *testing.B) {
	c.interleave(b, []side{pico}, func(t turn) {
		on, model := t.modelledTarget(1)
		began := time.Now()
		latencies := on.pace(scaled(100*recordBytes), 150*time.Millisecond, kgo.ProducerLinger(0))
		t.report(quietMedian, percentile(latencies, 0.5))
		c.results.add(quietMedian, bare, percentile(model.putDelays(began, time.Now()), 0.5))
	})
}

func (c *comparison) s3Paced(b *testing.B) {
	const perSecond = 20 * mebibyte / recordBytes
	records := scaled(40 * perSecond * recordBytes)
	c.interleave(b, []side{pico}, func(t turn) {
		on, model := t.modelledTarget(100)
		began, step := time.Now(), time.Second/perSecond
		t.report(pacedTail, percentile(on.pace(records, step), 0.99))
		length := time.Duration(records) * step
		t.report(pacedPuts, float64(len(model.putDelays(began, began.Add(length))))/length.Seconds())
	})
}

func (c *comparison) s3Cold(b *testing.B) {
	records := scaled(gibibyte)
	c.interleave(b, []side{pico}, func(t turn) {
		on, _ := t.modelledTarget(1)
		written := on.produce(noise(), records, kgo.ProducerBatchMaxBytes(1_000_000))
		on.chill()
		t.report(s3ColdRate, rate(records, func() { on.readBack(written) }))
	})
}
