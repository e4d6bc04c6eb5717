package journal

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/pico/pico/engine/storage"
)

// The kinds of object in the journal.
const (
	// deltasKind has the deltas from first to last. If it has only decisions, first is last + 1.
	deltasKind = "deltas"
	// A snapshotKind or sealKind is the last page of a dump that began after the delta first, and ended before the delta last.
	snapshotKind, sealKind = "snapshot", "seal"
	// partKind is the page with the number last of the dump that has the same first and token.
	partKind = "part"
)

var keyPattern = regexp.MustCompile(`^` + storage.JournalPrefix + `(\d{20})/(\d{20})-(\d{20})-([A-Z2-7]{26})\.(deltas|snapshot|seal|part)$`)

// A key names an object of the journal. Its token is random, so no key is ever given two contents.
type key struct {
	incarnation, first, last int64
	token, kind              string
}

func (k key) String() string {
	return fmt.Sprintf("%s%020d/%020d-%020d-%s.%s", storage.JournalPrefix, k.incarnation, k.first, k.last, k.token, k.kind)
}

func (k key) part(number int64) key { return key{k.incarnation, k.first, number, k.token, partKind} }

// endedKey names the empty object with which a restore ends an incarnation. It stays for as long as there is a journal.
func endedKey(incarnation int64) string {
	return fmt.Sprintf("%s%020d/ended", storage.JournalPrefix, incarnation)
}

// A listing is the journal's objects, in order of incarnation and then of first.
type listing []key

func list(ctx context.Context, store storage.Store) (all listing, _ error) {
	for found, err := range store.List(ctx, storage.JournalPrefix) {
		if err != nil {
			return nil, fmt.Errorf("list the journal: %w", err)
		}
		if match := keyPattern.FindStringSubmatch(found.Key); match != nil {
			number := func(i int) int64 {
				n, _ := strconv.ParseInt(match[i], 10, 64)
				return n
			}
			all = append(all, key{number(1), number(2), number(3), match[4], match[5]})
		}
	}
	slices.SortFunc(all, func(a, b key) int {
		return cmp.Or(cmp.Compare(a.incarnation, b.incarnation), cmp.Compare(a.first, b.first), cmp.Compare(a.last, b.last), cmp.Compare(a.token, b.token))
	})
	return all, nil
}

// ListKeys lists the keys of the journal's deltas and dumps.
func ListKeys(ctx context.Context, store storage.Store) ([]string, error) {
	all, err := list(ctx, store)
	return all.names(), err
}

func (l listing) where(wanted func(key) bool) listing {
	return slices.DeleteFunc(slices.Clone(l), func(k key) bool { return !wanted(k) })
}

func (l listing) names() (names []string) {
	for _, k := range l {
		names = append(names, k.String())
	}
	return names
}

func (l listing) of(incarnation int64) listing {
	return l.where(func(k key) bool { return k.incarnation == incarnation })
}

func (l listing) newest(kind string) (k key, found bool) {
	for _, k := range slices.Backward(l) {
		if k.kind == kind {
			return k, true
		}
	}
	return key{}, false
}

// lastDelta is the highest number of a delta that any of the objects shows to have been cut.
func (l listing) lastDelta() (last int64) {
	for _, k := range l {
		if k.kind != partKind {
			last = max(last, k.last)
		}
	}
	return last
}

// unbrokenThrough is how far the deltas go on without a hole after the number after.
func (l listing) unbrokenThrough(after int64) int64 {
	for _, k := range l {
		if k.kind == deltasKind && k.first <= after+1 {
			after = max(after, k.last)
		}
	}
	return after
}
