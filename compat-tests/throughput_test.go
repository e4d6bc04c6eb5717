package compat

import (
	"errors"
	"flag"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/compat-tests/harness"
)

var (
	benchmarkMiB        = flag.Int("mib", 4096, "how much BenchmarkProduce writes; it needs up to four times that on disk")
	benchmarkPartitions = flag.Int("partitions", 8, "how many partitions BenchmarkProduce writes to")
)

const (
	mebibyte       = 1 << 20
	recordBytes    = 1 << 10
	syncedFileSize = 8 * mebibyte
)

// BenchmarkProduce writes incompressible records of 1 KiB through franz-go
// (idempotent, acks=all, no compression) into a node at its defaults on a
// directory. It counts only the values' bytes. Beside that it measures the
// disk's own synced write rate: the better of one writer and four.
//
// Both write under TMPDIR, which must be on the disk in question.
func BenchmarkProduce(b *testing.B) {
	const topic = "throughput"
	records := *benchmarkMiB * mebibyte / recordBytes
	diskRate := max(syncedWriteRate(b, 1), syncedWriteRate(b, 4))

	node := harness.StartNode(b, harness.Directory(b.TempDir()))
	createTopic(b, node, topic, int32(*benchmarkPartitions))
	client := newFranz(b, node, kgo.DefaultProduceTopic(topic),
		kgo.RequiredAcks(kgo.AllISRAcks()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	values := noise(64 * mebibyte)
	var failure atomic.Pointer[error]
	answered := func(_ *kgo.Record, err error) {
		if err != nil {
			kept := err // only this copy escapes to the heap
			failure.CompareAndSwap(nil, &kept)
		}
	}

	before := node.Usage()
	for b.Loop() {
		for i := range records {
			start := i * recordBytes % len(values)
			client.Produce(b.Context(), &kgo.Record{Value: values[start : start+recordBytes]}, answered)
		}
		check(b, client.Flush(b.Context()))
	}
	after := node.Usage()

	if err := failure.Load(); err != nil {
		b.Fatal(*err)
	}
	var stored int64
	for _, end := range endOffsets(b, node, topic) {
		stored += end
	}
	equal(b, "records stored", stored, int64(b.N*records))

	written := float64(b.N * *benchmarkMiB)
	rate := written / b.Elapsed().Seconds()
	b.ReportMetric(rate, "MiB/s")
	b.ReportMetric(diskRate, "disk-MiB/s")
	b.ReportMetric(rate/diskRate, "of-disk")
	b.ReportMetric(float64(after.PeakResidentBytes)/mebibyte, "peak-MiB")
	b.ReportMetric((after.CPU-before.CPU).Seconds()/(written/1024), "CPU-s/GiB")
}

// syncedWriteRate returns the MiB/s at which writers together write and sync new
// files, as much in all as the benchmark produces. The files stay until the
// benchmark ends, since deleting them would keep the disk busy meanwhile.
func syncedWriteRate(b *testing.B, writers int) float64 {
	folder, data := b.TempDir(), noise(syncedFileSize)
	files := max(1, *benchmarkMiB*mebibyte/syncedFileSize)
	var group errgroup.Group
	group.SetLimit(writers)
	began := time.Now()
	for range files {
		group.Go(func() error {
			file, err := os.CreateTemp(folder, "")
			if err != nil {
				return err
			}
			_, err = file.Write(data)
			return errors.Join(err, file.Sync(), file.Close())
		})
	}
	check(b, group.Wait())
	rate := float64(files*syncedFileSize/mebibyte) / time.Since(began).Seconds()
	b.Logf("the disk, %d at a time: %.0f MiB/s", writers, rate)
	return rate
}
