package wire

import (
	"net"
	"slices"

	"github.com/pico/pico/internal/piece"
)

// sendPieces writes pieces to a socket without TLS, and consumes the bytes that it has written.
func sendPieces(socket net.Conn, pieces *piece.List) error {
	inFile := func(p piece.Piece) bool { return p.File != nil }
	if slices.ContainsFunc(*pieces, inFile) {
		defer cork(socket)()
	}
	for len(*pieces) > 0 {
		if inFile((*pieces)[0]) {
			if err := sendFile(socket, pieces); err != nil {
				return err
			}
			continue
		}
		buffers := make(net.Buffers, 0, min(len(*pieces), 4))
		for _, p := range *pieces {
			if inFile(p) {
				break
			}
			buffers = append(buffers, p.Bytes)
		}
		written, err := buffers.WriteTo(socket)
		if pieces.Skip(int(written)); err != nil {
			return err
		}
	}
	return nil
}
