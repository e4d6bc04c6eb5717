// Package security logs clients in, throttles them by their quotas, and answers the APIs for ACLs, users and
// quotas. It calls only the broker's guard.
package security

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/wire"
)

const (
	// loginTime is how long a new connection has to log in.
	loginTime = 30 * time.Second
	// FailedLoginDelay is Kafka's connection.failed.authentication.delay.ms.
	FailedLoginDelay = 100 * time.Millisecond
)

var (
	errLoginTime   = fmt.Errorf("it has not logged in within %v", loginTime)
	errRevoked     = errors.New("its credential has been revoked, or has expired")
	errOtherLogin  = fmt.Errorf("%w: a connection must log in again as the same user, by the same mechanism", auth.ErrUnauthenticated)
	errNoSASL      = codes.New(kerr.IllegalSaslState, "this connection takes no SASL login")
	errNoHandshake = codes.New(kerr.IllegalSaslState, "SaslHandshake must come first")
	errMechanism   = codes.New(kerr.UnsupportedSaslMechanism, "the mechanism is not PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
)

// Logins has the settings that all logins share.
type Logins struct {
	Guard *auth.Guard
	// CertificateName returns the user of a client that shows a verified certificate, and does not use SASL.
	CertificateName func(*x509.Certificate) string
	// MaxSession, unless it is 0, is how often a client must repeat its SASL login.
	MaxSession   time.Duration
	FailureDelay time.Duration
}

// login is one connection's progress in showing who it is. It is used only in first phases.
type login struct {
	config      *Logins
	client      *wire.Client
	certificate *x509.Certificate

	principal auth.Principal
	done      bool // principal is set, and will not change
	// exchange is set from SaslHandshake until the last SASL message. With bare, those messages have no headers.
	exchange         *auth.Login
	bare             bool
	mechanism        string
	mechanismChanged bool
	// expires is when the client must have logged in again, or zero.
	expires time.Time
	// stopWatching cancels the login timeout or, once logged in, the watch for the end of the credential.
	stopWatching func() bool
}

// New starts the login of a new connection.
func (s *Logins) New(c *wire.Client) wire.Login {
	l := wire.State[login](c)
	l.config, l.client = s, c
	l.stopWatching = time.AfterFunc(loginTime, func() { c.Drop(errLoginTime) }).Stop
	return l
}

func (l *login) Close()                            { l.stopWatching() }
func (l *login) Principal() (auth.Principal, bool) { return l.principal, l.done }
func (l *login) ExpectsToken() bool                { return l.bare }

func (l *login) Connected(certificate *x509.Certificate) {
	l.certificate = certificate
	if certificate != nil {
		l.stopWatching() // the client needs no other proof, and may keep the connection for later
	}
	if guard := l.config.Guard; !guard.Required() {
		if who, err := guard.Anonymous(l.host()); err == nil {
			l.become(who)
		}
	}
}

func (l *login) become(who auth.Principal) {
	l.stopWatching()
	l.principal, l.done, l.stopWatching = who, true, who.OnEnd(func() { l.client.Drop(errRevoked) })
}

// Check lets a client that skips SASL continue as its certificate's user, or as anonymous.
func (l *login) Check(r *wire.Route, size int) error {
	switch name := r.Key.Name; {
	case l.exchange != nil && r.Key != kmsg.SASLAuthenticate:
		return fmt.Errorf("%w: %s came in the middle of a SASL login", wire.ErrBadRequest, name())
	case r.BeforeLogin && !l.done && size > wire.MaxLoginBytes:
		return fmt.Errorf("%w: %s has %d bytes, and the limit before a login is %d", wire.ErrBadRequest, name(), size, wire.MaxLoginBytes)
	case r.BeforeLogin:
	case !l.done:
		who, err := l.withoutSASL()
		if err != nil {
			return fmt.Errorf("%w: %s came with no login; this node needs SASL, or a client certificate", wire.ErrBadRequest, name())
		}
		l.become(who)
	case !l.expires.IsZero() && time.Now().After(l.expires):
		return fmt.Errorf("%w: its session has ended, and it has not logged in again", wire.ErrBadRequest)
	}
	return nil
}

func (l *login) withoutSASL() (auth.Principal, error) {
	if l.certificate != nil {
		return l.config.Guard.Certificate(l.config.CertificateName(l.certificate), l.host())
	}
	return l.config.Guard.Anonymous(l.host())
}

func (l *login) host() netip.Addr {
	client, _ := netip.ParseAddrPort(l.client.Addr()) // a client with no IP address matches no ACL's host
	return client.Addr()
}

// Step answers one SASL message.
func (l *login) Step(message []byte) ([]byte, error) {
	answer, err := l.exchange.Step(l.client.Listening(), message)
	who, proved := l.exchange.Principal()
	if l.mechanismChanged || proved && l.done && who.Name() != l.principal.Name() {
		err = errOtherLogin
	}
	switch {
	case err != nil:
		time.Sleep(l.config.FailureDelay)
		l.fail(fmt.Errorf("%s: %w", l.mechanism, err))
		return nil, err
	case !proved:
		return answer, nil
	case !l.done:
		l.become(who)
	}
	l.exchange, l.bare = nil, false
	if l.config.MaxSession > 0 {
		l.expires = time.Now().Add(l.config.MaxSession)
	}
	return answer, nil
}

// fail closes the connection once the client has been told why.
func (l *login) fail(why error) {
	l.client.Log(slog.LevelInfo, "a Kafka client failed to log in", why)
	l.exchange, l.bare = nil, false
	l.client.StopListening()
}

// SASLHandshake begins a login, or a repeated login on the same connection (KIP-368). After v0 the SASL
// messages come as bare tokens, and after v1 in SaslAuthenticate requests.
func SASLHandshake(_ context.Context, c *wire.Call, req *kmsg.SASLHandshakeRequest) wire.Reply {
	l := wire.State[login](c.Client)
	if l.done && l.mechanism == "" {
		return wire.Answered(&kmsg.SASLHandshakeResponse{ErrorCode: codes.Of(c, errNoSASL)})
	}
	response := &kmsg.SASLHandshakeResponse{SupportedMechanisms: auth.Mechanisms()}
	exchange, err := l.config.Guard.Login(req.Mechanism, l.host())
	if err != nil {
		response.ErrorCode = codes.Of(c, errMechanism)
		l.fail(errMechanism)
		return wire.Answered(response)
	}
	l.exchange, l.bare, l.mechanismChanged = exchange, req.Version == 0, l.done && req.Mechanism != l.mechanism
	l.mechanism = req.Mechanism
	return wire.Answered(response)
}

// SASLAuthenticate carries one SASL message. From v1 the last answer says how long the session lasts.
func SASLAuthenticate(_ context.Context, c *wire.Call, req *kmsg.SASLAuthenticateRequest) wire.Reply {
	l, response, err := wire.State[login](c.Client), &kmsg.SASLAuthenticateResponse{}, errNoHandshake
	if l.exchange != nil {
		response.SASLAuthBytes, err = l.Step(req.SASLAuthBytes)
	} else if !l.done {
		l.fail(err)
	}
	response.ErrorCode, response.ErrorMessage = codes.WithMessage(c, err)
	if err == nil && l.exchange == nil {
		response.SessionLifetimeMillis = l.config.MaxSession.Milliseconds()
	}
	return wire.Answered(response)
}
