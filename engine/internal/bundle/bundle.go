// Package bundle is the stored form of the catalog's journal. Each object of the journal is one bundle, and each trailing
// copy of a log begins with one. The package is pure: it does no I/O.
//
//	"PJNL", u32 version, u32 size of the JSON, u32 CRC-32C of the JSON, the JSON of a [Bundle]
package bundle

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/object"
)

const (
	magic      = "PJNL"
	version    = 1
	headerSize = 16
)

// A Bundle has either deltas and decisions, or one page of a dump.
type Bundle struct {
	Incarnation int64           `json:"incarnation"`
	Deltas      []catalog.Delta `json:"deltas,omitempty"`
	// Decisions has commits that no delta had yet. Each is an encoded [catalog.Decision].
	Decisions []json.RawMessage `json:"decisions,omitempty"`

	Page catalog.Page `json:"page,omitempty"`
	// Dump is set in the bundle that has a dump's last page.
	Dump *Dump `json:"dump,omitempty"`
}

// A Dump is a snapshot or a seal: all the rows of a set of tables.
type Dump struct {
	Cluster string `json:"cluster"`
	// After is the last delta that was cut before the dump began, at Time. The rows are as of one moment only once the deltas
	// after it have been applied, up to the number Through at least.
	After   catalog.Link `json:"after"`
	Time    int64        `json:"time"`
	Through int64        `json:"through"`
	// Parts counts the pages that are in objects of their own.
	Parts int64 `json:"parts"`
}

// Encode returns the stored form.
func (b Bundle) Encode() [][]byte {
	text, _ := json.Marshal(b) // each decision is JSON, and nothing else could fail
	header := []byte(magic)
	for _, field := range []uint32{version, uint32(len(text)), object.Checksum(text)} {
		header = binary.BigEndian.AppendUint32(header, field)
	}
	return [][]byte{header, text}
}

// Begins reports whether a file begins with a bundle.
func Begins(file []byte) bool { return bytes.HasPrefix(file, []byte(magic)) }

// Decode returns the bundle with which a file begins, and the bundle's size.
func Decode(file []byte) (b Bundle, size int64, _ error) {
	if len(file) < headerSize || !Begins(file) {
		return b, 0, fmt.Errorf("%w: it does not begin with a bundle of the journal", object.ErrDamaged)
	}
	field := func(n int) uint32 { return binary.BigEndian.Uint32(file[4*n:]) }
	size = headerSize + int64(field(2))
	switch {
	case size > int64(len(file)) || object.Checksum(file[headerSize:size]) != field(3):
		return b, 0, fmt.Errorf("%w: its bundle of the journal fails its checksum", object.ErrDamaged)
	case field(1) != version:
		// The checksum does not cover the version, so this may be damage too.
		return b, 0, fmt.Errorf("%w, or %w: journal version %d needs a newer Pico", object.ErrDamaged, errors.ErrUnsupported, field(1))
	}
	if err := json.Unmarshal(file[headerSize:size], &b); err != nil {
		return b, 0, fmt.Errorf("%w: %w", object.ErrDamaged, err)
	}
	return b, size, nil
}
