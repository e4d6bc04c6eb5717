//go:build linux

package benchmark

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/internal/checktest"
)

const poolRecords = 32 << 10

// A pool is values of recordBytes each, which a producer sends round and round.
type pool struct {
	bytes     []byte
	checksums []uint32
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func newPool(bytes []byte) *pool {
	p := &pool{bytes: bytes}
	for i := range poolRecords {
		p.checksums = append(p.checksums, crc32.Checksum(p.value(i), castagnoli))
	}
	return p
}

func (p *pool) value(i int) []byte { return p.bytes[i%poolRecords*recordBytes:][:recordBytes] }

// A tally stands for some values, in any order.
type tally struct {
	records int
	sum     uint64
}

func (p *pool) tally(records int) tally {
	t := tally{records: records}
	for i := range records {
		t.sum += uint64(p.checksums[i%poolRecords])
	}
	return t
}

func (t *tally) add(other tally) { t.records, t.sum = t.records+other.records, t.sum+other.sum }

func (t *tally) count(r *kgo.Record) { t.add(tally{1, uint64(crc32.Checksum(r.Value, castagnoli))}) }

// noise is values that do not compress.
var noise = sync.OnceValue(func() *pool {
	bytes := make([]byte, poolRecords*recordBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(bytes)
	return newPool(bytes)
})

// events is JSON documents, as a shop might send for its orders.
var events = sync.OnceValue(func() *pool {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	var bytes []byte
	for i := range poolRecords {
		end := len(bytes) + recordBytes
		bytes = fmt.Appendf(bytes, `{"id":"%016x","time":%d,"customer":%d,"country":%q,"status":%q,"items":[`,
			random.Uint64(), 1_767_225_600_000+17*i, random.IntN(1e6), pick("DE", "FR", "US", "JP", "BR"), pick("placed", "paid", "shipped"))
		for separator := ""; end-len(bytes) > 130; separator = "," {
			bytes = fmt.Appendf(bytes, `%s{"sku":"SKU-%05d","name":"%s %s","quantity":%d,"price":%.2f,"warehouse":%q}`,
				separator, random.IntN(20_000), pick("red", "steel", "small", "wireless", "oak"), pick("lamp", "chair", "kettle", "cable", "shelf"),
				1+random.IntN(4), random.Float64()*200, pick("north", "south", "harbour"))
		}
		bytes = fmt.Appendf(bytes, "%-*s", end-len(bytes), "]}")
	}
	return newPool(bytes)
})

var codecs = []struct {
	name   string
	option kgo.CompressionCodec
	bytes  int // as much as the client compresses in a few seconds
}{
	{"gzip", kgo.GzipCompression(), 256 * mebibyte},
	{"snappy", kgo.SnappyCompression(), 2 * gibibyte},
	{"lz4", kgo.Lz4Compression(), gibibyte},
	{"zstd", kgo.ZstdCompression(), gibibyte},
}

// lines is some of the values, one to a line.
func (p *pool) lines() (lines []byte) {
	for i := range 1000 {
		lines = append(append(lines, p.value(i)...), '\n')
	}
	return lines
}

func (p *pool) file(t testing.TB) string {
	path := filepath.Join(t.TempDir(), "values")
	checktest.NoError(t, os.WriteFile(path, p.lines(), 0o644))
	return path
}
