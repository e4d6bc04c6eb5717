package upkeep

import (
	"strconv"
	"testing"
)

func TestAKeyMapHoldsWhatItsSizeAllows(t *testing.T) {
	for _, bytes := range []int64{1, 1 << 10, 4 << 20} {
		m, count := newKeyMap(bytes, 1), int64(0)
		key := func(n int64) []byte { return strconv.AppendInt(nil, n, 10) }
		for m.put(key(count), count) {
			count++
		}
		if count < max(bytes/29, 1) || count > max(bytes/slotBytes, 1) {
			t.Fatalf("%d bytes hold %d keys", bytes, count)
		}
		for n := range count {
			if got := m.get(key(n)); got != n || !m.put(key(n), n+count) || m.get(key(n)) != n+count {
				t.Fatalf("key %d had offset %d, and then %d", n, got, m.get(key(n)))
			}
		}
		if got := m.get(key(count)); got != -1 {
			t.Fatalf("a key that did not fit has offset %d", got)
		}
	}
}
