package cache

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/internal/bubbletest"
)

// counter makes sources of 10,000 bytes with bookkeeping, and notes their fetches.
type counter struct {
	mu      sync.Mutex
	fetched []int64
}

func (c *counter) source(position int64) Source {
	return Source{Key: Key{"object", position}, Size: 10_000 - itemBytes, Fetch: func(context.Context) ([]byte, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.fetched = append(c.fetched, position)
		return []byte{byte(position)}, nil
	}}
}

func wait(t *testing.T, item *Item, want int64) {
	t.Helper()
	if data, err := item.Wait(t.Context()); err != nil || int64(data[0]) != want {
		t.Fatalf("got %v, %v; want %d", data, err, want)
	}
}

func TestTheLeastRecentlyUsedGoesFirst(t *testing.T) {
	c, sources := New(30_000), &counter{}
	defer c.Close()
	for _, position := range []int64{1, 2, 3, 1, 4, 1, 3, 2} {
		wait(t, c.Get(sources.source(position)), position)
	}
	if want := []int64{1, 2, 3, 4, 2}; !slices.Equal(sources.fetched, want) || c.used != 30_000 {
		t.Fatalf("fetched %v and holds %d bytes; want %v", sources.fetched, c.used, want)
	}
}

func TestReadAheadTakesAtMostHalf(t *testing.T) {
	c, sources := New(40_000), &counter{}
	defer c.Close()
	prefetch := func(want bool, pieces ...Source) {
		t.Helper()
		if last := pieces[len(pieces)-1].Key; c.Prefetch(pieces...) != want || c.Renew(last) != want {
			t.Fatalf("%v was let in: %t", last, !want)
		}
	}
	prefetch(true, sources.source(1))
	prefetch(false, sources.source(2), sources.source(3))
	prefetch(true, sources.source(1), sources.source(2))
	prefetch(false, sources.source(3))
	wait(t, c.Get(sources.source(1)), 1)
	prefetch(true, sources.source(3))
}

func TestAPieceLargerThanTheCacheIsServedAndNotKept(t *testing.T) {
	c := New(100)
	defer c.Close()
	if wait(t, c.Get((&counter{}).source(1)), 1); c.used != 0 {
		t.Fatalf("it holds %d bytes", c.used)
	}
}

func TestWhatIsReadAheadIsSparedForAWhile(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		c, sources := New(40_000), &counter{}
		defer c.Close()
		c.Prefetch(sources.source(1))
		for round, want := range []bool{true, false} {
			synctest.Wait()
			for i := range int64(5) {
				wait(t, c.Get(sources.source(10*int64(round+1)+i)), 10*int64(round+1)+i)
			}
			if c.Renew(sources.source(1).Key) != want {
				t.Fatalf("in round %d it is there: %t", round, !want)
			}
			time.Sleep(2 * prefetchProtection)
		}
	})
}

func TestLargePiecesAreFetchedOnlyAsFarAsTheyFit(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		c, began := New(20<<20), time.Now()
		defer c.Close()
		get := func(position, size int64) *Item {
			return c.Get(Source{Key: Key{"object", position}, Size: size, Fetch: func(context.Context) ([]byte, error) {
				time.Sleep(time.Second)
				return []byte{byte(time.Since(began) / time.Second)}, nil
			}})
		}
		var items []*Item
		for position, size := range []int64{10 << 20, 10 << 20, 30 << 20, 10 << 20, object.LargeRunBytes} {
			items = append(items, get(int64(position), size))
			synctest.Wait()
		}
		for i, second := range []int64{1, 1, 2, 3, 1} {
			wait(t, items[i], second)
		}
	})
}
