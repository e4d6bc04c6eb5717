package streams

import (
	"bytes"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/auth"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/brokertest"
)

func TestReadersThatKeepTheirPagesDoNotHoldUpOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, service := t.Context(), New(t.Context(), Config{Broker: brokertest.Start(t, brokertest.Options{}).Broker})
		stream, _, err := service.Create(ctx, auth.Trusted(), "/t", Settings{Partitions: 1})
		if err != nil {
			t.Fatal(err)
		}
		p, err := stream.Partition(0)
		if err != nil {
			t.Fatal(err)
		}
		records := slices.Values([]batch.Record{{Value: bytes.Repeat([]byte("x"), 32<<10)}})
		for range 600 {
			body := &Body{claim: claim{budget: service.appends}}
			if _, err := p.Append(ctx, body, records, engine.Append{}); err != nil {
				t.Fatal(err)
			}
			body.Release()
		}
		for reader := range 100 {
			page, err := p.Read(ctx, Range{MaxRecords: 1000, MaxBytes: MaxPageBytes})
			if err != nil || page.Next == 0 {
				t.Fatalf("reader %d: %v", reader, err)
			}
			defer func() {
				if page.Release(); page.batches != nil {
					t.Error("a reader that goes on to follow would keep its first page")
				}
			}()
		}
	})
}
