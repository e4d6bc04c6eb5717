package server

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pico/pico/internal/retry"
)

const (
	// rereadInterval is how often the node looks at its TLS files.
	rereadInterval = 500 * time.Millisecond
	// publishTimeout is how long the node tries to publish a new certificate before using it anyway.
	publishTimeout = 5 * time.Second
	// overlap is how long other nodes keep trusting a replaced certificate, so that handshakes in progress can finish.
	overlap = 30 * time.Second
)

// certificates reloads the node's TLS files while the node runs.
//
// Invariants: a certificate that works is never replaced by a certificate that is half written, out of date or for
// another host. A new certificate is published to the other nodes before it is used, unless the database is down.
//
// The files are reread on a timer and compared by their bytes, so any way of replacing them works.
type certificates struct {
	files  Security
	logger *slog.Logger
	// publish tells the other nodes which certificates this node may show. It is nil on a node that is alone.
	publish func(ctx context.Context, shown [][]byte) error

	pair      atomic.Pointer[keyPair]
	clientCAs atomic.Pointer[x509.CertPool]

	// Only renew uses the fields below. hosts are where the node is reached with TLS, and advertised are the hosts that
	// clients and other nodes are told of.
	hosts, advertised       []string
	pairFiles, clientCAFile []byte
	// waiting is the pair that the files hold, if that pair is not in use yet.
	waiting     *keyPair
	replaced    *keyPair
	replacedAt  time.Time
	published   [][]byte
	lastProblem string
}

// A keyPair is valid only while its certificate is valid, and so is the issuer's certificate if the file includes it.
type keyPair struct {
	tls.Certificate
	notBefore, notAfter time.Time
}

func parseKeyPair(chain, key []byte) (*keyPair, error) {
	parsed, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("--tls-certificate and --tls-key must be a certificate and its key, in PEM: %w", err)
	}
	pair := &keyPair{parsed, parsed.Leaf.NotBefore, parsed.Leaf.NotAfter}
	if len(parsed.Certificate) == 1 || bytes.Equal(parsed.Leaf.RawIssuer, parsed.Leaf.RawSubject) {
		return pair, nil
	}
	if issuer, err := x509.ParseCertificate(parsed.Certificate[1]); err == nil && parsed.Leaf.CheckSignatureFrom(issuer) == nil {
		pair.notBefore = slices.MaxFunc([]time.Time{pair.notBefore, issuer.NotBefore}, time.Time.Compare)
		pair.notAfter = slices.MinFunc([]time.Time{pair.notAfter, issuer.NotAfter}, time.Time.Compare)
	}
	return pair, nil
}

func (p *keyPair) checkDates(now time.Time) error {
	switch {
	case now.Before(p.notBefore):
		return fmt.Errorf("--tls-certificate is not valid until %s", p.notBefore.UTC().Format(time.RFC3339))
	case now.After(p.notAfter):
		return fmt.Errorf("--tls-certificate expired at %s", p.notAfter.UTC().Format(time.RFC3339))
	}
	return nil
}

func (p *keyPair) checkHosts(hosts ...string) error {
	for _, host := range hosts {
		if p.Leaf.VerifyHostname(host) != nil {
			return fmt.Errorf("--tls-certificate does not name %s, which this node advertises", host)
		}
	}
	return nil
}

// checkReplacement rejects a certificate that would fail where the current certificate works.
func (c *certificates) checkReplacement(current, next *keyPair, now time.Time) error {
	if err := next.checkDates(now); err != nil || current.checkDates(now) != nil {
		return err
	}
	return next.checkHosts(slices.DeleteFunc(slices.Clone(c.hosts), func(host string) bool { return current.checkHosts(host) != nil })...)
}

// loadCertificates returns nil for a node with no TLS.
func loadCertificates(files Security, logger *slog.Logger) (*certificates, error) {
	if files.Certificate == "" {
		return nil, nil
	}
	c := &certificates{files: files, logger: logger}
	if err := cmp.Or(c.rereadPair(), c.rereadClientCAs()); err != nil {
		return nil, err
	}
	c.pair.Store(c.waiting)
	c.waiting = nil
	return c, nil
}

