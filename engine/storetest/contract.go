package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/pico/pico/engine/storage"
)

// Contract tests the promises in the comments of [storage.Store], each on an empty
// store from open. Durability and stalls need faults below the store, and are left
// to its own tests.
func Contract(t *testing.T, open func(t *testing.T) storage.Store) {
	t.Helper()
	for _, c := range []struct {
		name string
		test func(subject)
	}{
		{"keys are slash-separated names", subject.keysAreNames},
		{"calls may be concurrent", subject.concurrentUse},
		{"a call ends with its context", subject.contextEnds},
		{"put joins the parts", subject.putJoinsParts},
		{"put is never seen in part, even when repeated at once", subject.putIsAtomic},
		{"put leaves the parts alone", subject.putLeavesParts},
		{"get returns a range or the rest", subject.getRanges},
		{"get gives the bytes to the caller", subject.getGivesBytes},
		{"get past the end is an error", subject.getPastEnd},
		{"get tells only a missing object as such", subject.getMissing},
		{"list yields all under a prefix", subject.listUnderPrefix},
		{"list ends at an error or a break", subject.listEnds},
		{"delete removes objects, present or not", subject.deleteRemoves},
		{"info never changes", subject.infoIsConstant},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(subject{t, open(t)}) })
	}
}

// subject is a store under test. Its helpers may be called from any goroutine.
type subject struct {
	t     *testing.T
	store storage.Store
}

func (s subject) put(key string, parts ...[]byte) {
	s.t.Helper()
	if err := s.store.Put(s.t.Context(), key, parts); err != nil {
		s.t.Errorf("Put(%q): %v", key, err)
	}
}

func (s subject) delete(keys ...string) {
	s.t.Helper()
	if err := s.store.Delete(s.t.Context(), keys); err != nil {
		s.t.Errorf("Delete(%q): %v", keys, err)
	}
}

func (s subject) wantGet(key string, offset, length int64, want []byte) []byte {
	s.t.Helper()
	got, err := s.store.Get(s.t.Context(), key, offset, length)
	if err != nil || !bytes.Equal(got, want) {
		s.t.Errorf("Get(%q, %d, %d) = %d bytes %.20q, %v; want %d bytes %.20q", key, offset, length, len(got), got, err, len(want), want)
	}
	return got
}

// wantGetError checks that Get fails with want. A nil want means any error except the two that callers act on.
func (s subject) wantGetError(key string, offset, length int64, want error) {
	s.t.Helper()
	got, err := s.store.Get(s.t.Context(), key, offset, length)
	ok := err != nil && len(got) == 0
	for _, meaningful := range []error{fs.ErrNotExist, io.ErrUnexpectedEOF} {
		ok = ok && errors.Is(err, meaningful) == errors.Is(want, meaningful)
	}
	if !ok {
		s.t.Errorf("Get(%q, %d, %d) = %.20q, %v; want an error of kind %v", key, offset, length, got, err, want)
	}
}

func (s subject) wantList(prefix string, want ...storage.StoredObject) {
	s.t.Helper()
	got, err := collect(s.store.List(s.t.Context(), prefix))
	slices.SortFunc(got, func(a, b storage.StoredObject) int { return strings.Compare(a.Key, b.Key) })
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		s.t.Errorf("List(%q): %v (-want +got):\n%s", prefix, err, diff)
	}
}

func object(key string, size int) storage.StoredObject {
	return storage.StoredObject{Key: key, Size: int64(size)}
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8)}).Read(data) // it cannot fail
	return data
}

func (s subject) keysAreNames() {
	const odd = "a b/c+d=e&f%20/é#"
	s.put(odd, noise(3))
	s.wantGet(odd, 0, -1, noise(3))
	for _, key := range []string{"", ".", "/a", "a/", "a//b", "a/../b"} {
		if s.store.Put(s.t.Context(), key, nil) == nil || s.store.Delete(s.t.Context(), []string{key}) == nil {
			s.t.Errorf("key %q was accepted", key)
		}
		s.wantGetError(key, 0, -1, nil)
	}
	s.wantList("a b/", object(odd, 3))
	s.wantList("", object(odd, 3))
}

