package native

import (
	"bufio"
	"encoding/binary"
	"iter"
	"math"
	"unicode/utf8"

	"github.com/pico/pico/http/internal/topics"
	"github.com/pico/pico/http/internal/web"
	"github.com/pico/pico/internal/batch"
)

// The binary batch is big-endian: a u8 version, a u32 record count, and the records. A record is a key, a u32 header
// count, each header's name and value, and a body. Each key, name, value and body is a u32 length followed by the
// bytes. In a response, each record is preceded by its u64 seq and i64 timestamp.
const (
	binaryVersion = 1
	nullLength    = math.MaxUint32
	// maxRecordHeaders bounds a record's headers, which cost far more in memory than in a body.
	maxRecordHeaders = 10_000
)

var be = binary.BigEndian

// binaryRecords checks the whole batch before it returns any of it.
func binaryRecords(body []byte) (iter.Seq[batch.Record], error) {
	if err := scanBinary(body, func(batch.Record) bool { return true }); err != nil {
		return nil, err
	}
	return func(yield func(batch.Record) bool) { _ = scanBinary(body, yield) }, nil
}

func scanBinary(body []byte, yield func(batch.Record) bool) error {
	if len(body) == 0 || body[0] != binaryVersion {
		return web.BadRequest("a binary batch must begin with its version, the byte %d", binaryVersion)
	}
	in := binaryReader{body: body, at: 1}
	count := in.uint32("the number of records")
	if in.problem != "" {
		return web.BadRequest("the batch %s at byte %d", in.problem, in.at)
	}
	for i := range count {
		record := in.record()
		if in.problem != "" {
			return web.BadRequest("the batch %s at byte %d, in record %d of %d, counting from 0", in.problem, in.at, i, count)
		}
		if !yield(record) {
			return nil
		}
	}
	if in.at < len(body) {
		return web.BadRequest("the batch has %d more bytes at byte %d, after its %d records", len(body)-in.at, in.at, count)
	}
	return nil
}

// binaryReader stops at its first problem.
type binaryReader struct {
	body    []byte
	at      int
	problem string
}

func (r *binaryReader) record() (record batch.Record) {
	record.Key = r.field("a key")
	headers := r.uint32("the number of headers")
	if headers > maxRecordHeaders {
		r.problem = "has more than 10,000 headers"
	}
	for ; headers > 0 && r.problem == ""; headers-- {
		name := r.field("a header's name")
		if r.problem == "" && (name == nil || !utf8.Valid(name)) {
			r.problem = "has a header's name that is not UTF-8"
		}
		record.Headers = append(record.Headers, batch.Header{Key: string(name), Value: r.field("a header's value")})
	}
	record.Value = r.field("a body")
	return record
}

func (r *binaryReader) uint32(what string) uint32 {
	if data := r.take(4, what); data != nil {
		return be.Uint32(data)
	}
	return 0
}

func (r *binaryReader) field(what string) []byte {
	if length := r.uint32(what); length != nullLength {
		return r.take(int64(length), what)
	}
	return nil
}

func (r *binaryReader) take(length int64, what string) []byte {
	if r.problem == "" && length > int64(len(r.body)-r.at) {
		r.problem = "is cut short in " + what
	}
	if r.problem != "" {
		return nil
	}
	r.at += int(length)
	return r.body[r.at-int(length) : r.at]
}

func writeBinaryHead(w *bufio.Writer, page *topics.Page) {
	_, _ = w.Write(be.AppendUint32(append(w.AvailableBuffer(), binaryVersion), uint32(page.Count)))
}

// binaryFormat writes pages as binary batches. With keepNulls it distinguishes a null body or header value from an
// empty one. Otherwise only a key can be null, because readers of that format treat the other lengths as unsigned.
func binaryFormat(name string, keepNulls bool) topics.Format {
	return topics.Format{Name: name, ContentType: binaryBatchType, Head: writeBinaryHead, Record: func(w *bufio.Writer, record batch.Record) {
		_, _ = w.Write(be.AppendUint64(be.AppendUint64(w.AvailableBuffer(), uint64(record.Offset)), uint64(record.Timestamp)))
		writeBinary(w, record, keepNulls)
	}}
}

// writeBinary writes a record as a request has it, with no seq or timestamp.
func writeBinary(w *bufio.Writer, record batch.Record, keepNulls bool) {
	length := func(n uint32) { _, _ = w.Write(be.AppendUint32(w.AvailableBuffer(), n)) }
	field := func(data []byte, nullable bool) {
		if data == nil && nullable {
			length(nullLength)
			return
		}
		length(uint32(len(data)))
		_, _ = w.Write(data)
	}
	field(record.Key, true)
	length(uint32(len(record.Headers)))
	for _, header := range record.Headers {
		field([]byte(header.Key), false)
		field(header.Value, keepNulls)
	}
	field(record.Value, keepNulls)
}
