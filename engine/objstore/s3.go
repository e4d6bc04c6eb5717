package objstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/engine/storage"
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
	useMD5 bool // the store refuses CRC-32C
	// deletesVersions is set for a store that keeps versions though nobody has asked it to.
	deletesVersions bool
	warnings        []string

	puts, gets hedger
}

func (s *s3Store) Info() storage.StoreInfo { return s.info }

func (s *s3Store) Put(ctx context.Context, key string, parts [][]byte) error {
	if err := checkKeys(ctx, key); err != nil {
		return err
	}
	_, err := hedged(ctx, &s.puts, totalSize(parts), func(ctx context.Context) (*s3.PutObjectOutput, error) {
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
		// A reader each: the transport may still be using the last attempt's.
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
	// HTTP has no empty range. Where the result may be empty, the byte before it
	// tells the object's end from a place past it.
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
		switch answer := answerOf(err); {
		case answer.code == "NoSuchKey":
			return verdict{fs.ErrNotExist}
		case answer.status == http.StatusRequestedRangeNotSatisfiable:
			if offset == 0 && length <= 0 {
				return nil // an empty object
			}
			return verdict{fmt.Errorf("the object has no byte %d: %w", first, io.ErrUnexpectedEOF)}
		case err != nil:
			return err
		}
		defer output.Body.Close()
		data, err = readAnswer(output, first, offset, length, allow)
		return err
	})
	return data, err
}

// readAnswer reads the body of a GET that asked for the bytes from first on.
func readAnswer(output *s3.GetObjectOutput, first, offset, length int64, allow func(int64)) ([]byte, error) {
	start, end, size, ok := answeredRange(output)
	if !ok {
		return nil, verdict{errRangeIgnored}
	}
	length, err := resultLength(offset, length, size)
	if err != nil {
		return nil, verdict{err}
	}
	if length == 0 {
		return []byte{}, nil
	}
	if start != first || end != offset+length {
		return nil, verdict{errRangeIgnored}
	}
	allow(length)
	data := make([]byte, end-start)
	if _, err := io.ReadFull(output.Body, data); err != nil {
		return nil, fmt.Errorf("the answer was cut short: %w", err)
	}
	return data[offset-first:], nil
}

// answeredRange is which half-open range a body holds, of how large an object.
func answeredRange(output *s3.GetObjectOutput) (start, end, size int64, ok bool) {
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
				// This also skips the "folder/" markers that consoles make.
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

// Delete sends a request for each key. DeleteObjects would be fewer, but it needs
// a checksum that some stores refuse, and deletes cost nothing.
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
