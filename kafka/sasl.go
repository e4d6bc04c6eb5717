package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
)

// failedLoginDelay is Kafka's connection.failed.authentication.delay.ms.
const failedLoginDelay = 100 * time.Millisecond

var (
	errNoSASL       = &refusal{kerr.IllegalSaslState, "this connection takes no SASL login"}
	errNoHandshake  = &refusal{kerr.IllegalSaslState, "SaslHandshake must come first"}
	errOtherLogin   = fmt.Errorf("%w: a connection must log in again as the same user, by the same mechanism", auth.ErrUnauthenticated)
	errLargeToken   = fmt.Errorf("%w: a SASL message can have %d bytes", errBadRequest, maxLoginBytes)
	errNoSuchMethod = &refusal{kerr.UnsupportedSaslMechanism, "the mechanism is not PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"}
)

func answered(response kmsg.Response) reply {
	return func(context.Context) kmsg.Response { return response }
}

// saslHandshake begins a login, or another on the same connection (KIP-368). After v0 the
// messages come bare, and after v1 in SaslAuthenticate.
func (c *conn) saslHandshake(_ context.Context, req *kmsg.SASLHandshakeRequest) reply {
	l := &c.login
	if l.done && l.mechanism == "" {
		return answered(&kmsg.SASLHandshakeResponse{ErrorCode: c.errorCode(kmsg.SASLHandshake, errNoSASL)})
	}
	response := &kmsg.SASLHandshakeResponse{SupportedMechanisms: auth.Mechanisms()}
	exchange, err := c.guard.Login(req.Mechanism, c.host())
	if err != nil {
		response.ErrorCode = c.errorCode(kmsg.SASLHandshake, errNoSuchMethod)
		c.endLogin(errNoSuchMethod)
		return answered(response)
	}
	l.exchange, l.bare, l.changed = exchange, req.Version == 0, l.done && req.Mechanism != l.mechanism
	l.mechanism = req.Mechanism
	return answered(response)
}

// saslAuthenticate carries one message. From v1 the last answer says how long the session lasts.
func (c *conn) saslAuthenticate(_ context.Context, req *kmsg.SASLAuthenticateRequest) reply {
	if c.login.exchange == nil {
		if !c.login.done {
			c.endLogin(errNoHandshake)
		}
		return answered(&kmsg.SASLAuthenticateResponse{ErrorCode: c.errorCode(kmsg.SASLAuthenticate, errNoHandshake), ErrorMessage: errorMessage(errNoHandshake)})
	}
	answer, err := c.saslStep(req.SASLAuthBytes)
	response := &kmsg.SASLAuthenticateResponse{SASLAuthBytes: answer, ErrorCode: c.errorCode(kmsg.SASLAuthenticate, err), ErrorMessage: errorMessage(err)}
	if err == nil && c.login.exchange == nil {
		response.SessionLifetimeMillis = c.maxSession.Milliseconds()
	}
	return answered(response)
}

func (c *conn) saslStep(message []byte) ([]byte, error) {
	l := &c.login
	answer, err := l.exchange.Step(c.listening, message)
	who, proved := l.exchange.Principal()
	if l.changed || proved && l.done && who.Name() != c.principal.Name() {
		err = errOtherLogin
	}
	switch {
	case err != nil:
		time.Sleep(c.failedLoginDelay)
		c.endLogin(fmt.Errorf("%s: %w", l.mechanism, err))
		return nil, err
	case !proved:
		return answer, nil
	case !l.done:
		c.become(who)
	}
	if l.exchange, l.bare = nil, false; c.maxSession > 0 {
		l.expires = time.Now().Add(c.maxSession)
	}
	return answer, nil
}

// bareToken is an answer that is sent as its size and its bytes alone.
type bareToken struct{ *kmsg.SASLAuthenticateResponse }

// admitBareToken is [conn.admitNext] after a SaslHandshake v0. A failure has no answer.
func (c *conn) admitBareToken() (*call, error) {
	size, err := c.frames.peekSize(c.listening)
	if err == nil && size > maxLoginBytes {
		err = errLargeToken
	}
	if err == nil {
		err = c.awaitTurn(kmsg.SASLAuthenticate)
	}
	if err != nil {
		return nil, err
	}
	f := frame{budget: c.otherFrames}
	defer f.release()
	message, err := c.frames.read(c.listening, &f, size)
	if err == nil {
		message, err = c.saslStep(message)
	}
	if err != nil {
		return nil, err
	}
	return &call{account: &c.otherMemory, reply: answered(bareToken{&kmsg.SASLAuthenticateResponse{SASLAuthBytes: message}})}, nil
}
