package objstore

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"math"
	"strings"

	"github.com/pico/pico/engine/vfs"
)

// Two top-level names in every store are not keys, and no listing shows them.
const (
	temporaryFolder = vfs.TemporaryFolder // objects that are being written, and Open's probes
	lockFile        = "lock"              // the engine's fence in a directory
)

func temporaryName() string { return vfs.TemporaryPrefix + rand.Text() }

func isKey(name string) bool {
	top, _, _ := strings.Cut(name, "/")
	return fs.ValidPath(name) && name != "." && top != temporaryFolder && top != lockFile
}

// Every store begins each call with checkKeys, checkGet or checkList, so that all stores reject the same arguments.
func checkKeys(ctx context.Context, keys ...string) error {
	for _, key := range keys {
		if !isKey(key) {
			return fmt.Errorf("%q is not an object key: %w", key, fs.ErrInvalid)
		}
	}
	return ctx.Err()
}

func checkGet(ctx context.Context, key string, offset, length int64) error {
	if offset < 0 || length > math.MaxInt64-offset {
		return fmt.Errorf("get %s: %d bytes at offset %d is not a range: %w", key, length, offset, fs.ErrInvalid)
	}
	return checkKeys(ctx, key)
}

func checkList(ctx context.Context, prefix string) error {
	if folder, ok := strings.CutSuffix(prefix, "/"); prefix != "" && (!ok || !isKey(folder)) {
		return fmt.Errorf("%q is not a key prefix that ends in a slash: %w", prefix, fs.ErrInvalid)
	}
	return ctx.Err()
}

// resultLength is how many bytes a Get returns from an object of the given size.
func resultLength(offset, length, size int64) (int64, error) {
	if end := offset + max(length, 0); end > size {
		return 0, fmt.Errorf("the object has %d bytes, not %d: %w", size, end, io.ErrUnexpectedEOF)
	}
	if length < 0 {
		return size - offset, nil
	}
	return length, nil
}
