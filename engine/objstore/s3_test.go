package objstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
)

func TestS3Contract(t *testing.T) {
	storetest.Contract(t, func(t *testing.T) storage.Store { return unhedged(open(t, plainS3(t).storeURL())) })
}

// unhedged sends no second copies, as a late one can bring back an object that a test has deleted.
func unhedged(store storage.Store) storage.Store {
	store.(*s3Store).puts.debt = math.MaxInt32
	return store
}

// wantNoMeaning checks for a failure that says nothing about the object.
func wantNoMeaning(t *testing.T, err error) {
	t.Helper()
	if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a plain failure", err)
	}
}

func TestUploadIsItsPartsEndToEnd(t *testing.T) {
	parts := [][]byte{nil, []byte("one"), nil, nil, []byte("2"), []byte("three"), nil}
	body := newUpload(parts)
	checktest.NoError(t, iotest.TestReader(io.NewSectionReader(body, 0, body.size), bytes.Join(parts, nil)))
}

func TestRequestsSuitEveryStore(t *testing.T) {
	for name, start := range map[string]func(*testing.T) *fakeS3{"http": plainS3, "https": trustedS3} {
		t.Run(name, func(t *testing.T) {
			fake := start(t)
			store := fake.open(t)
			fake.serve(func(w http.ResponseWriter, r *http.Request) {
				for header, want := range map[string]string{
					"Expect": "", "Accept-Encoding": "", "Content-Encoding": "", "X-Amz-Trailer": "", "Content-Md5": "",
					"X-Amz-Content-Sha256": "UNSIGNED-PAYLOAD",
				} {
					if got := r.Header.Get(header); got != want {
						t.Errorf("%s has %s: %q, want %q", r.Method, header, got, want)
					}
				}
				// The check value of CRC-32C is 0xE3069283.
				if got := r.Header.Get("X-Amz-Checksum-Crc32c"); r.ContentLength == 9 && got != "4waSgw==" {
					t.Errorf("checksum %q", got)
				}
				fake.honest.ServeHTTP(w, r)
			})
			checktest.NoError(t, store.Put(t.Context(), "small", [][]byte{[]byte("1234"), []byte("56789")}), put(t, store, "large", strings.Repeat("x", 3<<20)))
			_, err := store.Get(t.Context(), "large", 1, 1)
			checktest.NoError(t, err, store.Delete(t.Context(), []string{"large"}))
		})
	}
}

func TestPassingFaultsAreRetried(t *testing.T) {
	for name, fault := range map[string]http.HandlerFunc{
		"slow down":   refuse(http.StatusServiceUnavailable, "SlowDown"),
		"bad digest":  refuse(http.StatusBadRequest, "BadDigest"),
		"too many":    reply(http.StatusTooManyRequests, ""),
		"bad gateway": reply(http.StatusBadGateway, "<html>"),
		"hang up":     hangUp,
	} {
		t.Run(name, func(t *testing.T) {
			fake := plainS3(t)
			store := fake.open(t)
			for range 10 { // more than the SDK's quota of retries would allow
				fake.serve(fault)
				wantNoMeaning(t, put(t, store, "b", "again"))
				if got := fake.requests.Load(); got != int64(store.retry.attempts) {
					t.Fatalf("%d requests", got)
				}
			}
			fake.serveFirst(2, fault)
			checktest.NoError(t, put(t, store, "b", "again"))
			fake.serveFirst(2, fault)
			if data, err := store.Get(t.Context(), "b", 0, -1); string(data) != "again" {
				t.Errorf("Get = %q, %v", data, err)
			}
			fake.serveFirst(2, fault)
			checktest.NoError(t, store.Delete(t.Context(), []string{"a"}))
			fake.serveFirst(2, fault)
			if keys, err := listKeys(t, store); err != nil || !slices.Equal(keys, []string{"b"}) {
				t.Errorf("List = %q, %v", keys, err)
			}
		})
	}
}

func TestCutBodyIsRetriedAndIsNotAShortObject(t *testing.T) {
	fake := plainS3(t)
	store := fake.open(t)
	fake.serveFirst(2, halfBody(hangUp))
	if data, err := store.Get(t.Context(), "a", 0, 4); string(data) != "text" || cap(data) != 4 {
		t.Errorf("Get = %q of capacity %d, %v", data, cap(data), err)
	}
	fake.serve(halfBody(hangUp))
	_, err := store.Get(t.Context(), "a", 0, 4)
	wantNoMeaning(t, err)
}

func TestStalledCallsEnd(t *testing.T) {
	for _, fault := range []http.HandlerFunc{stall, halfBody(stall)} {
		fake := plainS3(t)
		store := fake.open(t)
		ctx, cancel := context.WithCancel(t.Context())
		fake.serve(func(w http.ResponseWriter, r *http.Request) { cancel(); fault(w, r) })
		if _, err := store.Get(ctx, "a", 0, 4); !errors.Is(err, context.Canceled) {
			t.Errorf("Get with an ending context = %v", err)
		}
		fake.serve(fault)
		store.retry.timeout = 5 * time.Millisecond
		_, err := store.Get(t.Context(), "a", 0, 4)
		wantNoMeaning(t, err)
	}
}

