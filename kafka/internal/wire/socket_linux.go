package wire

import (
	"errors"
	"net"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/pico/pico/internal/piece"
)

// rawOf returns nil for a socket or a file that the operating system does not have, as in a simulation.
func rawOf[T any](socketOrFile T) syscall.RawConn {
	if conn, ok := any(socketOrFile).(syscall.Conn); ok {
		raw, _ := conn.SyscallConn() // it fails only once the descriptor is closed
		return raw
	}
	return nil
}

// cork makes a socket send only full packets until uncork, so that a response of many writes costs no more packets than one write.
func cork(socket net.Conn) (uncork func()) {
	raw := rawOf(socket)
	set := func(on int) {
		if raw != nil {
			_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_CORK, on) }) // a write reports a closed socket
		}
	}
	set(1)
	return func() { set(0) }
}

// sendFile has the kernel send the first piece, which is in a file, with no copy.
func sendFile(socket net.Conn, pieces *piece.List) error {
	first := (*pieces)[0]
	to, from := rawOf(socket), rawOf(first.File)
	var err error
	var sent int
	if to != nil && from != nil {
		_ = from.Control(func(file uintptr) { // if the file is closed, the copy below says so
			err = to.Write(func(socket uintptr) (done bool) {
				for sent < first.Length {
					n, failure := unix.Sendfile(int(socket), int(file), &first.Position, first.Length-sent)
					if sent += max(n, 0); n <= 0 && !errors.Is(failure, unix.EINTR) {
						return !errors.Is(failure, unix.EAGAIN)
					}
				}
				return true
			})
		})
	}
	if pieces.Skip(sent); err == nil && sent < first.Length {
		// An error of sendfile does not say whether the file or the socket has failed. A copy does.
		_, err = pieces.WriteTo(socket)
	}
	return err
}
