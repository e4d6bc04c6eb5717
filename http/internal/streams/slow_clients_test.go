package streams

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/bubbletest"
)

func TestSlowUploadsDoNotHoldUpOthers(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		const size, seconds = 10 << 20, 20
		s, piece := New(t.Context(), Config{MaxRequestBytes: 32 << 20}), make([]byte, size/seconds)
		var senders sync.WaitGroup
		for range 10 {
			conn, result := upload(t, s, size)
			senders.Go(func() {
				began := time.Now()
				for range seconds {
					time.Sleep(time.Second)
					_, _ = conn.Write(piece)
				}
				if err := <-result; err != nil || time.Since(began) != seconds*time.Second {
					t.Errorf("a slow upload got %v after %s", err, time.Since(began))
				}
			})
		}
		time.Sleep(seconds * time.Second * 3 / 4)
		began := time.Now()
		conn, result := upload(t, s, size)
		_, _ = conn.Write(make([]byte, size))
		if err := <-result; err != nil || time.Since(began) > 0 {
			t.Errorf("a fast upload got %v after %s", err, time.Since(began))
		}
		senders.Wait()
	})
}

var raw = Format{Record: WriteBody}

// withOneRecord returns a partition that has a record of that size, and the record.
func withOneRecord(t *testing.T, size int) (Partition, []byte) {
	p, value := filled(t, 0), bytes.Repeat([]byte("0123456789"), size/10)
	if _, err := p.handle.Append(t.Context(), engine.Append{Batch: batch.Build([]batch.Record{{Value: value}}, batch.Options{})}); err != nil {
		t.Fatal(err)
	}
	return p, value
}

// download asks for a partition's first page, and returns the answer's body unread.
func download(t *testing.T, p Partition, asEvents bool) io.Reader {
	conn, _ := connect(t, func(w http.ResponseWriter, r *http.Request) error {
		page, err := p.Read(r.Context(), Range{})
		switch {
		case err != nil:
			p.service.Fail(w, r, err)
		case asEvents:
			p.Follow(w, r, page, Range{}, func(out *bufio.Writer, page *Page) error { return page.Write(out, raw) })
		default:
			defer page.Release()
			p.Send(w, r, page, raw, false)
		}
		return err
	})
	fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: pico\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // the connection closes with the test
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("got %v, %v", response, err)
	}
	return response.Body
}

func wantAll(t *testing.T, body io.Reader, want []byte) {
	t.Helper()
	if got, err := io.ReadAll(body); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %d bytes, want %d: %v", len(got), len(want), err)
	}
}

func TestSlowDownloadsDoNotHoldUpOthers(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		p, value := withOneRecord(t, 30<<20)
		slow, began := []io.Reader{download(t, p, false), download(t, p, true)}, time.Now()
		if wantAll(t, download(t, p, false), value); time.Since(began) > 0 {
			t.Errorf("a fast download took %s", time.Since(began))
		}
		for _, body := range slow {
			wantAll(t, body, value)
		}
	})
}

func TestLargeRequestsWorkWithNoTemporaryDirectory(t *testing.T) {
	p, value := withOneRecord(t, 30<<20)
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	p.service.config.MaxRequestBytes = 32 << 20
	answer := httptest.NewRecorder()
	request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", bytes.NewReader(value))
	if body, err := p.service.ReadBody(answer, request); err != nil || !slices.Equal(body.Data, value) {
		t.Errorf("the body was not read whole: %v", err)
	}
	page, err := p.Read(t.Context(), Range{})
	if err != nil {
		t.Fatal(err)
	}
	p.Send(answer, request, page, raw, false)
	wantAll(t, answer.Body, value)
}
