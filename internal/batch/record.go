package batch

import (
	"encoding/binary"
	"fmt"
	"iter"
)

// Record is one message. A nil key or value is not the same as an empty one.
type Record struct {
	Offset, Timestamp int64
	Key, Value        []byte
	Headers           []Header
}

// Header is a named attribute of a record. Names may repeat, and their order is preserved.
type Header struct {
	Key   string
	Value []byte
}

// maxHeaders limits the memory of one [Record]. An empty header takes two bytes in a batch, and almost none once
// compressed, but forty bytes once decoded.
const maxHeaders = 1 << 20

// Records decodes the batch's records, with their absolute offsets and times. An
// error ends the sequence. It does not verify the checksum.
//
// Keys and values stay valid after the loop: they are part of b or, if b is
// compressed, of a new buffer of at most [MaxDecodedSize] bytes.
func (b Batch) Records() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		data, err := b.recordBytes()
		if err != nil {
			yield(Record{}, err)
			return
		}
		var raw rawRecord
		at := 0
		for i := range b.Count() {
			if at, err = raw.parse(data, at); err != nil {
				yield(Record{}, recordError(i, b.Count(), err))
				return
			}
			if !yield(b.resolve(data, &raw), nil) {
				return
			}
		}
		if at != len(data) {
			yield(Record{}, surplusError(len(data)-at, b.Count()))
		}
	}
}

// recordBytes gives the encoded records in memory that will not be reused.
func (b Batch) recordBytes() ([]byte, error) {
	// Compaction can leave just a header, with no compressed stream even though the header names a codec.
	if b.Codec() == None || len(b) == HeaderSize {
		return b[HeaderSize:], nil
	}
	d, err := decompress(b, MaxDecodedSize)
	defer d.release()
	if err != nil {
		return nil, err
	}
	return d.keep(), nil
}

func (b Batch) resolve(data []byte, raw *rawRecord) Record {
	record := Record{
		Offset:    b.BaseOffset() + raw.offsetDelta,
		Timestamp: b.int64At(baseTimestampAt) + raw.timestampDelta,
	}
	if b.attributes()&logAppendTimeFlag != 0 {
		record.Timestamp = b.MaxTimestamp()
	}
	at := raw.keyAt
	record.Key, at = field(data, at)
	record.Value, at = field(data, at)
	count, at := varint(data, at)
	if count > 0 {
		record.Headers = make([]Header, count)
	}
	for i := range record.Headers {
		var key []byte
		key, at = field(data, at)
		record.Headers[i].Key = string(key)
		record.Headers[i].Value, at = field(data, at)
	}
	return record
}

// field reads a length and that many bytes, which parse has already checked.
func field(data []byte, at int) (value []byte, next int) {
	length, at := varint(data, at)
	if length < 0 {
		return nil, at
	}
	next = at + int(length)
	return data[at:next:next], next
}

// rawRecord is what parse learns about one encoded record.
type rawRecord struct {
	timestampDelta, offsetDelta int64
	keyAt                       int
}

// failed is the position returned after a read fails. Reading from it fails too, so one check covers several reads.
const failed = -1

// parse checks every length in the record that starts at data[at], and returns
// where the next one starts. A record is
//
//	length, attributes, timestamp delta, offset delta, key, value, count, headers
//
// where attributes is one unused byte, the numbers are zigzag varints, and keys
// and values are a length, -1 for nil, and that many bytes.
func (r *rawRecord) parse(data []byte, at int) (next int, err error) {
	length, at := varint(data, at)
	if at == failed || length < 1 || length > int64(len(data)-at) {
		return 0, malformed("length")
	}
	data = data[:at+int(length)]
	at++

	var size int
	if r.timestampDelta, size = binary.Varint(data[at:]); size <= 0 {
		return 0, malformed("timestamp")
	}
	if r.offsetDelta, at = varint(data, at+size); at == failed {
		return 0, malformed("offset")
	}
	r.keyAt = at
	length, at = varint(data, at)
	if at = skip(data, at, length); at == failed {
		return 0, malformed("key")
	}
	length, at = varint(data, at)
	if at = skip(data, at, length); at == failed {
		return 0, malformed("value")
	}
	if at == len(data)-1 && data[at] == 0 {
		return len(data), nil
	}
	return len(data), checkHeaders(data, at)
}

// checkHeaders checks that data[at:] is a count and exactly that many headers.
func checkHeaders(data []byte, at int) error {
	count, at := varint(data, at)
	if at == failed || count < 0 || count > int64(len(data)-at) {
		return malformed("header count")
	}
	if count > maxHeaders {
		return fmt.Errorf("%w: %d headers are more than %d", ErrTooLarge, count, maxHeaders)
	}
	for range count {
		var length int64
		length, at = varint(data, at)
		if at = skip(data, at, length); at == failed || length < 0 {
			return malformed("header key")
		}
		length, at = varint(data, at)
		if at = skip(data, at, length); at == failed {
			return malformed("header value")
		}
	}
	if at != len(data) {
		return fmt.Errorf("%w: %d bytes follow the headers", ErrInvalid, len(data)-at)
	}
	return nil
}

// varint reads a zigzag number of at most five bytes, as Java's readers do. It
// is small enough to be inlined, which the speed of the walk depends on.
func varint(data []byte, at int) (value int64, next int) {
	for shift := uint(0); shift < 35 && uint(at) < uint(len(data)); shift += 7 {
		c := int64(data[at])
		at++
		value |= c & 0x7f << shift
		if c < 0x80 {
			return value>>1 ^ -(value & 1), at
		}
	}
	return 0, failed
}

// skip steps over the bytes of a key or value.
func skip(data []byte, at int, length int64) (next int) {
	if at == failed || length < -1 || length > int64(len(data)-at) {
		return failed
	}
	return at + int(max(length, 0))
}

func malformed(part string) error {
	return fmt.Errorf("%w: missing, cut short or malformed %s", ErrInvalid, part)
}

func recordError(index, count int32, err error) error {
	return fmt.Errorf("%w (record %d of %d)", err, index+1, count)
}

func surplusError(size int, count int32) error {
	return fmt.Errorf("%w: %d bytes follow the last of %d records", ErrInvalid, size, count)
}
