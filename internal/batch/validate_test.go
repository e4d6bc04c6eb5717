package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// refusal is a batch that Admit must refuse, with a message that contains says.
type refusal struct {
	name string
	data []byte
	want error
	says string
}

func (r refusal) check(t *testing.T) {
	before := bytes.Clone(r.data)
	b, _, err := validate(r.data, MaxDecodedSize)
	if b != nil || kind(err) != r.want || !strings.Contains(err.Error(), r.says) { //nolint:errorlint // Exactly this kind.
		t.Errorf("got %v; want %q, saying %q", err, r.want, r.says)
	}
	if !bytes.Equal(before, r.data) {
		t.Error("the refused bytes were changed")
	}
}

// kind is the narrowest sentinel that err wraps.
func kind(err error) error {
	for _, sentinel := range []error{ErrTimestamp, ErrCompression, ErrCorrupt, ErrInvalid, ErrTooLarge} {
		if errors.Is(err, sentinel) {
			return sentinel
		}
	}
	return nil
}

func edited(edit func(*wire)) []byte {
	w := franzWire(jsonRecords(3), None)
	edit(&w)
	return encode(w)
}

func framingRefusals() []refusal {
	good := edited(func(*wire) {})
	withLength := func(length int32) []byte {
		data := bytes.Clone(good)
		binary.BigEndian.PutUint32(data[8:], uint32(length))
		return data
	}
	return []refusal{
		{"nothing", nil, ErrInvalid, "no batch"},
		{"cut in the length", good[:11], ErrInvalid, "no batch"},
		{"cut before the version", good[:16], ErrInvalid, "16 are there"},
		{"cut in the header", good[:40], ErrInvalid, "40 are there"},
		{"cut in the records", good[:len(good)-1], ErrInvalid, "are there"},
		{"largest length", withLength(math.MaxInt32), ErrInvalid, "are there"},
		{"negative length", withLength(-1), ErrCorrupt, "size of 11"},
		{"length of no format", withLength(13), ErrCorrupt, "size of 25"},
		{"length below a header", withLength(48)[:60], ErrCorrupt, "too few"},
		{"version 0", changed(good, 16, 0), ErrInvalid, "version 0"},
		{"version 1", changed(good, 16, 1), ErrInvalid, "version 1"},
		{"version 3", changed(good, 16, 3), ErrCorrupt, "version 3"},
		{"negative version", changed(good, 16, 0xff), ErrCorrupt, "version"},
		{"two batches", slices.Concat(good, good), ErrInvalid, "only one batch"},
		{"a byte after the batch", slices.Concat(good, []byte{0}), ErrInvalid, "1 bytes follow"},
		{"damaged checksum", flipped(good, 17), ErrCorrupt, "checksum"},
		{"damaged attributes", flipped(good, 22), ErrCorrupt, "checksum"},
		{"damaged value", flipped(good, -2), ErrCorrupt, "checksum"},
	}
}

func headerRefusals() []refusal {
	count := func(n int32) []byte { return edited(func(w *wire) { w.NumRecords, w.LastOffsetDelta = n, n-1 }) }
	return []refusal{
		{"base offset", edited(func(w *wire) { w.FirstOffset = 7 }), ErrInvalid, "base offset 7"},
		{"codec 5", edited(func(w *wire) { w.Attributes = 5 }), ErrCompression, "unknown codec 5"},
		{"codec 7", edited(func(w *wire) { w.Attributes = 7 }), ErrCompression, "unknown codec 7"},
		{"no records", edited(func(w *wire) { w.NumRecords, w.LastOffsetDelta, w.Records = 0, -1, nil }), ErrInvalid, "0 records"},
		{"negative count", count(-1), ErrInvalid, "-1 records"},
		{"count too low", count(2), ErrInvalid, "follow the last of 2"},
		{"count too high", count(4), ErrInvalid, "record 4 of 4"},
		{"largest count", count(math.MaxInt32), ErrInvalid, "record 4 of"},
		{"last offset too low", edited(func(w *wire) { w.LastOffsetDelta = 1 }), ErrInvalid, "cover 2 offsets"},
		{"last offset too high", edited(func(w *wire) { w.LastOffsetDelta = 3 }), ErrInvalid, "cover 4 offsets"},
		{"control", edited(func(w *wire) { w.Attributes = 0x20 }), ErrInvalid, "control"},
		{"producer with no sequence", edited(func(w *wire) { w.ProducerID, w.ProducerEpoch = 0, 0 }), ErrInvalid, "sequence -1"},
		{"transaction with no producer", edited(func(w *wire) { w.Attributes = 0x10 }), ErrInvalid, "no producer"},
		{"append time with no time", edited(func(w *wire) { w.Attributes, w.MaxTimestamp = 0x08, -1 }), ErrTimestamp, "LogAppendTime"},
	}
}