func (s subject) concurrentUse() {
	var workers sync.WaitGroup
	for worker := range 4 {
		workers.Go(func() {
			for round := range 10 {
				key, data := fmt.Sprintf("logs/shared/%d-%d", worker, round), noise(100*worker+round)
				s.put(key, data)
				s.wantGet(key, 0, -1, data)
				listed, err := collect(s.store.List(s.t.Context(), "logs/"))
				if !slices.Contains(listed, object(key, len(data))) {
					s.t.Errorf("List = %v, %v; want it to have %s", listed, err, key)
				}
				s.delete(key)
			}
		})
	}
	workers.Wait()
	s.wantList("")
}

func (s subject) contextEnds() {
	s.put("a", noise(1))
	ctx, cancel := context.WithCancel(s.t.Context())
	cancel()
	_, getErr := s.store.Get(ctx, "a", 0, 1)
	_, listErr := collect(s.store.List(ctx, ""))
	for op, err := range map[Op]error{Get: getErr, List: listErr, Put: s.store.Put(ctx, "b", nil), Delete: s.store.Delete(ctx, []string{"a"})} {
		if !errors.Is(err, context.Canceled) {
			s.t.Errorf("%s with an ended context: %v", op, err)
		}
	}
}

func (s subject) putJoinsParts() {
	for i, parts := range [][][]byte{
		nil,
		{nil, {}},
		{noise(4096)},
		{nil, noise(1), nil, nil, noise(4095), noise(4097), nil},
		slices.Collect(slices.Chunk(noise(20_000), 7)),
		{noise(3<<20 + 1), noise(5)},
	} {
		folder, want := fmt.Sprintf("data/%d/", i), bytes.Join(parts, nil)
		s.put(folder+"a", parts...)
		s.wantGet(folder+"a", 0, -1, want)
		s.wantList(folder, object(folder+"a", len(want)))
	}
}

func (s subject) putIsAtomic() {
	data := noise(256 << 10)
	var workers sync.WaitGroup
	for range 3 {
		workers.Go(func() {
			for range 3 {
				s.put("data/a", slices.Collect(slices.Chunk(data, 10_000))...)
				s.wantGet("data/a", 0, -1, data)
			}
		})
	}
	workers.Go(func() {
		for range 20 {
			if got, err := s.store.Get(s.t.Context(), "data/a", 0, -1); !errors.Is(err, fs.ErrNotExist) && !bytes.Equal(got, data) {
				s.t.Errorf("Get during Put = %d bytes, %v", len(got), err)
			}
			listed, err := collect(s.store.List(s.t.Context(), ""))
			if err != nil || (len(listed) > 0 && !slices.Equal(listed, []storage.StoredObject{object("data/a", len(data))})) {
				s.t.Errorf("List during Put = %v, %v", listed, err)
			}
		}
	})
	workers.Wait()
}

func (s subject) putLeavesParts() {
	buffer := noise(10_000)
	parts := [][]byte{buffer[:10], buffer[20:5000], buffer[6000:6001]}
	before := slices.Clone(parts)
	s.put("a", parts[:2]...) // the store must not use the spare capacity of the list, or of a part
	if !bytes.Equal(buffer, noise(10_000)) || !slices.EqualFunc(parts, before, bytes.Equal) {
		s.t.Error("Put changed its parts")
	}
}

func (s subject) getRanges() {
	data := noise(5000)
	s.put("a", data)
	for _, r := range [][2]int64{{0, 0}, {0, 1}, {0, 5000}, {1, 4998}, {4095, 2}, {17, 0}, {4999, 1}, {5000, 0}} {
		s.wantGet("a", r[0], r[1], data[r[0]:r[0]+r[1]])
		s.wantGet("a", r[0], -1-r[1], data[r[0]:])
	}
	s.put("empty")
	s.wantGet("empty", 0, 0, nil)
}

