package auth

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"hash"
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

func (s Scram) newVerifier(password string) Verifier {
	return s.verifierFor(password, []byte(rand.Text()), minIterations)
}

// verifierFor takes the password's bytes as they are. Like Kafka, it does not apply SASLprep.
func (s Scram) verifierFor(password string, salt []byte, iterations int) Verifier {
	salted, _ := pbkdf2.Key(s.newHash, password, salt, iterations, s.newHash().Size()) // the length is one that it takes
	return s.verifierOf(salted, salt, iterations)
}

func (s Scram) verifierOf(saltedPassword, salt []byte, iterations int) Verifier {
	return Verifier{salt, iterations, s.sum(s.sign(saltedPassword, "Client Key")), s.sign(saltedPassword, "Server Key")}
}
