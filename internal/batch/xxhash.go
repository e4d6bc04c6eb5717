package batch

import (
	"encoding/binary"
	"math/bits"
)

const (
	xxPrime1 uint32 = 2654435761
	xxPrime2 uint32 = 2246822519
	xxPrime3 uint32 = 3266489917
	xxPrime4 uint32 = 668265263
	xxPrime5 uint32 = 374761393
)

// xxhash32 is XXH32 with seed 0, the checksum of lz4 frames, which the lz4
// library does not export.
func xxhash32(data []byte) uint32 {
	hash, size := xxPrime5, uint32(len(data))
	if len(data) >= 16 {
		a, b, c, d := xxPrime1, xxPrime2, uint32(0), uint32(0)
		a += xxPrime2
		d -= xxPrime1
		for ; len(data) >= 16; data = data[16:] {
			a = xxRound(a, binary.LittleEndian.Uint32(data[0:4]))
			b = xxRound(b, binary.LittleEndian.Uint32(data[4:8]))
			c = xxRound(c, binary.LittleEndian.Uint32(data[8:12]))
			d = xxRound(d, binary.LittleEndian.Uint32(data[12:16]))
		}
		hash = bits.RotateLeft32(a, 1) + bits.RotateLeft32(b, 7) + bits.RotateLeft32(c, 12) + bits.RotateLeft32(d, 18)
	}
	hash += size
	for ; len(data) >= 4; data = data[4:] {
		hash = bits.RotateLeft32(hash+binary.LittleEndian.Uint32(data)*xxPrime3, 17) * xxPrime4
	}
	for _, c := range data {
		hash = bits.RotateLeft32(hash+uint32(c)*xxPrime5, 11) * xxPrime1
	}
	hash = (hash ^ hash>>15) * xxPrime2
	hash = (hash ^ hash>>13) * xxPrime3
	return hash ^ hash>>16
}

func xxRound(lane, word uint32) uint32 { return bits.RotateLeft32(lane+word*xxPrime2, 13) * xxPrime1 }
