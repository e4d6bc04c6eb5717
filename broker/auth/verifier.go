package auth

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"hash"
	"math/big"
)

// Kafka's bounds on the iterations of a password's hash.
const (
	minIterations = 4096
	maxIterations = 16384
)

// Scram is a SCRAM mechanism, by Kafka's number.
type Scram int8

// The mechanisms.
const (
	SHA256 Scram = 1
	SHA512 Scram = 2
)

// Verifier is what RFC 5802 has a server keep of a password.
type Verifier struct {
	Salt       []byte `json:"salt"`
	Iterations int    `json:"iterations"`
	StoredKey  []byte `json:"storedKey"`
	ServerKey  []byte `json:"serverKey"`
}

func (s Scram) newHash() hash.Hash {
	if s == SHA512 {
		return sha512.New()
	}
	return sha256.New()
}

func (s Scram) sum(data []byte) []byte {
	h := s.newHash()
	h.Write(data)
	return h.Sum(nil)
}

func (s Scram) sign(key []byte, message string) []byte {
	h := hmac.New(s.newHash, key)
	h.Write([]byte(message))
	return h.Sum(nil)
}

// saltOf is for a token, and for a name that nobody has. It is the same on every node, and is
// written as Kafka's tools write a user's, so that a login does not show which of the three a name is.
func (g *Guard) saltOf(name string, s Scram) []byte {
	const bits, base = 130, 36
	sum := s.sign([]byte(g.config.ClusterID), name)
	number := new(big.Int).SetBytes(sum)
	return number.Rsh(number, uint(8*len(sum)-bits)).Append(nil, base)
}

// verifierFor takes the password's bytes as they are. Like Kafka, it does not apply SASLprep.
func (s Scram) verifierFor(password string, salt []byte, iterations int) Verifier {
	salted, _ := pbkdf2.Key(s.newHash, password, salt, iterations, s.newHash().Size()) // the length is one that it takes
	return s.verifierOf(salted, salt, iterations)
}

func (s Scram) verifierOf(saltedPassword, salt []byte, iterations int) Verifier {
	return Verifier{salt, iterations, s.sum(s.sign(saltedPassword, "Client Key")), s.sign(saltedPassword, "Server Key")}
}
