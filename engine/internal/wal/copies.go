package wal

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/bundle"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/vfs"
)

// CopyName is the pattern of the last part of a copy's key.
const CopyName = `(\d{20})-(\d{20})-(\d+)(-last)?\.trail`

var copyKey = regexp.MustCompile(`/` + CopyName + `$`)

// A Copy is one object of a log's trailing copy: a bundle of the journal, and then the frames of the confirmed entries from First
// to Last, end to end. A copy with no frames has a First of Last + 1, and shows only that entry Last was confirmed.
type Copy struct {
	First, Last int64
	// Attempt counts the log's PUTs of copies from 1, so that no key is given two contents. It is 0 from [CopyRows].
	Attempt int64
	// Closing is set if the log's writer had stopped, and so has acknowledged no later entry.
	Closing bool
}

// Key names the copy's object.
func (c Copy) Key(id ID) string {
	var closing string
	if c.Closing {
		closing = "-last"
	}
	return fmt.Sprintf("%s%020d-%020d-%d%s.trail", id.Prefix(), c.First, c.Last, c.Attempt, closing)
}

// KeysOf names the copies' objects.
func KeysOf(id ID, copies []Copy) (keys []string) {
	for _, c := range copies {
		keys = append(keys, c.Key(id))
	}
	return keys
}

// CopiesAmong returns the copies that some of a log's keys name, in order of their last entries.
func CopiesAmong(keys []string) (copies []Copy) {
	for _, key := range keys {
		if match := copyKey.FindStringSubmatch(key); match != nil {
			first, _ := strconv.ParseInt(match[1], 10, 64)
			last, _ := strconv.ParseInt(match[2], 10, 64)
			attempt, _ := strconv.ParseInt(match[3], 10, 64)
			copies = append(copies, Copy{first, last, attempt, match[4] != ""})
		}
	}
	slices.SortFunc(copies, func(a, b Copy) int { return cmp.Compare(a.Last, b.Last) })
	return copies
}

// FrameSize is how many bytes an entry that has been written adds to a copy.
func (e *Entry) FrameSize() int64 { return vfs.SizeOf(e.frame) }

// JoinFrames returns the frames of entries that have been written.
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

func readCopy(ctx context.Context, id ID, store Store, c Copy) (entries []*Entry, _ error) {
	file, err := store.Get(ctx, c.Key(id), 0, -1)
	if err != nil {
		return nil, err
	}
	for entry, err := range Frames(file) {
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.Key(id), err)
		}
		entries = append(entries, entry)
	}
	if int64(len(entries)) != c.Last-c.First+1 || entries[0].Number != c.First {
		return nil, fmt.Errorf("%w: %s lacks some of the entries that its name gives", object.ErrDamaged, c.Key(id))
	}
	return entries, nil
}

// CopyRows puts the entries that the catalog has of a row log in the log's trailing copy. The log's writer has stopped.
func CopyRows(ctx context.Context, db catalog.Entries, log catalog.Log, store Store) error {
	id, err := ParseID(log.ID)
	if err != nil {
		return err
	}
	for entries, err := range ReadRows(ctx, id, db, log) {
		if err == nil {
			c := Copy{First: entries[0].Number, Last: entries[len(entries)-1].Number}
			err = store.Put(ctx, c.Key(id), append(bundle.Bundle{}.Encode(), JoinFrames(entries)...))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