// recordRefusals has a fault in the second of two records.
func recordRefusals(codec Codec) []refusal {
	second := func(record []byte) []byte {
		records := jsonRecords(2)
		return encode(wireOf(records, codec, franzCompress(codec, append(franzRecords(records[:1]), record...))))
	}
	fields := func(values ...int64) []byte { return second(framed(varints(values...))) }
	sixBytes := []byte{0x82, 0x80, 0x80, 0x80, 0x80, 0}
	elevenBytes := append(bytes.Repeat([]byte{0x80}, 10), 0)
	// The fields are: attributes, timestamp, offset, key, value, header count.
	return []refusal{
		{"length 0", second(varints(0)), ErrInvalid, "length (record 2 of 2)"},
		{"negative length", second(varints(-1)), ErrInvalid, "length"},
		{"length past the end", second(varints(7, 0, 0, 1, -1, -1, 0)), ErrInvalid, "length"},
		{"length short of the fields", second(varints(5, 0, 0, 1, -1, -1, 0)), ErrInvalid, "header count"},
		{"length cut short", second([]byte{0x80}), ErrInvalid, "length"},
		{"no timestamp", fields(0), ErrInvalid, "timestamp"},
		{"timestamp of eleven bytes", second(framed(varints(0), elevenBytes, varints(1, -1, -1, 0))), ErrInvalid, "timestamp"},
		{"no offset", fields(0, 0), ErrInvalid, "offset"},
		{"offset of six bytes", second(framed(varints(0, 0), sixBytes, varints(-1, -1, 0))), ErrInvalid, "offset"},
		{"offset repeated", fields(0, 0, 0, -1, -1, 0), ErrInvalid, "delta 0 is not 1"},
		{"offset skipped", fields(0, 0, 2, -1, -1, 0), ErrInvalid, "delta 2 is not 1"},
		{"offset past 32 bits", fields(0, 0, 1<<32+1, -1, -1, 0), ErrInvalid, "is not 1"},
		{"no key", fields(0, 0, 1), ErrInvalid, "key"},
		{"key past the end", fields(0, 0, 1, 3, -1, 0), ErrInvalid, "key"},
		{"key of length -2", fields(0, 0, 1, -2, -1, 0), ErrInvalid, "key"},
		{"no value", fields(0, 0, 1, -1), ErrInvalid, "value"},
		{"value past the end", fields(0, 0, 1, -1, 1000, 0), ErrInvalid, "value"},
		{"value of length -2", fields(0, 0, 1, -1, -2, 0), ErrInvalid, "value"},
		{"no header count", fields(0, 0, 1, -1, -1), ErrInvalid, "header count"},
		{"negative header count", fields(0, 0, 1, -1, -1, -1), ErrInvalid, "header count"},
		{"header count past the end", fields(0, 0, 1, -1, -1, 1000), ErrInvalid, "header count"},
		{"a header missing", fields(0, 0, 1, -1, -1, 2, 0, 0), ErrInvalid, "header key"},
		{"nil header key", fields(0, 0, 1, -1, -1, 1, -1, 0), ErrInvalid, "header key"},
		{"header key past the end", fields(0, 0, 1, -1, -1, 1, 5, 0), ErrInvalid, "header key"},
		{"no header value", fields(0, 0, 1, -1, -1, 1, 0), ErrInvalid, "header value"},
		{"header value past the end", fields(0, 0, 1, -1, -1, 1, 0, 1), ErrInvalid, "header value"},
		{"a byte after the headers", fields(0, 0, 1, -1, -1, 0, 0), ErrInvalid, "follow the headers"},
		{"a byte after the records", second(varints(6, 0, 0, 1, -1, -1, 0, 0)), ErrInvalid, "follow the last"},
	}
}

func TestValidateRefuses(t *testing.T) {
	for _, r := range slices.Concat(framingRefusals(), headerRefusals()) {
		t.Run(r.name, r.check)
	}
	for _, codec := range allCodecs() {
		for _, r := range recordRefusals(codec) {
			t.Run(codec.String()+"/"+r.name, r.check)
		}
	}
}

