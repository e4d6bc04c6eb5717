package auth

import (
	"context"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"hash"
	"math/big"
	"net/netip"
	"slices"
	"strings"
)

const plain = "PLAIN"

var (
	scrams       = map[string]Scram{"SCRAM-SHA-256": SHA256, "SCRAM-SHA-512": SHA512}
	unescapeName = strings.NewReplacer("=2C", ",", "=3D", "=")
	encoding     = base64.StdEncoding

	errMalformed       = fmt.Errorf("%w: the SASL message is malformed", ErrUnauthenticated)
	errAuthorizationID = fmt.Errorf("%w: the authorization id must be empty, or the user's name", ErrUnauthenticated)
)

// Mechanisms lists the SASL mechanisms that a client can use.
func Mechanisms() []string { return []string{plain, "SCRAM-SHA-256", "SCRAM-SHA-512"} }

// Login is one SASL exchange. With any mechanism, the password can be a user's password or a token.
type Login struct {
	guard *Guard
	host  netip.Addr
	// next takes the client's next message. It is nil once the exchange is over.
	next func(context.Context, string) (string, error)
	who  Principal
}

// Login begins an exchange, or returns [ErrMechanism].
func (g *Guard) Login(mechanism string, host netip.Addr) (*Login, error) {
	l := &Login{guard: g, host: host}
	switch scram, isScram := scrams[mechanism]; {
	case mechanism == plain:
		l.next = l.plain
	case isScram:
		l.next = func(_ context.Context, message string) (string, error) { return l.scramFirst(scram, message) }
	default:
		return nil, ErrMechanism
	}
	return l, nil
}

// Step answers a message. An error ends the exchange, and matches [ErrUnauthenticated].
func (l *Login) Step(ctx context.Context, message []byte) ([]byte, error) {
	step := l.next
	l.next = nil
	if step == nil {
		return nil, errMalformed
	}
	answer, err := step(ctx, string(message))
	return []byte(answer), err
}

// Principal returns who the client is, and false until the client has proved that.
func (l *Login) Principal() (Principal, bool) { return l.who, l.who.kind != nobody }

// account returns the verifier for a name, and the principal that the right password proves. For an unknown name it
// makes up a verifier that nothing satisfies, so that neither the responses nor their timing reveal which names exist.
func (l *Login) account(name string, scram Scram) (Verifier, Principal) {
	g, s := l.guard, l.guard.registry.state.Load()
	// A user comes before a team's token of the same name, as SCRAM can offer only one salt.
	if i := slices.IndexFunc(s.users[name], func(u User) bool { return u.Mechanism == scram }); i >= 0 && name != g.secrets.bootstrap.ID {
		return s.users[name][i].Verifier, g.principal(user, name, l.host, s.lifetimes[s.users[name][i].credential()])
	}
	if token, holder := g.findToken(s, name, l.host); token.ID != "" {
		return map[Scram]Verifier{SHA256: token.SHA256, SHA512: token.SHA512}[scram], holder
	}
	return scram.verifierOf([]byte(rand.Text()), g.secrets.saltOf(name, scram), minIterations), Principal{}
}

func (l *Login) finish(who Principal, storedKey, want []byte) error {
	if subtle.ConstantTimeCompare(storedKey, want) != 1 || who.kind == nobody || who.Ended() {
		return ErrUnauthenticated
	}
	l.who = who
	return nil
}

// plain implements RFC 4616. A user's password for either SCRAM mechanism is accepted.
func (l *Login) plain(ctx context.Context, message string) (string, error) {
	parts := strings.Split(message, "\x00")
	if len(parts) != 3 || parts[1] == "" || parts[2] == "" {
		return "", errMalformed
	}
	actAs, name, password := parts[0], parts[1], parts[2]
	if actAs != "" && actAs != name {
		return "", errAuthorizationID
	}
	if err := l.guard.hashing.Acquire(ctx, 1); err != nil {
		return "", fmt.Errorf("%w: too many clients are logging in", ErrUnauthenticated)
	}
	defer l.guard.hashing.Release(1)
	for _, scram := range []Scram{SHA256, SHA512} {
		v, who := l.account(name, scram)
		if err := l.finish(who, scram.verifierFor(password, v.Salt, v.Iterations).StoredKey, v.StoredKey); err == nil {
			return "", nil
		}
	}
	return "", ErrUnauthenticated
}

