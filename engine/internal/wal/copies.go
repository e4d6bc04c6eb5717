package wal

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/vfs"
)

var copyKey = regexp.MustCompile(`/(\d{20})-(\d{20})\.trail$`)

// A Copy is one object of a log's trailing copy: the frames of the confirmed entries from First to Last, end to end.
// A copy with no frames has a First of Last + 1, and shows only that entry Last was confirmed.
type Copy struct{ First, Last int64 }

// Key names the copy's object.
func (c Copy) Key(id ID) string {
	return fmt.Sprintf("%s%020d-%020d.trail", id.Prefix(), c.First, c.Last)
}

// KeysOf names the copies' objects.
func KeysOf(id ID, copies []Copy) (keys []string) {
	for _, c := range copies {
		keys = append(keys, c.Key(id))
	}
	return keys
}

// IsCompanion reports whether a key of a log names a copy or a staged object. Both are in the data store, wherever the log is.
func IsCompanion(key string) bool {
	return copyKey.MatchString(key) || strings.HasSuffix(key, StagedSuffix)
}

// CopiesAmong returns the copies that some of a log's keys name, in order of their last entries.
func CopiesAmong(keys []string) (copies []Copy) {
	for _, key := range keys {
		if match := copyKey.FindStringSubmatch(key); match != nil {
			first, _ := strconv.ParseInt(match[1], 10, 64)
			last, _ := strconv.ParseInt(match[2], 10, 64)
			copies = append(copies, Copy{first, last})
		}
	}
	slices.SortFunc(copies, func(a, b Copy) int { return cmp.Compare(a.Last, b.Last) })
	return copies
}

// FrameSize is how many bytes an entry that has been written adds to a copy.
func (e *Entry) FrameSize() int64 { return vfs.SizeOf(e.frame) }

// JoinFrames returns the content of a copy of entries that have been written.
func JoinFrames(entries []*Entry) (parts [][]byte) {
	for _, e := range entries {
		parts = append(parts, e.frame...)
	}
	return parts
}

// ReadCopies yields the entries that the copies have after the given number, several at a time, and stops at the first
// entry that none has. Their staged batches are not loaded. An error ends the sequence.
func ReadCopies(ctx context.Context, id ID, store Store, copies []Copy, after int64) iter.Seq2[[]*Entry, error] {
	return func(yield func([]*Entry, error) bool) {
		for _, c := range copies {
			if c.Last <= after || c.First > after+1 {
				continue
			}
			entries, err := object.RereadIfDamaged(func() ([]*Entry, error) { return readCopy(ctx, id, store, c) })
			if err != nil {
				yield(nil, err)
				return
			}
			if !yield(entries[after+1-c.First:], nil) {
				return
			}
			after = c.Last
		}
	}
}

func readCopy(ctx context.Context, id ID, store Store, c Copy) ([]*Entry, error) {
	entries, err := ReadFrames(ctx, store, c.Key(id))
	if err == nil && (int64(len(entries)) != c.Last-c.First+1 || entries[0].Number != c.First) {
		err = fmt.Errorf("%w: %s lacks some of the entries that its name gives", object.ErrDamaged, c.Key(id))
	}
	return entries, err
}

// ReadFrames reads the entries in an object of any log. With an error it returns those before the damage.
func ReadFrames(ctx context.Context, store Store, key string) (entries []*Entry, _ error) {
	file, err := store.Get(ctx, key, 0, -1)
	if err != nil {
		return nil, err
	}
	if !IsFrame(file) {
		return nil, fmt.Errorf("%w: %s does not begin with a frame", object.ErrDamaged, key)
	}
	for entry, err := range Frames(file) {
		if err != nil {
			return entries, fmt.Errorf("%s: %w", key, err)
		}
		entries = append(entries, entry)
	}
	return entries, nil
}
