package groupsql

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/meta/internal/db"
)

// maxNoteBytes is the size from which a commit is not deferred.
const maxNoteBytes = 64 << 10

var errMalformedNote = fmt.Errorf("%w: a deferred commit of offsets cannot be decoded", core.ErrDamaged)

// encodeNote encodes a commit of offsets for a [db.Note], with signed varints. A text is its length, and then its bytes.
//
//	the note's body, as a text:  group id, Unix milliseconds, and for each offset: stream, offset, leader epoch, metadata
func encodeNote(change group.Change) []byte {
	body := make([]byte, 0, 16+len(change.GroupID)+12*len(change.Offsets))
	body = binary.AppendVarint(appendText(body, change.GroupID), change.Time.UnixMilli())
	for _, o := range change.Offsets {
		for _, number := range [...]int64{int64(o.Stream), o.Offset, int64(o.LeaderEpoch)} {
			body = binary.AppendVarint(body, number)
		}
		body = appendText(body, o.Metadata)
	}
	return appendText(make([]byte, 0, len(body)+binary.MaxVarintLen32), body)
}

func appendText[T string | []byte](to []byte, text T) []byte {
	return append(binary.AppendVarint(to, int64(len(text))), text...)
}

// A noteReader fails its session if the bytes are malformed.
type noteReader struct {
	s    *db.Session
	rest []byte
}

func (r *noteReader) more() bool { return len(r.rest) > 0 && !r.s.Failed() }

func (r *noteReader) number() int64 {
	number, size := binary.Varint(r.rest)
	if size <= 0 {
		r.s.Fail(errMalformedNote)
	}
	r.rest = r.rest[max(size, 0):]
	return number
}

func (r *noteReader) text() (text []byte) {
	length := r.number()
	if length < 0 || length > int64(len(r.rest)) {
		r.s.Fail(errMalformedNote)
		return nil
	}
	text, r.rest = r.rest[:length], r.rest[length:]
	return text
}

// ApplyNotes implements [db.Options.ApplyNotes]. It saves each group's last offset in each partition.
func ApplyNotes(s *db.Session, notes []byte) {
	var bodies [][]byte
	for in := (noteReader{s, notes}); in.more(); {
		bodies = append(bodies, in.text())
	}
	saved := map[string]map[catalog.StreamID]bool{}
	for _, body := range slices.Backward(bodies) {
		in := noteReader{s, body}
		change := group.Change{GroupID: string(in.text()), Time: time.UnixMilli(in.number())}
		streams := saved[change.GroupID]
		if streams == nil {
			streams = map[catalog.StreamID]bool{}
			saved[change.GroupID] = streams
			createGroup(s, change.GroupID, change.Time)
		}
		for in.more() {
			o := group.Offset{Stream: catalog.StreamID(in.number()), Offset: in.number(), LeaderEpoch: int32(in.number())}
			if metadata := in.text(); !streams[o.Stream] {
				o.Metadata, streams[o.Stream] = string(metadata), true
				change.Offsets = append(change.Offsets, o)
			}
		}
		saveOffsets(s, change)
	}
}
