package object

import "hash/crc32"

// Checksum is the CRC-32C of the parts, end to end.
func Checksum(parts ...[]byte) uint32 {
	table := crc32.MakeTable(crc32.Castagnoli) // made once by the library
	var sum uint32
	for _, part := range parts {
		sum = crc32.Update(sum, table, part)
	}
	return sum
}

// joinChecksums is the checksum of two pieces end to end, from theirs. Unlike a
// new one over the bytes, it cannot bless what has gone bad in memory since.
//
// A CRC is a remainder of polynomials, so appending n bytes multiplies the first
// piece's by x^(8n).
func joinChecksums(first, second uint32, secondLength int64) uint32 {
	const xToThe8 = 1 << (31 - 8) // bit 31 is x^0
	for power := uint32(xToThe8); secondLength > 0 && first != 0; secondLength >>= 1 {
		if secondLength&1 != 0 {
			first = multiply(first, power)
		}
		power = multiply(power, power)
	}
	return first ^ second
}

// multiply is the product of two polynomials, modulo Castagnoli's.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ crc32.Castagnoli&-(b&1)
	}
	return product
}
