package proxy

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/web"
)

func TestAnAppendThatReachedItsOwnerIsNeverCalledNotWritten(t *testing.T) {
	var appends atomic.Int32
	var owner *httptest.Server
	owner = httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if appends.Add(1) == 2 { // it stores the record, and dies
			_ = owner.Listener.Close()
			panic(http.ErrAbortHandler)
		}
	}))
	defer owner.Close()
	s := New(t.Context(), nil, Config{}, slog.Default())
	target, _ := url.Parse(owner.URL)
	relayAll := func(*http.Response) error { return nil }
	var err error
	for range 2 {
		r := httptest.NewRequest(http.MethodPost, "/orders", nil)
		r.Header.Set("Idempotency-Key", "1")
		err = s.forward(t.Context(), httptest.NewRecorder(), Request{Request: r, Body: &web.Body{Data: []byte("a")}}, target, relayAll)
	}
	if !errors.Is(err, core.ErrUnknownOutcome) {
		t.Fatalf("got %v", err)
	}
}
