package batch

import (
	"fmt"
	"testing"
)

// benchmarkCodecs runs on JSON in batches of about 16 KiB, Java's default, and of
// about 1 MB. Rates are in decoded bytes.
func benchmarkCodecs(b *testing.B, run func(b *testing.B, records []Record, codec Codec)) {
	for _, count := range []int{70, 4000} {
		records := jsonRecords(count)
		for _, codec := range allCodecs() {
			b.Run(fmt.Sprintf("%s/%d", codec, count), func(b *testing.B) {
				b.SetBytes(int64(len(franzRecords(records))))
				b.ReportAllocs()
				run(b, records, codec)
			})
		}
	}
}

func BenchmarkValidate(b *testing.B) {
	benchmarkCodecs(b, func(b *testing.B, records []Record, codec Codec) {
		data := Build(records, Options{Codec: codec})
		for b.Loop() {
			if _, _, err := validate(data, MaxDecodedSize); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkRecords(b *testing.B) {
	benchmarkCodecs(b, func(b *testing.B, records []Record, codec Codec) {
		data := Build(records, Options{Codec: codec})
		for b.Loop() {
			if err := lastError(data); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkBuild(b *testing.B) {
	benchmarkCodecs(b, func(b *testing.B, records []Record, codec Codec) {
		for b.Loop() {
			Build(records, Options{Codec: codec})
		}
	})
}
