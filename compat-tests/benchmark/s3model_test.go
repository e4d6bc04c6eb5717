//go:build linux

package benchmark

import (
	"fmt"
	"io"
	"log"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pico/pico/compat-tests/harness"
)

// modelledS3 is a bucket in memory that answers as late as S3 Standard is
// published to: see modelledDelay.
type modelledS3 struct {
	harness.Store
	bucket   *memoryBucket
	dataGets atomic.Int64
	// billed counts the PUTs and the LISTs, which S3 sells at one price.
	billed atomic.Int64

	mu   sync.Mutex
	puts []put
}

// A put is a PUT that has come, and the milliseconds that the model gave it.
type put struct {
	at    time.Time
	delay float64
}

func startModelledS3(t testing.TB) *modelledS3 {
	s := &modelledS3{bucket: newMemoryBucket()}
	t.Cleanup(s.bucket.release)
	server := httptest.NewUnstartedServer(s)
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // of each request whose second copy has won
	server.Start()
	t.Cleanup(server.Close)
	s.Store = harness.Store{URL: "s3://pico?endpoint=" + server.URL, Env: []string{"AWS_ACCESS_KEY_ID=model", "AWS_SECRET_ACCESS_KEY=model"}}
	return s
}

// modelledDelay is log-normal, with a median of 30 ms plus 12 ms per MiB. One
// request in 200 takes a second longer.
func modelledDelay(bytes int64) time.Duration {
	ms := (30 + 12*float64(bytes)/mebibyte) * math.Exp(0.3*rand.NormFloat64())
	if rand.IntN(200) == 0 {
		ms += 1000
	}
	return time.Duration(ms * float64(time.Millisecond))
}

func (s *modelledS3) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	bytes := max(0, r.ContentLength)
	var first, last int64
	if _, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last); err == nil {
		bytes = last - first + 1
	}
	began, delay := time.Now(), modelledDelay(bytes)
	if r.Method == http.MethodPut || isListing(r) {
		s.billed.Add(1)
	}
	if r.Method == http.MethodPut {
		s.mu.Lock()
		s.puts = append(s.puts, put{began, milliseconds(delay)})
		s.mu.Unlock()
		s.bucket.ServeHTTP(w, r) // its short answer is buffered until this returns
		time.Sleep(time.Until(began.Add(delay)))
		return
	}
	if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/data/") {
		s.dataGets.Add(1)
	}
	time.Sleep(time.Until(began.Add(delay)))
	s.bucket.ServeHTTP(w, r)
}

// putDelays is those of the PUTs that came in a period.
func (s *modelledS3) putDelays(from, to time.Time) []float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	var delays []float64
	for _, p := range slices.Backward(s.puts) {
		if p.at.After(from) && p.at.Before(to) {
			delays = append(delays, p.delay)
		}
	}
	return delays
}