func (s subject) getGivesBytes() {
	s.put("a", noise(100))
	first := s.wantGet("a", 0, 100, noise(100))
	clear(first)
	s.wantGet("a", 0, 100, noise(100))
	if !bytes.Equal(first, make([]byte, 100)) {
		s.t.Error("a later Get wrote to an earlier result")
	}
}

func (s subject) getPastEnd() {
	s.put("a", noise(100))
	for _, r := range [][2]int64{{0, 101}, {99, 2}, {100, 1}, {101, 0}, {101, -1}, {4096, 1}, {0, 1 << 50}} {
		s.wantGetError("a", r[0], r[1], io.ErrUnexpectedEOF)
	}
	s.put("empty")
	s.wantGetError("empty", 0, 1, io.ErrUnexpectedEOF)
	s.wantGetError("empty", 1, -1, io.ErrUnexpectedEOF)
}

func (s subject) getMissing() {
	s.put("data/a", noise(1))
	for _, length := range []int64{-1, 0, 1} {
		s.wantGetError("data/b", 0, length, fs.ErrNotExist)
		s.wantGetError("no/such/folder", 7, length, fs.ErrNotExist)
	}
	s.wantGetError("data/a", -1, 1, nil)
	s.wantGetError("data/a", 1, math.MaxInt64, nil)
}

func (s subject) listUnderPrefix() {
	s.wantList("")
	all := []storage.StoredObject{object("logs/1/a", 1), object("logs/1/b/c", 0), object("logs/10/a", 3), object("logs/a", 4), object("top", 5)}
	for _, o := range all {
		s.put(o.Key, noise(int(o.Size)))
	}
	s.wantList("", all...)
	s.wantList("logs/", all[:4]...)
	s.wantList("logs/1/", all[:2]...)
	s.wantList("log/")
}

func (s subject) listEnds() {
	s.put("logs/a")
	s.put("logs/b/c")
	for _, err := range s.store.List(s.t.Context(), "logs/") {
		if err != nil {
			s.t.Error(err)
		}
		break // the runtime panics if the store goes on
	}
	var results []error
	for _, err := range s.store.List(s.t.Context(), "logs") {
		results = append(results, err)
	}
	if len(results) != 1 || results[0] == nil {
		s.t.Errorf("List with no final slash yielded %v; want one error", results)
	}
}

func (s subject) deleteRemoves() {
	keys := []string{"top", "logs/1/a", "logs/1/b", "logs/2/a"}
	for _, key := range append(keys, "logs/2/kept") {
		s.put(key, noise(1))
	}
	s.delete()
	for range 2 {
		s.delete(append(keys, "top", "never/was/here")...)
	}
	s.wantGetError("logs/1/a", 0, 1, fs.ErrNotExist)
	s.wantList("", object("logs/2/kept", 1))
	s.put("logs/1/c", noise(2))
	s.wantList("logs/1/", object("logs/1/c", 2))
}

func (s subject) infoIsConstant() {
	info := s.store.Info()
	s.put("data/a", noise(9))
	if now := s.store.Info(); now != info || info.URL == "" {
		s.t.Errorf("Info = %+v, and then %+v", info, now)
	}
	if info.Files == nil {
		return
	}
	file, err := info.Files.Open("data/a")
	if err != nil {
		s.t.Fatalf("a key is not the file of that name: %v", err)
	}
	defer file.Close()
	if got, err := io.ReadAll(io.NewSectionReader(file, 0, math.MaxInt32)); err != nil || !bytes.Equal(got, noise(9)) {
		s.t.Errorf("the file holds %q, %v; want the object", got, err)
	}
}
