package objstore

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/pico/pico/internal/awstest"
	"github.com/pico/pico/internal/checktest"
)

const accessKey = "pico-test"

// fakeS3 has one bucket, and serves it as well as a test lets it.
type fakeS3 struct {
	*httptest.Server
	honest   http.Handler
	handler  atomic.Pointer[http.HandlerFunc]
	requests atomic.Int64 // since serve
}

func newFakeS3(t *testing.T, start func(*httptest.Server)) *fakeS3 {
	awstest.Isolate(t, accessKey, secret)
	backend := s3mem.New()
	checktest.NoError(t, backend.CreateBucket("bucket"))
	fake := &fakeS3{honest: gofakes3.New(backend).Server()}
	fake.serve(fake.honest.ServeHTTP)
	fake.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fake.requests.Add(1)
		(*fake.handler.Load())(w, r)
	}))
	fake.Config.ErrorLog = log.New(io.Discard, "", 0)
	start(fake.Server)
	t.Cleanup(fake.Close)
	return fake
}

func plainS3(t *testing.T) *fakeS3 { return newFakeS3(t, (*httptest.Server).Start) }

func trustedS3(t *testing.T) *fakeS3 {
	fake := newFakeS3(t, (*httptest.Server).StartTLS)
	bundle := filepath.Join(t.TempDir(), "ca.pem")
	checktest.NoError(t, os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: fake.Certificate().Raw}), 0o600))
	t.Setenv("AWS_CA_BUNDLE", bundle)
	return fake
}

func (f *fakeS3) storeURL() string { return "s3://bucket/pre/fix?endpoint=" + f.URL }

// open returns a store that hardly waits between attempts, with "text" under "a".
func (f *fakeS3) open(t *testing.T) *s3Store {
	store := open(t, f.storeURL()).(*s3Store)
	store.retry.backoff.First = 1
	checktest.NoError(t, put(t, store, "a", "text"))
	return store
}

func (f *fakeS3) serve(handler http.HandlerFunc) {
	f.requests.Store(0)
	f.handler.Store(&handler)
}

// serveIf gives handler the requests that match, and is honest with the rest.
func (f *fakeS3) serveIf(matches func(*http.Request) bool, handler http.HandlerFunc) {
	f.serve(func(w http.ResponseWriter, r *http.Request) {
		if matches(r) {
			handler(w, r)
		} else {
			f.honest.ServeHTTP(w, r)
		}
	})
}

func (f *fakeS3) serveFirst(requests int64, handler http.HandlerFunc) {
	f.serveIf(func(*http.Request) bool { return f.requests.Load() <= requests }, handler)
}

func (f *fakeS3) ignoreRange(w http.ResponseWriter, r *http.Request) {
	r.Header.Del("Range")
	f.honest.ServeHTTP(w, r)
}

func reply(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func refuse(status int, code string) http.HandlerFunc {
	return reply(status, fmt.Sprintf("<Error><Code>%s</Code><Message>two\nlines</Message></Error>", code))
}

func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func stall(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

// halfBody sends half of "text", and leaves the rest to then.
func halfBody(then http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", "4")
		reply(http.StatusOK, "te")(w, r)
		_ = http.NewResponseController(w).Flush()
		then(w, r)
	}
}
