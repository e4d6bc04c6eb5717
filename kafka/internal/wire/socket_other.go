//go:build !linux

package wire

import (
	"net"

	"github.com/pico/pico/internal/piece"
)

func cork(net.Conn) (uncork func()) { return func() {} }

func sendFile(socket net.Conn, pieces *piece.List) error {
	_, err := pieces.WriteTo(socket)
	return err
}
