package topics

import (
	"bufio"
	"bytes"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/web"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/spool"
)

var raw = Format{Record: WriteBody}

// withOneRecord returns a partition that has a record of that size, and the record.
func withOneRecord(t *testing.T, size int) (*Service, Partition, []byte) {
	s, p := filled(t, 0)
	value := bytes.Repeat([]byte("0123456789"), size/10)
	if _, err := p.handle.Append(t.Context(), core.Append{Batch: batch.Build([]batch.Record{{Value: value}}, batch.Options{})}); err != nil {
		t.Fatal(err)
	}
	return s, p, value
}

// pipeResponse is a response whose writes block until the test reads them.
type pipeResponse struct {
	*httptest.ResponseRecorder
	pipe *io.PipeWriter
}

func (p pipeResponse) Write(data []byte) (int, error) { return p.pipe.Write(data) }
func (pipeResponse) SetWriteDeadline(time.Time) error { return nil }

// download asks for a partition's first page, and returns the response's body once it has begun.
func download(t *testing.T, s *Service, p Partition, asEvents bool) io.Reader {
	in, out := io.Pipe()
	w, r := pipeResponse{httptest.NewRecorder(), out}, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
	go func() {
		page, err := s.Reader.Read(r.Context(), p, Range{})
		defer out.CloseWithError(err)
		switch {
		case err != nil:
		case asEvents:
			s.Sender.Follow(w, r, p, page, Range{}, func(out *bufio.Writer, page *Page) error { return page.Write(out, raw) })
		default:
			defer page.Release()
			s.Sender.Send(w, r, p, page, raw, false)
		}
	}()
	body := bufio.NewReader(in)
	if _, err := body.Peek(1); err != nil || w.Code != http.StatusOK {
		t.Fatalf("got %d, %v", w.Code, err)
	}
	return body
}

func wantAll(t *testing.T, body io.Reader, want []byte) {
	t.Helper()
	if got, err := io.ReadAll(body); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %d bytes, want %d: %v", len(got), len(want), err)
	}
}

func TestSlowDownloadsDoNotHoldUpOthers(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		s, p, value := withOneRecord(t, 30<<20)
		slow, began := []io.Reader{download(t, s, p, false), download(t, s, p, true)}, time.Now()
		if wantAll(t, download(t, s, p, false), value); time.Since(began) > web.SlowTime {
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
		"slow":                       {web.SlowTime / 10, size / 4, size, true},
		"slow, and the spool fills":  {web.SlowTime / 10, size / 4, size / 4, true},
		"slow, and there is no room": {web.SlowTime / 10, 0, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			bubbletest.Run(t, func(t *testing.T) {
				s, p, value := withOneRecord(t, size)
				spools, spooled := spool.NewSpace(c.memoryBytes, c.diskBytes, slog.New(slog.DiscardHandler)), false
				s.Bodies.MaxBytes, s.Bodies.Spools, s.Sender.spools = size, spools, spools
				client := pausing{httptest.NewRecorder(), bytes.NewReader(value), func() {
					time.Sleep(c.pause)
					memory, disk := spools.Used()
					spooled = spooled || memory+disk > 0
				}}
				request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", client)
				if body, err := s.Bodies.Read(client, request); err != nil || !slices.Equal(body.Data, value) || spooled != c.spools {
					t.Errorf("the upload got %v, and was spooled: %t", err, spooled)
				}
				page, err := s.Reader.Read(t.Context(), p, Range{})
				if spooled = false; err != nil {
					t.Fatal(err)
				}
				s.Sender.Send(client, request, p, page, raw, false)
				if wantAll(t, client.Body, value); spooled != c.spools {
					t.Errorf("the download was spooled: %t", spooled)
				}
				if memory, disk := spools.Used(); memory+disk > 0 {
					t.Errorf("%d bytes are still spooled", memory+disk)
				}
			})
		})
	}
}
