//go:build linux

package benchmark

import (
	"bytes"
	"encoding/xml"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"
)

// A memoryBucket answers the four requests that Pico makes of S3. It computes no checksums and copies a body
// only from the socket, because it shares the cores with the node that is measured.
type memoryBucket struct {
	mu      sync.Mutex
	objects map[string][]byte
}

func newMemoryBucket() *memoryBucket { return &memoryBucket{objects: map[string][]byte{}} }

// release frees the objects at once, so that the next turn's objects reuse their memory.
func (b *memoryBucket) release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.objects)
	runtime.GC()
}

func isListing(r *http.Request) bool { return r.URL.Query().Has("list-type") }

func (b *memoryBucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	switch {
	case isListing(r):
		b.list(w, r.URL.Query().Get("prefix"), r.URL.Query().Get("continuation-token"))
	case key != "" && r.Method == http.MethodPut && r.ContentLength >= 0:
		b.put(w, r, key)
	case key != "" && r.Method == http.MethodGet:
		b.get(w, r, key)
	case key != "" && r.Method == http.MethodDelete:
		b.delete(w, key)
	default:
		refuse(w, http.StatusNotImplemented, "NotImplemented")
	}
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	_, _ = io.WriteString(w, "<Error><Code>"+code+"</Code></Error>")
}

func (b *memoryBucket) put(w http.ResponseWriter, r *http.Request, key string) {
	body := make([]byte, r.ContentLength)
	if _, err := io.ReadFull(r.Body, body); err != nil {
		refuse(w, http.StatusBadRequest, "IncompleteBody")
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.objects[key] = body
}

func (b *memoryBucket) get(w http.ResponseWriter, r *http.Request, key string) {
	b.mu.Lock()
	body, found := b.objects[key]
	b.mu.Unlock()
	if !found {
		refuse(w, http.StatusNotFound, "NoSuchKey")
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(body))
}

func (b *memoryBucket) delete(w http.ResponseWriter, key string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.objects, key)
	w.WriteHeader(http.StatusNoContent)
}

type listedObject struct {
	Key  string
	Size int
}

type listingPage struct {
	XMLName               xml.Name `xml:"ListBucketResult"`
	IsTruncated           bool
	NextContinuationToken string `xml:",omitempty"`
	Contents              []listedObject
}

// list has pages as long as S3's, since each page is a request that S3 bills.
func (b *memoryBucket) list(w http.ResponseWriter, prefix, after string) {
	const pageKeys = 1000
	var page listingPage
	b.mu.Lock()
	for key, body := range b.objects {
		if strings.HasPrefix(key, prefix) && key > after {
			page.Contents = append(page.Contents, listedObject{key, len(body)})
		}
	}
	b.mu.Unlock()
	slices.SortFunc(page.Contents, func(x, y listedObject) int { return strings.Compare(x.Key, y.Key) })
	if len(page.Contents) > pageKeys {
		page.Contents, page.IsTruncated, page.NextContinuationToken = page.Contents[:pageKeys], true, page.Contents[pageKeys-1].Key
	}
	_ = xml.NewEncoder(w).Encode(page) // the client may have gone
}
