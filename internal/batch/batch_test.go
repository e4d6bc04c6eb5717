package batch

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/propertytest"
)

func TestHeaderFields(t *testing.T) {
	w := wire{
		FirstOffset: 1 << 40, PartitionLeaderEpoch: 3, Magic: 2, Attributes: 0x13, LastOffsetDelta: 9, FirstTimestamp: 5,
		MaxTimestamp: 6, ProducerID: 1 << 48, ProducerEpoch: 7, FirstSequence: 20, NumRecords: 4,
	}
	b := Batch(encode(w))
	got := fmt.Sprint(b.BaseOffset(), b.NextOffset(), b.LeaderEpoch(), b.MaxTimestamp(), b.Count(), b.Codec(),
		b.ProducerID(), b.ProducerEpoch(), b.BaseSequence(), b.LastSequence(), b.Transactional(), b.Control())
	if want := "1099511627776 1099511627786 3 6 4 lz4 281474976710656 7 20 29 true false"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	b.SetBaseOffset(11)
	b.SetLeaderEpoch(12)
	if w.FirstOffset, w.PartitionLeaderEpoch = 11, 12; !bytes.Equal(b, encode(w)) {
		t.Errorf("after the setters: got %x, want %x", b, encode(w))
	}
}

func TestLastSequenceWraps(t *testing.T) {
	for base, want := range map[int32]int32{-1: -1, 0: 2, math.MaxInt32 - 2: math.MaxInt32, math.MaxInt32 - 1: 0, math.MaxInt32: 1} {
		if got := Build(jsonRecords(3), Options{Producer: &Producer{Sequence: base}}).LastSequence(); got != want {
			t.Errorf("from %d: got %d, want %d", base, got, want)
		}
	}
}

func TestFirst(t *testing.T) {
	one, two := Build(jsonRecords(1), Options{}), Build(nil, Options{})
	b, rest, err := First(slices.Concat(one, two))
	if err != nil || !bytes.Equal(b, one) || !bytes.Equal(rest, two) || cap(b) != len(b) {
		t.Errorf("got %x, %x, %v", b, rest, err)
	}
	if b, rest, err = First(rest); err != nil || !bytes.Equal(b, two) || len(rest) != 0 {
		t.Errorf("then got %x, %x, %v", b, rest, err)
	}
	for _, data := range [][]byte{nil, one[:60], one[:len(one)-1], changed(one, 16, 1), changed(one, 8, 0x80), changed(two, 11, 48)} {
		if _, _, err := First(data); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%x: got %v", data, err)
		}
	}
}

func lastError(b Batch) (last error) {
	for _, err := range b.Records() {
		last = err
	}
	return last
}

func TestRecordsOfAnEmptyBatch(t *testing.T) {
	for _, codec := range allCodecs() {
		built := Build(nil, Options{Codec: codec})
		compacted := encode(wire{Magic: 2, Attributes: int16(codec), LastOffsetDelta: 4})
		if len(collect(t, built)) != 0 || built.NextOffset() != 0 || len(collect(t, compacted)) != 0 {
			t.Errorf("%s: an empty batch has records or offsets", codec)
		}
	}
}

func TestRecordsTakeTheAppendTime(t *testing.T) {
	want := jsonRecords(3)
	for i := range want {
		want[i].Timestamp = 42
	}
	if diff := cmp.Diff(want, collect(t, edited(func(w *wire) { w.Attributes, w.MaxTimestamp = 0x08, 42 }))); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestRecordsOutliveTheLoop(t *testing.T) {
	for _, codec := range allCodecs() {
		want := jsonRecords(5)
		var got Record
		for record, err := range Build(want, Options{Codec: codec}).Records() {
			got = checktest.Must(record, err)
			break
		}
		collect(t, Build(want[3:], Options{Codec: codec}))
		_ = append(got.Key, "does not reach the value"...)
		if diff := cmp.Diff(want[0], got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", codec, diff)
		}
	}
}

func TestRecordsReportDamage(t *testing.T) {
	for name, edit := range map[string]func(*wire){
		"too few":       func(w *wire) { w.NumRecords++ },
		"too many":      func(w *wire) { w.NumRecords-- },
		"cut":           func(w *wire) { w.Records = w.Records[:300] },
		"wrong codec":   func(w *wire) { w.Attributes = int16(Gzip) },
		"unknown codec": func(w *wire) { w.Attributes = 6 },
	} {
		if err := lastError(edited(edit)); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestBuildPanicsOnWhatTheFormatCannotHold(t *testing.T) {
	for name, build := range map[string]func(){
		"repeated offset": func() { Build([]Record{{Offset: 4}, {Offset: 4}}, Options{KeepOffsets: true}) },
		"distant offset":  func() { Build([]Record{{}, {Offset: 1 << 31}}, Options{KeepOffsets: true}) },
		"unknown codec":   func() { Build(nil, Options{Codec: 5}) },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if recover() == nil {
					t.Error("no panic")
				}
			}()
			build()
		})
	}
}

