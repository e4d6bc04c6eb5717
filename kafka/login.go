package kafka

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
)

const (
	// Until it has a principal, a connection has so long, and one frame of this size at a time.
	// It then takes nothing from the budgets that others share.
	loginTime     = 30 * time.Second
	maxLoginBytes = 1<<smallestClass - startBytes
)

var (
	errLoginTime = fmt.Errorf("it has not logged in within %v", loginTime)
	errRevoked   = errors.New("its credential has been revoked, or has expired")
)

// login is how far a connection has come in showing who it is.
type login struct {
	done      bool // it has a principal
	mechanism string
	// exchange is set between a SaslHandshake and the last message. With bare, those have no headers.
	exchange *auth.Login
	bare     bool
	changed  bool // it is by another mechanism than the last
	// expires is when it must have logged in again, or zero.
	expires time.Time
	// stop ends the wait for the login's time to be up, and then for its credential to end.
	stop func() bool
}

func (l *login) release() {
	if l.stop != nil {
		l.stop()
	}
}

// greet comes before the first request.
func (c *conn) greet() error {
	c.login.stop = time.AfterFunc(loginTime, func() { c.drop(errLoginTime) }).Stop
	if secure, ok := c.socket.(*tls.Conn); ok {
		if err := secure.HandshakeContext(c.listening); err != nil {
			return fmt.Errorf("this port takes TLS, and the handshake failed: %w", err)
		}
		if len(secure.ConnectionState().VerifiedChains) > 0 {
			c.login.release() // it needs no more, and may keep the connection for later
		}
	}
	if !c.guard.Required() {
		if who, err := c.guard.Anonymous(c.host()); err == nil {
			c.become(who)
		}
	}
	return nil
}

func (c *conn) become(who auth.Principal) {
	c.login.release()
	c.principal, c.login.done, c.login.stop = who, true, who.OnEnd(func() { c.drop(errRevoked) })
}

// checkLogin is the gate that every request passes before it is read. A client that goes on
// with no SASL is known by its certificate, or is anonymous.
func (c *conn) checkLogin(r *route, start frameStart) error {
	switch l := &c.login; {
	case l.exchange != nil && r.key != kmsg.SASLAuthenticate:
		return fmt.Errorf("%w: %s came in the middle of a SASL login", errBadRequest, r.key.Name())
	case r.beforeLogin && !l.done && start.size > maxLoginBytes:
		return fmt.Errorf("%w: %s has %d bytes, and the limit before a login is %d", errBadRequest, r.key.Name(), start.size, maxLoginBytes)
	case r.beforeLogin:
		return nil
	case !l.done:
		who, err := c.withoutSASL()
		if err != nil {
			return fmt.Errorf("%w: %s came with no login; this node needs SASL, or a client certificate", errBadRequest, r.key.Name())
		}
		c.become(who)
	case !l.expires.IsZero() && time.Now().After(l.expires):
		return fmt.Errorf("%w: its session has ended, and it has not logged in again", errBadRequest)
	}
	return nil
}

func (c *conn) withoutSASL() (auth.Principal, error) {
	if secure, ok := c.socket.(*tls.Conn); ok {
		if chains := secure.ConnectionState().VerifiedChains; len(chains) > 0 {
			return c.guard.Certificate(c.certificateName(chains[0][0]), c.host())
		}
	}
	return c.guard.Anonymous(c.host())
}

func (c *conn) host() netip.Addr {
	client, _ := netip.ParseAddrPort(c.socket.RemoteAddr().String()) // no ACL names a host that has no address
	return client.Addr()
}

// endLogin has the connection close once it has been told why.
func (c *conn) endLogin(why error) {
	c.complain(slog.LevelInfo, "a Kafka client failed to log in", why)
	c.login.exchange, c.login.bare = nil, false
	c.stopListening()
}