// scramFirst implements RFC 5802, with no channel binding.
func (l *Login) scramFirst(scram Scram, message string) (string, error) {
	parts := strings.SplitN(message, ",", 5)
	if len(parts) < 4 || parts[0] != "n" && parts[0] != "y" {
		return "", errMalformed
	}
	name, named := strings.CutPrefix(parts[2], "n=")
	clientNonce, hasNonce := strings.CutPrefix(parts[3], "r=")
	switch {
	case !named || !hasNonce || name == "" || clientNonce == "":
		return "", errMalformed
	case parts[1] != "" && parts[1] != "a="+name:
		return "", errAuthorizationID
	}
	v, who := l.account(unescapeName.Replace(name), scram)
	header, nonce := parts[0]+","+parts[1]+",", clientNonce+rand.Text()
	challenge := fmt.Sprintf("r=%s,s=%s,i=%d", nonce, encoding.EncodeToString(v.Salt), v.Iterations)
	l.next = func(_ context.Context, final string) (string, error) {
		unproved, proof, err := parseFinal(final, header, nonce)
		transcript := message[len(header):] + "," + challenge + "," + unproved
		clientKey := scram.sign(v.StoredKey, transcript)
		if err != nil || len(proof) != len(clientKey) {
			return "", errMalformed
		}
		subtle.XORBytes(clientKey, clientKey, proof)
		if err := l.finish(who, scram.sum(clientKey), v.StoredKey); err != nil {
			return "", err
		}
		return "v=" + encoding.EncodeToString(scram.sign(v.ServerKey, transcript)), nil
	}
	return challenge, nil
}

// parseFinal requires only that the nonce end with the server's nonce, as librdkafka before 2.6.1 repeats its own part.
func parseFinal(message, header, nonce string) (unproved string, proof []byte, err error) {
	unproved, encoded, _ := strings.Cut(message, ",p=")
	parts := strings.SplitN(unproved, ",", 3)
	if len(parts) < 2 || parts[0] != "c="+encoding.EncodeToString([]byte(header)) ||
		!strings.HasPrefix(parts[1], "r=") || !strings.HasSuffix(parts[1], nonce) {
		return "", nil, errMalformed
	}
	proof, err = encoding.DecodeString(encoded)
	return unproved, proof, err
}

// Kafka's bounds on the iterations of a password's hash.
const (
	minIterations = 4096
	maxIterations = 16384
)

// Scram is a SCRAM mechanism, numbered as in Kafka's protocol.
type Scram int8

// The mechanisms.
const (
	SHA256 Scram = 1
	SHA512 Scram = 2
)

// Verifier is what a server stores in place of a password, as RFC 5802 defines it.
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

// saltOf returns the salt for a token or an unknown name. It is the same on every node, and has the form that Kafka's
// tools give a user's salt. So a login does not reveal whether a name is a user, a token or neither.
func (n nodeSecrets) saltOf(name string, s Scram) []byte {
	const bits, base = 130, 36
	sum := s.sign([]byte(n.clusterID), name)
	number := new(big.Int).SetBytes(sum)
	return number.Rsh(number, uint(8*len(sum)-bits)).Append(nil, base)
}

// verifierFor takes the password's bytes as they are. Like Kafka, it does not apply SASLprep.
func (s Scram) verifierFor(password string, salt []byte, iterations int) Verifier {
	salted, _ := pbkdf2.Key(s.newHash, password, salt, iterations, s.newHash().Size()) // it fails only on an invalid length
	return s.verifierOf(salted, salt, iterations)
}

func (s Scram) verifierOf(saltedPassword, salt []byte, iterations int) Verifier {
	return Verifier{salt, iterations, s.sum(s.sign(saltedPassword, "Client Key")), s.sign(saltedPassword, "Server Key")}
}