// drawRecords gives records numbered from 0, with nil, empty, random and repetitive bytes.
func drawRecords(t *rapid.T) []Record {
	long := rapid.Custom(func(t *rapid.T) []byte {
		pattern := make([]byte, rapid.IntRange(1, 70_000).Draw(t, "period"))
		checktest.Must(rand.NewChaCha8([32]byte{}).Read(pattern))
		return bytes.Repeat(pattern, rapid.IntRange(1, 1+70_000/len(pattern)).Draw(t, "repeats"))
	})
	short := rapid.OneOf(rapid.Just([]byte(nil)), rapid.Just([]byte{}), rapid.SliceOf(rapid.Byte()))
	records := make([]Record, rapid.IntRange(1, 12).Draw(t, "count"))
	for i := range records {
		records[i] = Record{
			Offset: int64(i), Timestamp: rapid.Int64().Draw(t, "timestamp"),
			Key: short.Draw(t, "key"), Value: rapid.OneOf(short, long).Draw(t, "value"),
		}
		for range rapid.IntRange(0, 3).Draw(t, "headers") {
			records[i].Headers = append(records[i].Headers, Header{rapid.String().Draw(t, "name"), short.Draw(t, "header")})
		}
	}
	return records
}

// sameRecords tells nil from empty, and is quicker than cmp on long values.
func sameRecords(t *rapid.T, want, got []Record) {
	exactly := cmp.Comparer(func(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) })
	if diff := cmp.Diff(want, got, exactly); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func TestWhatFranzGoWritesIsRead(t *testing.T) {
	propertytest.Check(t, func(r *rapid.T) {
		records, codec := drawRecords(r), rapid.SampledFrom(allCodecs()).Draw(r, "codec")
		data, wantSize := encode(franzWire(records, codec)), len(franzRecords(records))
		if codec == None {
			wantSize = 0
		}
		b, size, err := validate(bytes.Clone(data), wantSize)
		if err != nil || size != wantSize || !bytes.Equal(b, data) {
			r.Fatalf("got %d, %v; want %d and the same bytes", size, err, wantSize)
		}
		sameRecords(r, records, collect(t, b))
	})
}

func TestBuildAgreesWithFranzGo(t *testing.T) {
	propertytest.Check(t, func(r *rapid.T) {
		records, codec := drawRecords(r), rapid.SampledFrom(allCodecs()).Draw(r, "codec")
		b := Build(records, Options{Codec: codec, Producer: &Producer{ID: 1 << 48, Epoch: 2, Sequence: 3}})
		want := wireOf(records, codec, b[HeaderSize:])
		if codec == None {
			want.Records = franzRecords(records)
		}
		if want.ProducerID, want.ProducerEpoch, want.FirstSequence = 1<<48, 2, 3; !bytes.Equal(b, encode(want)) {
			r.Fatalf("got %x, want %x", b, encode(want))
		}
		if _, _, err := validate(b, MaxDecodedSize); err != nil {
			r.Fatal(err)
		}
		_, got, err := franzDecode(b)
		if err != nil {
			r.Fatal(err)
		}
		sameRecords(r, records, got)
	})
}

func TestOffsetsAreKeptOnlyOnRequest(t *testing.T) {
	propertytest.Check(t, func(r *rapid.T) {
		numbered, codec := drawRecords(r), rapid.SampledFrom(allCodecs()).Draw(r, "codec")
		records, next := slices.Clone(numbered), rapid.Int64Range(0, 1<<60).Draw(r, "start")
		for i := range records {
			records[i].Offset = next + rapid.Int64Range(0, 1<<20).Draw(r, "gap")
			next = records[i].Offset + 1
		}
		b := Build(records, Options{Codec: codec, KeepOffsets: true})
		if b.BaseOffset() != records[0].Offset || b.NextOffset() != next {
			r.Fatalf("covers %d to %d; want %d to %d", b.BaseOffset(), b.NextOffset(), records[0].Offset, next)
		}
		sameRecords(r, records, collect(t, b))
		sameRecords(r, numbered, collect(t, Build(records, Options{Codec: codec})))
	})
}