func TestValidateRefusesTooManyHeaders(t *testing.T) {
	withHeaders := func(count int) []byte {
		return encode(wireOf(jsonRecords(1), None, framed(varints(0, 0, 0, -1, -1, int64(count)), make([]byte, 2*count))))
	}
	if _, _, err := validate(withHeaders(maxHeaders), 0); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	refusal{data: withHeaders(maxHeaders + 1), want: ErrTooLarge, says: "headers"}.check(t)
}

func TestValidateLeavesOddButLegalBatchesAlone(t *testing.T) {
	padded := framed(varints(0, 0), []byte{0x80, 0}, varints(-1, -1), []byte{0x80, 0x80, 0})
	for name, data := range map[string][]byte{
		"sequence with no producer": edited(func(w *wire) { w.ProducerEpoch, w.FirstSequence = 0, 0 }),
		"transaction":               edited(func(w *wire) { w.Attributes, w.ProducerID, w.ProducerEpoch, w.FirstSequence = 0x10, 4, 0, 0 }),
		"leader epoch":              edited(func(w *wire) { w.PartitionLeaderEpoch = 9 }),
		"no timestamp":              encode(franzWire([]Record{{Timestamp: -1}}, None)),
		"time before 1970":          encode(franzWire([]Record{{Timestamp: -5000}}, None)),
		"padded varints":            encode(wireOf(jsonRecords(1), None, padded)),
	} {
		if b, _, err := validate(bytes.Clone(data), 0); err != nil || !bytes.Equal(b, data) {
			t.Errorf("%s: got %x, %v; want %x", name, b, err, data)
		}
	}
}

func TestValidateCorrectsTheHeader(t *testing.T) {
	records := jsonRecords(3)
	records[1].Timestamp += 100
	for name, edit := range map[string]func(*wire){
		"no largest timestamp":       func(w *wire) { w.MaxTimestamp = -1 },
		"largest timestamp too low":  func(w *wire) { w.MaxTimestamp = records[2].Timestamp },
		"largest timestamp too high": func(w *wire) { w.MaxTimestamp++ },
		"marked as append time":      func(w *wire) { w.Attributes |= 0x08 },
	} {
		for _, codec := range allCodecs() {
			w := franzWire(records, codec)
			w.Attributes, w.ProducerID, w.ProducerEpoch, w.FirstSequence = w.Attributes|0x10, 1, 2, 3
			want := encode(w)
			edit(&w)
			data := encode(w)
			if _, _, err := validate(data, MaxDecodedSize); err != nil {
				t.Fatalf("%s, %s: %v", name, codec, err)
			}
			if diff := cmp.Diff(want, data); diff != "" {
				t.Errorf("%s, %s (-want +got):\n%s", name, codec, diff)
			}
		}
	}
}

func FuzzValidate(f *testing.F) {
	records := jsonRecords(2)
	records[1].Headers = []Header{{Key: "trace", Value: []byte("1")}, {}}
	for _, codec := range allCodecs() {
		f.Add([]byte(Build(records, Options{Codec: codec})))
		f.Add(encode(franzWire(records, codec)))
	}
	for _, r := range slices.Concat(framingRefusals(), recordRefusals(None)) {
		f.Add(r.data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		const limit = 1 << 20
		if data = bytes.Clone(data); len(data) >= HeaderSize {
			seal(data) // or nearly every input would stop at the checksum
		}
		b, decodedBytes, err := validate(data, limit)
		if decodedBytes > limit || (err == nil) != (kind(err) == nil) {
			t.Fatalf("got %d decoded bytes and %v", decodedBytes, err)
		}
		if err != nil {
			return
		}
		_, want, err := franzDecode(b)
		if err != nil {
			t.Fatalf("accepted what franz-go cannot read: %v", err)
		}
		if diff := cmp.Diff(want, collect(t, b)); diff != "" {
			t.Fatalf("(-franz-go +Records):\n%s", diff)
		}
		if again, _, err := validate(bytes.Clone(b), limit); err != nil || !bytes.Equal(again, b) {
			t.Fatalf("a second validation gave %x, %v", again, err)
		}
	})
}

func validate(data []byte, limit int) (Batch, int, error) { return Rules{}.Admit(data, limit) }
