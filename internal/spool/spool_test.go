package spool

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func wantUsed(t *testing.T, space *Space, wantMemory, wantDisk int64) {
	t.Helper()
	if memory, disk := space.Used(); memory != wantMemory || disk != wantDisk {
		t.Fatalf("%d bytes of memory and %d of disk are in use, want %d and %d", memory, disk, wantMemory, wantDisk)
	}
}

func TestBytesComeOutAsTheyWentIn(t *testing.T) {
	space := NewSpace(1<<20, 4<<20, slog.New(slog.DiscardHandler))
	for _, size := range []int{0, 1, chunkBytes, chunkBytes + 1, 3 << 20} {
		data, written, filled := randomBytes(size), space.New(), space.New()
		for piece := range slices.Chunk(data, 5000) {
			if _, err := written.Write(piece); err != nil {
				t.Fatal(err)
			}
		}
		var out bytes.Buffer
		if _, err := written.WriteTo(&out); err != nil || !bytes.Equal(out.Bytes(), data) {
			t.Errorf("wrote %d bytes, and got %d back: %v", size, out.Len(), err)
		}
		written.Close()
		if err := filled.Fill(iotest.HalfReader(bytes.NewReader(data)), 1<<30); err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(filled); err != nil || !bytes.Equal(got, data) {
			t.Errorf("filled with %d bytes, and got %d back: %v", size, len(got), err)
		}
		filled.Close()
		wantUsed(t, space, 0, 0)
	}
}

func TestALargeSpoolLeavesMemoryForSmallOnesAndNoNamedFile(t *testing.T) {
	directory := t.TempDir()
	t.Setenv("TMPDIR", directory)
	space := NewSpace(4<<20, 4<<20, slog.New(slog.DiscardHandler))
	for _, size := range []int{5 << 20, 100} {
		s := space.New()
		defer s.Close()
		if _, err := s.Write(make([]byte, size)); err != nil {
			t.Fatal(err)
		}
	}
	wantUsed(t, space, 3<<20+100, 2<<20)
	if files, err := os.ReadDir(directory); err != nil || len(files) > 0 {
		t.Errorf("the directory has %v: %v", files, err)
	}
}

func TestAFullSpoolLosesNothingAndSaysWhy(t *testing.T) {
	for cause, directory := range map[string]string{"have reached 1 MiB": t.TempDir(), "missing": filepath.Join(t.TempDir(), "missing")} {
		t.Setenv("TMPDIR", directory)
		var log strings.Builder
		space, data := NewSpace(chunkBytes, 1<<20, slog.New(slog.NewTextHandler(&log, nil))), randomBytes(2<<20)
		s, source := space.New(), bytes.NewReader(data)
		if err := s.Fill(source, 1<<30); !errors.Is(err, ErrFull) || !strings.Contains(log.String(), cause) {
			t.Errorf("got %v, and the log has %q", err, log.String())
		}
		if got, err := io.ReadAll(io.MultiReader(s, source)); err != nil || !bytes.Equal(got, data) {
			t.Errorf("got %d bytes back: %v", len(got), err)
		}
		s.Close()
		wantUsed(t, space, 0, 0)
	}
}

// An HTTP body that was cut short says so once, perhaps with its last bytes, and then reads as ended.
func TestAFullSpoolDoesNotHideItsReadersError(t *testing.T) {
	s := NewSpace(0, 0, slog.New(slog.DiscardHandler)).New()
	defer s.Close()
	cut := iotest.DataErrReader(io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF)))
	if err := s.Fill(cut, 100); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v, want the reader's error", err)
	}
}