// readPEM leaves the path out of its error, in case the operator gave the key itself in place of a path.
func readPEM(flag, path string) ([]byte, error) {
	contents, err := os.ReadFile(path)
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		return nil, fmt.Errorf("%s: %w", flag, failure.Err)
	}
	return bytes.TrimPrefix(contents, []byte("\ufeff")), err
}

func (c *certificates) rereadPair() error {
	chain, chainErr := readPEM("--tls-certificate", c.files.Certificate)
	key, keyErr := readPEM("--tls-key", c.files.Key)
	if err := cmp.Or(chainErr, keyErr); err != nil {
		return err
	}
	contents := slices.Concat(chain, []byte{0}, key)
	if bytes.Equal(contents, c.pairFiles) {
		return nil
	}
	pair, err := parseKeyPair(chain, key)
	if err == nil {
		c.pairFiles, c.waiting = contents, pair
	}
	return err
}

func (c *certificates) rereadClientCAs() error {
	if c.files.ClientCA == "" {
		return nil
	}
	contents, err := readPEM("--tls-client-ca", c.files.ClientCA)
	if err != nil || c.clientCAFile != nil && bytes.Equal(contents, c.clientCAFile) {
		return err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(contents) {
		return errors.New("--tls-client-ca has no PEM certificate")
	}
	c.clientCAFile = contents
	if previous := c.clientCAs.Swap(pool); previous != nil {
		c.logger.Info("Took in the changed --tls-client-ca")
	}
	return nil
}

// follow rereads the files until ctx ends, and then returns nil.
func (c *certificates) follow(ctx context.Context) error {
	for retry.Sleep(ctx, rereadInterval) == nil {
		c.renew(ctx)
	}
	return nil
}

func (c *certificates) renew(ctx context.Context) {
	now, current := time.Now(), c.pair.Load()
	next, filesErr := current, errors.Join(c.rereadPair(), c.rereadClientCAs())
	if c.waiting != nil {
		if err := c.checkReplacement(current, c.waiting, now); err != nil {
			filesErr = errors.Join(filesErr, err)
		} else {
			next, c.waiting, c.replaced, c.replacedAt = c.waiting, nil, current, now
		}
	}
	shown := [][]byte{next.Leaf.Raw}
	if c.replaced != nil && now.Sub(c.replacedAt) < overlap {
		shown = append(shown, c.replaced.Leaf.Raw)
	}
	var publishErr error
	if c.publish != nil && !slices.EqualFunc(shown, c.published, bytes.Equal) {
		publishing, cancel := context.WithTimeout(ctx, publishTimeout)
		publishErr = c.publish(publishing, shown)
		cancel()
		if publishErr == nil {
			c.published = shown
		}
	}
	if next != current {
		c.pair.Store(next)
		c.logger.Info("Took in the changed TLS files", "expires", next.notAfter)
	}
	switch datesErr, hostsErr := next.checkDates(now), next.checkHosts(c.advertised...); {
	case filesErr != nil:
		c.warn("The TLS files have changed and cannot be used; keeping the last that could", filesErr)
	case datesErr != nil:
		c.warn("Clients will refuse this node's TLS certificate; replace the files", datesErr)
	case publishErr != nil && ctx.Err() == nil:
		c.warn("Cannot tell the other nodes of this node's TLS certificate; retrying", publishErr)
	case hostsErr != nil:
		c.warn("Other nodes and clients will refuse this node's TLS certificate; replace the files, "+
			"or correct --http-address and --kafka-advertise", hostsErr)
	default:
		c.lastProblem = ""
	}
}

// warn logs a problem once for as long as it lasts.
func (c *certificates) warn(message string, err error) {
	if err.Error() != c.lastProblem {
		c.lastProblem = err.Error()
		c.logger.Warn(message, "error", err)
	}
}

func (c *certificates) expiry() time.Time { return c.pair.Load().notAfter }

// withClients returns a TLS config that asks clients for certificates.
func (c *certificates) withClients() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		config := c.withoutClients()
		config.ClientAuth, config.ClientCAs, config.SessionTicketsDisabled = tls.VerifyClientCertIfGiven, c.clientCAs.Load(), true
		return config, nil
	}}
}

func (c *certificates) withoutClients() *tls.Config {
	return &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &c.pair.Load().Certificate, nil }}
}
