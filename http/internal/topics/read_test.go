package topics

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/brokertest"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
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

func TestALargeBatchIsReadFromTheStoreOnlyOnceThereIsRoom(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		const size, readers = 20 << 20, 4
		ctx, store := t.Context(), storetest.NewFaulty(objstore.NewMemory())
		node := brokertest.Start(t, brokertest.Options{Store: store})
		open := func() (*Service, Partition) {
			s := New(ctx, Config{Broker: node.Broker})
			topic, _, err := s.Create(ctx, auth.Trusted(), "/t", Settings{Partitions: 1})
			checktest.NoError(t, err)
			return s, checktest.Must(topic.Partition(0))
		}
		_, p := open()
		for range readers {
			checktest.Must(p.handle.Append(ctx, core.Append{Batch: batch.Build([]batch.Record{{Value: make([]byte, size)}}, batch.Options{})}))
		}
		node = node.Restart()
		s, p := open()
		var fetched atomic.Int64
		store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
			if call.Op == storetest.Get && call.Size >= size {
				fetched.Add(1)
			}
			return run()
		})
		pages := make(chan *Page)
		for from := range int64(readers) {
			go func() { pages <- checktest.Must(s.Reader.Read(ctx, p, Range{From: from, MaxRecords: 1})) }()
		}
		synctest.Wait()
		checktest.Equal(t, "the batches in memory: one that fits, and one more", fetched.Load(), 2)
		for range readers {
			page := <-pages
			checktest.Equal(t, "a page's records", page.Count, 1)
			page.Release()
		}
	})
}
