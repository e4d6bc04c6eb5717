package topics

import (
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/brokertest"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/bubbletest"
)

// filled returns a partition with records of 32 KiB, each in a batch of its own.
func filled(t *testing.T, count int) (*Service, Partition) {
	ctx, service := t.Context(), New(t.Context(), Config{Broker: brokertest.Start(t, brokertest.Options{}).Broker, MaxRequestBytes: 32 << 20})
	created, _, err := service.Create(ctx, auth.Trusted(), "/t", Settings{Partitions: 1})
	if err != nil {
		t.Fatal(err)
	}
	p, err := created.Partition(0)
	if err != nil {
		t.Fatal(err)
	}
	records := slices.Values([]batch.Record{{Value: bytes.Repeat([]byte("x"), 32<<10)}})
	for range count {
		body, err := service.Bodies.Read(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := p.Append(ctx, body, records, core.Append{}); err != nil {
			t.Fatal(err)
		}
		body.Release()
	}
	return service, p
}

func TestAPageThatIsTrimmedWhileItIsReadHasNoRecordBeforeItsStart(t *testing.T) {
	for _, start := range []int64{1, 3} {
		bubbletest.Run(t, func(t *testing.T) {
			ctx := t.Context()
			s, p := filled(t, 4)
			page := &Page{room: Range{Until: 9, MaxRecords: 9, MaxBytes: maxPageBytes}, claim: s.Reader.memory.Claim()}
			defer page.Release()
			first := s.Reader.readStep(ctx, p, page, 1)
			_, trimmed := p.Trim(ctx, start)
			if err := errors.Join(first, trimmed, s.Reader.readStep(ctx, p, page, 1)); err != nil || page.Start != 0 || page.Next != 1 || !page.full {
				t.Errorf("trimmed to %d, the page starts at %d and ends at %d: %v", start, page.Start, page.Next, err)
			}
		})
	}
}

// The trim shows whether the records are read a second time.
func TestOnePageIsReadOnlyOnceForHTTP10(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		ctx := t.Context()
		s, p := filled(t, 2)
		page, err := s.Reader.Read(ctx, p, Range{})
		if _, trimmed := p.Trim(ctx, 2); err != nil || trimmed != nil {
			t.Fatal(err, trimmed)
		}
		defer page.Release()
		if length, err := s.Sender.length(ctx, p, page, Format{Record: WriteBody}); err != nil || length != 64<<10 || len(page.batches) != 2 {
			t.Errorf("got %d bytes, and the page keeps %d batches: %v", length, len(page.batches), err)
		}
	})
}

func TestReadersThatKeepTheirPagesDoNotHoldUpOthers(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		ctx := t.Context()
		s, p := filled(t, 600)
		for reader := range 100 {
			page, err := s.Reader.Read(ctx, p, Range{MaxRecords: 1000, MaxBytes: maxPageBytes})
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
