package objstore

import (
	"context"
	"crypto/md5" //nolint:gosec // Content-MD5 guards against damage, not forgery
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"io/fs"
	"iter"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/vfs"
)

const (
	concurrentDeletes = 16
	listPageBytes     = 1 << 20 // generous for a thousand keys
	maxObjectBytes    = 5 << 30 // what one PUT can have stored
)

var (
	errRangeIgnored = errors.New("the store does not honour the Range header")
	errBadListing   = errors.New("the store's answer is not a complete S3 listing")
)

type s3Store struct {
	info   storage.StoreInfo
	client *s3.Client
	bucket *string
	prefix string // empty, or ends in a slash
	retry  retryPolicy
	useMD5 bool // the store rejects CRC-32C
	// deletesVersions is set for a store that keeps old versions in every bucket, as Backblaze B2 does.
	deletesVersions bool
	warnings        []string

	puts, gets hedger
}

func (s *s3Store) Info() storage.StoreInfo { return s.info }

func (s *s3Store) Put(ctx context.Context, key string, parts [][]byte) error {
	if err := checkKeys(ctx, key); err != nil {
		return err
	}
	_, err := hedged(ctx, &s.puts, vfs.SizeOf(parts), func(ctx context.Context) (*s3.PutObjectOutput, error) {
		return s.put(ctx, key, parts)
	})
	return err
}

func (s *s3Store) put(ctx context.Context, key string, parts [][]byte) (stored *s3.PutObjectOutput, _ error) {
	body := newUpload(parts)
	template := s3.PutObjectInput{Bucket: s.bucket, Key: new(s.prefix + key), ContentLength: new(body.size)}
	// Given a checksum, the SDK sends it as a plain header and not with aws-chunked.
	if s.useMD5 {
		template.ContentMD5 = new(body.md5())
	} else {
		template.ChecksumCRC32C = new(body.crc32c())
	}
	err := s.retry.do(ctx, "put "+key, func(ctx context.Context, allow func(int64)) (err error) {
		allow(body.size)
		input := template
		// Each attempt needs its own reader: the transport may still be using the previous one.
		input.Body = io.NewSectionReader(body, 0, body.size)
		stored, err = s.client.PutObject(ctx, &input)
		return err
	})
	return stored, err
}

func (s *s3Store) Get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	if err := checkGet(ctx, key, offset, length); err != nil {
		return nil, err
	}
	return hedged(ctx, &s.gets, length, func(ctx context.Context) ([]byte, error) { return s.get(ctx, key, offset, length) })
}

func (s *s3Store) get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	// HTTP cannot ask for an empty range. If the result may be empty, also ask for the byte before it, which shows
	// whether offset is at the object's end or past it.
	first := offset
	if length <= 0 && offset > 0 {
		first--
	}
	byteRange := fmt.Sprintf("bytes=%d-", first)
	if length >= 0 {
		byteRange += fmt.Sprint(max(first, offset+length-1))
	}
	var data []byte
	err := s.retry.do(ctx, "get "+key, func(ctx context.Context, allow func(int64)) error {
		output, err := s.client.GetObject(ctx, &s3.GetObjectInput{Bucket: s.bucket, Key: new(s.prefix + key), Range: &byteRange})
		switch answer := newS3Error(err); {
		case answer.code == "NoSuchKey":
			return finalError{fs.ErrNotExist}
		case answer.status == http.StatusRequestedRangeNotSatisfiable:
			if offset == 0 && length <= 0 {
				return nil // an empty object
			}
			return finalError{fmt.Errorf("the object has no byte %d: %w", first, io.ErrUnexpectedEOF)}
		case err != nil:
			return err
		}
		defer output.Body.Close()
		data, err = readResponse(output, first, offset, length, allow)
		return err
	})
	return data, err
}

// readResponse reads the body of a GET that asked for the bytes from first on.
func readResponse(output *s3.GetObjectOutput, first, offset, length int64, allow func(int64)) ([]byte, error) {
	start, end, size, ok := responseRange(output)
	if !ok {
		return nil, finalError{errRangeIgnored}
	}
	length, err := resultLength(offset, length, size)
	if err != nil {
		return nil, finalError{err}
	}
	if length == 0 {
		return []byte{}, nil
	}
	if start != first || end != offset+length {
		return nil, finalError{errRangeIgnored}
	}
	allow(length)
	data := make([]byte, end-start)
	if _, err := io.ReadFull(output.Body, data); err != nil {
		return nil, fmt.Errorf("the answer was cut short: %w", err)
	}
	return data[offset-first:], nil
}

// responseRange returns the half-open range that a response holds, and the size of the whole object.
func responseRange(output *s3.GetObjectOutput) (start, end, size int64, ok bool) {
	if output.ContentRange == nil {
		size = aws.ToInt64(output.ContentLength)
		end, ok = size, output.ContentLength != nil
	} else {
		_, err := fmt.Sscanf(*output.ContentRange, "bytes %d-%d/%d", &start, &end, &size)
		end++
		ok = err == nil && (output.ContentLength == nil || *output.ContentLength == end-start)
	}
	return start, end, size, ok && size >= 0 && size <= maxObjectBytes
}

func (s *s3Store) List(ctx context.Context, prefix string) iter.Seq2[storage.StoredObject, error] {
	return func(yield func(storage.StoredObject, error) bool) {
		if err := checkList(ctx, prefix); err != nil {
			yield(storage.StoredObject{}, err)
			return
		}
		for token, more := (*string)(nil), true; more; {
			page, err := s.listPage(ctx, prefix, token)
			if err != nil {
				yield(storage.StoredObject{}, err)
				return
			}
			for _, object := range page.Contents {
				// This also skips the empty "folder/" objects that web consoles create.
				key, ok := strings.CutPrefix(aws.ToString(object.Key), s.prefix)
				if ok && isKey(key) && !yield(storage.StoredObject{Key: key, Size: aws.ToInt64(object.Size)}, nil) {
					return
				}
			}
			token, more = page.NextContinuationToken, *page.IsTruncated
		}
	}
}

func (s *s3Store) listPage(ctx context.Context, prefix string, token *string) (page *s3.ListObjectsV2Output, _ error) {
	err := s.retry.do(ctx, fmt.Sprintf("list %q", prefix), func(ctx context.Context, allow func(int64)) (err error) {
		allow(listPageBytes)
		page, err = s.client.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: s.bucket, Prefix: new(s.prefix + prefix), ContinuationToken: token})
		if err != nil {
			return err
		}
		// The SDK reads an empty body, or any other XML, as an empty last page.
		next := aws.ToString(page.NextContinuationToken)
		if page.IsTruncated == nil || (*page.IsTruncated && (next == "" || next == aws.ToString(token))) {
			return errBadListing
		}
		return nil
	})
	return page, err
}

// Delete sends one request for each key. DeleteObjects would take fewer requests, but it needs a checksum that some
// stores reject, and S3 does not charge for deletes.
func (s *s3Store) Delete(ctx context.Context, keys []string) error {
	if err := checkKeys(ctx, keys...); err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentDeletes)
	for _, key := range keys {
		if groupCtx.Err() != nil {
			break
		}
		group.Go(func() error { return s.delete(groupCtx, key) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// delete falls back on a plain DELETE if the store refuses to delete a version, as under an object lock.
func (s *s3Store) delete(ctx context.Context, key string) error {
	if s.deletesVersions {
		err := s.deleteVersions(ctx, key)
		if failure, ok := errors.AsType[*s3Error](err); !ok || failure.transient() {
			return err
		}
	}
	return s.deleteObject(ctx, key, nil)
}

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
