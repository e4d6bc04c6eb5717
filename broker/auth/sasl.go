package auth

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

const plain = "PLAIN"

var (
	scrams = map[string]Scram{"SCRAM-SHA-256": SHA256, "SCRAM-SHA-512": SHA512}

	errMalformed = fmt.Errorf("%w: the SASL message is malformed", ErrUnauthenticated)
	errProxy     = fmt.Errorf("%w: the authorization id must be empty, or the user's name", ErrUnauthenticated)
)

// Mechanisms lists those of SASL that a client can use.
func Mechanisms() []string { return []string{plain, "SCRAM-SHA-256", "SCRAM-SHA-512"} }

// Login is one SASL exchange. In any mechanism the password is a user's, or a token.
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
	if l.next = nil; step == nil {
		return nil, errMalformed
	}
	answer, err := step(ctx, string(message))
	return []byte(answer), err
}

// Principal reports whether the client has proved who it is.
func (l *Login) Principal() (Principal, bool) { return l.who, l.who.standing != nobody }

// account returns a name's verifier, and who would know its password. For a name that has none it
// makes one up that nothing satisfies, so that neither the answers nor their timing tell.
func (l *Login) account(name string, scram Scram) (Verifier, Principal) {
	g, s := l.guard, l.guard.state.Load()
	// A user comes before a team's token of the same name, as SCRAM can offer only one salt.
	if i := slices.IndexFunc(s.users[name], func(u User) bool { return u.Mechanism == scram }); i >= 0 && name != g.bootstrap.ID {
		return s.users[name][i].Verifier, g.principal(user, name, l.host, s.lives[s.users[name][i].credential()])
	}
	if token, holder := g.findToken(s, name, l.host); token.ID != "" {
		return map[Scram]Verifier{SHA256: token.SHA256, SHA512: token.SHA512}[scram], holder
	}
	return scram.verifierOf([]byte(rand.Text()), g.saltOf(name, scram), minIterations), Principal{}
}

func (l *Login) conclude(who Principal, storedKey, want []byte) error {
	if subtle.ConstantTimeCompare(storedKey, want) != 1 || who.standing == nobody || who.Ended() {
		return ErrUnauthenticated
	}
	l.who = who
	return nil
}

// plain is RFC 4616. Either of a user's passwords will do.
func (l *Login) plain(ctx context.Context, message string) (string, error) {
	parts := strings.Split(message, "\x00")
	if len(parts) != 3 || parts[1] == "" || parts[2] == "" {
		return "", errMalformed
	}
	actAs, name, password := parts[0], parts[1], parts[2]
	if actAs != "" && actAs != name {
		return "", errProxy
	}
	select {
	case l.guard.hashing <- struct{}{}:
		defer func() { <-l.guard.hashing }()
	case <-ctx.Done():
		return "", fmt.Errorf("%w: too many clients are logging in", ErrUnauthenticated)
	}
	var err error
	for _, scram := range []Scram{SHA256, SHA512} {
		v, who := l.account(name, scram)
		if err = l.conclude(who, scram.verifierFor(password, v.Salt, v.Iterations).StoredKey, v.StoredKey); err == nil {
			break
		}
	}
	return "", err
}

var (
	unescapeName = strings.NewReplacer("=2C", ",", "=3D", "=")
	encoding     = base64.StdEncoding
)

// scramFirst is RFC 5802, with no channel binding.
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
		return "", errProxy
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
		if err := l.conclude(who, scram.sum(clientKey), v.StoredKey); err != nil {
			return "", err
		}
		return "v=" + encoding.EncodeToString(scram.sign(v.ServerKey, transcript)), nil
	}
	return challenge, nil
}

// parseFinal asks only that the nonce end with the server's, as librdkafka before 2.6.1 repeats its own.
func parseFinal(message, header, nonce string) (unproved string, proof []byte, err error) {
	unproved, encoded, _ := strings.Cut(message, ",p=")
	parts := strings.SplitN(unproved, ",", 3)
	if len(parts) < 2 || parts[0] != "c="+encoding.EncodeToString([]byte(header)) || !strings.HasPrefix(parts[1], "r=") || !strings.HasSuffix(parts[1], nonce) {
		return "", nil, errMalformed
	}
	proof, err = encoding.DecodeString(encoded)
	return unproved, proof, err
}
