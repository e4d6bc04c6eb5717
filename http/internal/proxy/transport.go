package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/pico/pico/http/internal/web"
)

const connectTimeout = 2 * time.Second

var errPlainPeer = errors.New("that node has no TLS and this one has, so a token would cross the network in the clear; " +
	"give every node --tls-certificate")

// peerTransport carries requests to other nodes.
type peerTransport struct {
	*http.Transport
	config   Config
	logger   *slog.Logger
	warnings rate.Sometimes
}

func newPeerTransport(config Config, logger *slog.Logger) *peerTransport {
	const spareConnections = 512
	t := &peerTransport{config: config, logger: logger, warnings: rate.Sometimes{Interval: time.Second}}
	t.Transport = &http.Transport{
		DialContext: (&net.Dialer{Timeout: connectTimeout}).DialContext, DialTLSContext: t.dialTLS,
		MaxIdleConnsPerHost: spareConnections, IdleConnTimeout: time.Minute, DisableCompression: true,
	}
	return t
}

// RoundTrip reports every failure that happens before a connection exists as a dial error. That tells [peerError] that
// the request was not written.
func (t *peerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if t.config.TLS != nil && r.URL.Scheme != "https" && r.Header.Get("Authorization") != "" {
		return nil, t.unreached(r, errPlainPeer)
	}
	var connected atomic.Bool
	ctx := httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { connected.Store(false) }, // the transport tries again only if that is safe
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})
	response, err := t.Transport.RoundTrip(r.WithContext(ctx))
	if err != nil && !connected.Load() {
		return nil, t.unreached(r, err)
	}
	return response, err
}

func (t *peerTransport) unreached(r *http.Request, cause error) error {
	if !errors.Is(cause, context.Canceled) {
		t.warnings.Do(func() { t.logger.Warn("Cannot connect to another node", "address", r.URL.Host, "error", cause) })
	}
	if network, ok := errors.AsType[*net.OpError](cause); ok && network.Op == "dial" {
		return cause
	}
	return &net.OpError{Op: "dial", Err: cause}
}

func (t *peerTransport) dialTLS(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	plain, err := t.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, web.SendTimeout)
	defer cancel()
	secure := tls.Client(plain, &tls.Config{
		ServerName: host, InsecureSkipVerify: true, //nolint:gosec // VerifyConnection does it, as the roots depend on the certificate
		VerifyConnection: func(state tls.ConnectionState) error { return t.verify(ctx, host, state.PeerCertificates) },
	})
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = plain.Close()
		return nil, fmt.Errorf("the TLS handshake failed: %w", err)
	}
	return secure, nil
}

// verify trusts the system's authorities, this node's own certificate, and the certificates that nodes have published.
// It reads the published ones from the database only if the others do not verify the chain.
func (t *peerTransport) verify(ctx context.Context, host string, chain []*x509.Certificate) error {
	options := x509.VerifyOptions{DNSName: host, Intermediates: x509.NewCertPool()}
	for _, certificate := range chain[1:] {
		options.Intermediates.AddCert(certificate)
	}
	var err error
	options.Roots, err = x509.SystemCertPool()
	if err != nil {
		options.Roots = x509.NewCertPool()
	}
	if t.config.TLS != nil {
		if own, err := t.config.TLS.GetCertificate(&tls.ClientHelloInfo{}); err == nil {
			addRoots(options.Roots, own.Certificate)
		}
	}
	_, err = chain[0].Verify(options)
	if err == nil || t.config.NodeCertificates == nil {
		return err
	}
	published, lookUpErr := t.config.NodeCertificates(ctx)
	if lookUpErr != nil {
		return fmt.Errorf("%w, and the nodes' certificates cannot be read: %w", err, lookUpErr)
	}
	addRoots(options.Roots, published)
	_, err = chain[0].Verify(options)
	return err
}

func addRoots(roots *x509.CertPool, certificates [][]byte) {
	for _, encoded := range certificates {
		if certificate, err := x509.ParseCertificate(encoded); err == nil {
			roots.AddCert(certificate)
		}
	}
}
