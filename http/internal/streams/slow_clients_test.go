package streams

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/spool"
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
	if _, err := p.handle.Append(t.Context(), core.Append{Batch: batch.Build([]batch.Record{{Value: value}}, batch.Options{})}); err != nil {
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
		if wantAll(t, download(t, p, false), value); time.Since(began) > slowTime {
			t.Errorf("a fast download took %s", time.Since(began))
		}
		for _, body := range slow {
			wantAll(t, body, value)
		}
	})
}

// pausing is a client that calls pause before each read or write.
type pausing struct {
	*httptest.ResponseRecorder
	body  io.Reader
	pause func()
}

func (p pausing) Read(into []byte) (int, error) {
	p.pause()
	return p.body.Read(into)
}

func (p pausing) Write(data []byte) (int, error) {
	p.pause()
	return p.ResponseRecorder.Write(data)
}

func TestOnlySlowClientsAreSpooled(t *testing.T) {
	const size = 4 << 20
	for name, c := range map[string]struct {
		pause                  time.Duration
		memoryBytes, diskBytes int64
		spools                 bool
	}{
		"fast":                       {time.Millisecond, size, size, false},
		"slow":                       {slowTime / 10, size / 4, size, true},
		"slow, and the spool fills":  {slowTime / 10, size / 4, size / 4, true},
		"slow, and there is no room": {slowTime / 10, 0, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			bubbletest.Run(t, func(t *testing.T) {
				p, value := withOneRecord(t, size)
				s, spooled := p.service, false
				s.config.MaxRequestBytes, s.spools = size, spool.NewSpace(c.memoryBytes, c.diskBytes, slog.New(slog.DiscardHandler))
				client := pausing{httptest.NewRecorder(), bytes.NewReader(value), func() {
					time.Sleep(c.pause)
					memory, disk := s.Spooled()
					spooled = spooled || memory+disk > 0
				}}
				request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", client)
				if body, err := s.ReadBody(client, request); err != nil || !slices.Equal(body.Data, value) || spooled != c.spools {
					t.Errorf("the upload got %v, and was spooled: %t", err, spooled)
				}
				page, err := p.Read(t.Context(), Range{})
				if spooled = false; err != nil {
					t.Fatal(err)
				}
				p.Send(client, request, page, raw, false)
				if wantAll(t, client.Body, value); spooled != c.spools {
					t.Errorf("the download was spooled: %t", spooled)
				}
				if memory, disk := s.Spooled(); memory+disk > 0 {
					t.Errorf("%d bytes are still spooled", memory+disk)
				}
			})
		})
	}
}
