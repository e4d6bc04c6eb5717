package wire

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/pico/pico/engine/vfs"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/piece"
)

// realFile returns a file that is larger than a socket's buffers, and its bytes.
func realFile(t *testing.T) (vfs.Reader, []byte) {
	data, folder := make([]byte, 16<<20), t.TempDir()
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	checktest.NoError(t, os.WriteFile(filepath.Join(folder, "object"), data, 0o600))
	file := checktest.Must(vfs.Dir(folder).Open("object"))
	t.Cleanup(func() { _ = file.Close() })
	return file, data
}

func realSockets(t *testing.T) (near, far net.Conn) {
	listener := checktest.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	far = checktest.Must(net.Dial("tcp", listener.Addr().String()))
	near = checktest.Must(listener.Accept())
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

func TestSendingAFileGoesOnWhereADeadlineStoppedIt(t *testing.T) {
	file, data := realFile(t)
	near, far := realSockets(t)
	pieces := piece.List{
		{Bytes: []byte("head")}, {File: file, Position: 7, Length: len(data) - 7}, {Bytes: []byte("gap")}, {File: file, Length: 9},
	}
	want := slices.Concat([]byte("head"), data[7:], []byte("gap"), data[:9])

	for pieces.Size() > len(want)-100 { // nobody reads yet
		checktest.NoError(t, near.SetWriteDeadline(time.Now().Add(20*time.Millisecond)))
		checktest.ErrorIs(t, sendPieces(near, &pieces), os.ErrDeadlineExceeded)
	}
	received := make(chan []byte)
	go func() { received <- checktest.Must(io.ReadAll(far)) }()
	checktest.NoError(t, near.SetWriteDeadline(time.Time{}), sendPieces(near, &pieces), near.Close())
	wantEqual(t, "the client got the pieces' bytes", bytes.Equal(<-received, want), true)
}

func TestAFileThatEndsEarlyIsToldFromAFailedSocket(t *testing.T) {
	file, data := realFile(t)
	near, _ := realSockets(t)
	pieces := piece.List{{File: file, Position: int64(len(data)) - 10, Length: 11}}
	checktest.ErrorIs(t, sendPieces(near, &pieces), piece.ErrUnreadable)

	checktest.NoError(t, near.Close())
	pieces = piece.List{{File: file, Length: 11}}
	checktest.ErrorIs(t, sendPieces(near, &pieces), net.ErrClosed)
}
