package objstore

import (
	"crypto/md5" //nolint:gosec // Content-MD5 guards against damage, not forgery
	"encoding/base64"
	"hash"
	"hash/crc32"
	"io"
	"slices"
)

// upload reads the parts of an object as one body, without joining them.
type upload struct {
	parts [][]byte
	ends  []int64 // where each part ends
	size  int64
}

func newUpload(parts [][]byte) *upload {
	u := &upload{parts: parts, ends: make([]int64, len(parts))}
	for i, part := range parts {
		u.size += int64(len(part))
		u.ends[i] = u.size
	}
	return u
}

func (u *upload) ReadAt(buffer []byte, offset int64) (int, error) {
	var read int
	index, _ := slices.BinarySearch(u.ends, offset+1)
	for ; read < len(buffer); index++ {
		if index == len(u.parts) {
			return read, io.EOF
		}
		start := u.ends[index] - int64(len(u.parts[index]))
		read += copy(buffer[read:], u.parts[index][offset+int64(read)-start:])
	}
	return read, nil
}

func (u *upload) crc32c() string { return u.checksum(crc32.New(crc32.MakeTable(crc32.Castagnoli))) }

func (u *upload) md5() string { return u.checksum(md5.New()) } //nolint:gosec // see the import

func (u *upload) checksum(sum hash.Hash) string {
	for _, part := range u.parts {
		sum.Write(part)
	}
	return base64.StdEncoding.EncodeToString(sum.Sum(nil))
}