func TestDeadlineGrowsWithSizeAndAttempt(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		for size, want := range map[int64][]float64{0: {2, 4, 8, 16}, 8 << 20: {10, 20, 40, 80}} {
			var got []float64
			wantNoMeaning(t, defaultRetryPolicy().do(t.Context(), "wait", func(ctx context.Context, allow func(int64)) error {
				start := time.Now()
				allow(size)
				<-ctx.Done()
				got = append(got, time.Since(start).Round(time.Second).Seconds())
				return ctx.Err()
			}))
			if !slices.Equal(got, want) {
				t.Errorf("%d bytes had %v seconds, want %v", size, got, want)
			}
		}
	})
}

func TestAPutThatIsDeniedOnceIsSentAgain(t *testing.T) {
	fake := plainS3(t)
	var puts atomic.Int64
	fake.serveIf(func(r *http.Request) bool { return r.Method == http.MethodPut && puts.Add(1)%2 == 1 }, refuse(http.StatusForbidden, "AccessDenied"))
	checktest.NoError(t, put(t, open(t, fake.storeURL()), "a", "text"))
	if got := puts.Load(); got != 4 {
		t.Errorf("%d PUTs for the probe and one object", got)
	}
}

func TestRefusalsAreFinalAndAreNotMissingObjects(t *testing.T) {
	fake := plainS3(t)
	store := fake.open(t)
	for _, refusal := range []http.HandlerFunc{
		refuse(http.StatusNotFound, "NoSuchBucket"),
		refuse(http.StatusForbidden, "AccessDenied"),
		reply(http.StatusNotFound, "<html>no such route</html>"),
		reply(http.StatusNotFound, ""),
	} {
		fake.serve(refusal)
		_, getErr := store.Get(t.Context(), "a", 0, 4)
		_, listErr := listKeys(t, store)
		for _, err := range []error{getErr, listErr, store.Delete(t.Context(), []string{"a"})} {
			wantNoMeaning(t, err)
		}
		if got := fake.requests.Load(); got != 3 {
			t.Errorf("%d requests for 3 calls", got)
		}
	}
}

func TestWrongRangeIsDetected(t *testing.T) {
	fake := plainS3(t)
	store := fake.open(t)
	for _, fault := range []http.HandlerFunc{fake.ignoreRange, func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Range", "bytes=0-2")
		fake.honest.ServeHTTP(w, r)
	}} {
		fake.serve(fault)
		for _, r := range [][2]int64{{1, 3}, {0, 2}, {2, -1}} {
			if data, err := store.Get(t.Context(), "a", r[0], r[1]); !errors.Is(err, errRangeIgnored) {
				t.Errorf("Get%v = %q, %v", r, data, err)
			}
		}
	}
}

func listing(next string, keys ...string) string {
	body := fmt.Sprintf("<ListBucketResult><IsTruncated>%t</IsTruncated><NextContinuationToken>%s</NextContinuationToken>", next != "", next)
	for _, key := range keys {
		body += "<Contents><Key>pre/fix/" + key + "</Key><Size>1</Size></Contents>"
	}
	return body + "</ListBucketResult>"
}

func TestListFollowsPages(t *testing.T) {
	fake := plainS3(t)
	store := fake.open(t)
	pages := map[string]string{"": listing("2", "z", "", "folder/"), "2": listing("3"), "3": listing("", "a", "tmp/probe")}
	fake.serve(func(w http.ResponseWriter, r *http.Request) {
		reply(http.StatusOK, pages[r.FormValue("continuation-token")])(w, r)
	})
	if keys, err := listKeys(t, store); err != nil || !slices.Equal(keys, []string{"z", "a"}) {
		t.Errorf("List = %q, %v", keys, err)
	}
}

func TestBrokenListingIsNotAShortOne(t *testing.T) {
	fake := plainS3(t)
	store := fake.open(t)
	for _, body := range []string{
		"", "<html></html>", listing("for ever"),
		strings.TrimSuffix(listing("", "a"), "</ListBucketResult>"),
		"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>",
	} {
		fake.serve(reply(http.StatusOK, body))
		_, err := listKeys(t, store)
		wantNoMeaning(t, err)
	}
}

func TestDeletesAreSingleAndBounded(t *testing.T) {
	fake := plainS3(t)
	store := fake.open(t)
	var active atomic.Int64
	full := make(chan struct{})
	fake.serve(func(w http.ResponseWriter, r *http.Request) {
		if active.Add(1) > concurrentDeletes || r.Method != http.MethodDelete {
			t.Errorf("%s, with %d requests active", r.Method, active.Load())
		}
		if strings.HasSuffix(r.URL.Path, fmt.Sprint("/", concurrentDeletes-1)) {
			close(full)
		}
		<-full
		active.Add(-1)
		refuse(http.StatusNotFound, "NoSuchKey")(w, r)
	})
	var keys []string
	for i := range 100 {
		keys = append(keys, fmt.Sprint(i))
	}
	checktest.NoError(t, store.Delete(t.Context(), keys))
	if got := fake.requests.Load(); got != 100 {
		t.Errorf("%d requests for 100 keys", got)
	}
}
