// Package storage declares the object store that the engine keeps records in. Package objstore implements it.
// It has only types and constants. It is Pico's own; package engine has the names that are promised.
package storage

import (
	"context"
	"iter"
	"time"

	"github.com/pico/pico/engine/vfs"
)

// Every key that Pico writes begins with one of these.
const (
	DataPrefix    = "data/"
	LogPrefix     = "logs/"
	StampPrefix   = "markers/"
	JournalPrefix = "journal/"
	// AsidePrefix begins the keys of the records that a restore of format 1 has set aside. No engine reads or deletes them.
	AsidePrefix = "set-aside/"
)

// Store holds objects: immutable bytes under slash-separated keys. Package
// objstore has one for a directory, for S3 and for memory.
//
// It is safe for concurrent use. A call ends when its context does, and does
// not hang for ever without one. After any error from Put or Delete the outcome
// is unknown, and may still change later.
type Store interface {
	// Put stores the parts, end to end, as one object. Once it returns nil the
	// object is durable and can be read and listed; no reader ever sees part of
	// it. The engine may put the same bytes under one key again, even at the same
	// time, and so may the store: a late copy can bring back an object that has been
	// deleted. Put does not change the parts, and the engine never does either.
	Put(ctx context.Context, key string, parts [][]byte) error

	// Get returns length bytes of an object from offset on, or with a negative
	// length all the rest. The caller owns them. A range that passes the object's
	// end is an error that matches [io.ErrUnexpectedEOF], never a short result. A
	// missing object, and nothing else, is an error that matches [fs.ErrNotExist].
	Get(ctx context.Context, key string, offset, length int64) ([]byte, error)

	// List yields every object under prefix, which is empty or ends in a slash, at
	// any depth and in any order. An error ends the sequence.
	List(ctx context.Context, prefix string) iter.Seq2[StoredObject, error]

	// Delete removes objects. A key that does not exist is no error.
	Delete(ctx context.Context, keys []string) error

	// Info describes the store. It never changes.
	Info() StoreInfo
}

// StoredObject is one line of a listing.
type StoredObject struct {
	Key  string
	Size int64
}

// StoreInfo is what the engine needs to know about a [Store] to keep a log in it.
type StoreInfo struct {
	// URL opens the same store again from any working directory. It holds no
	// secret, and no setting that leaves the place unchanged.
	URL string
	// Files is set if each key is the file of that name in a local directory. A
	// log there is appended to segment files, not put as an object per entry, so a
	// Store that wraps another and must see every byte leaves this nil.
	Files vfs.FS
	// BatchInterval is the least time between two log writes that are not full.
	// It is set where requests cost money.
	BatchInterval time.Duration
}
