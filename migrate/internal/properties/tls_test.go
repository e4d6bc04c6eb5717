package properties

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/internal/checktest"
)

func TestACommonNameCountsIfThereIsNoOtherName(t *testing.T) {
	public, key, _ := ed25519.GenerateKey(nil)
	issue := func(c, by *x509.Certificate) *x509.Certificate {
		if c.NotAfter.IsZero() {
			c.NotAfter = time.Now().Add(time.Hour)
		}
		return checktest.Must(x509.ParseCertificate(checktest.Must(x509.CreateCertificate(rand.Reader, c, by, public, key))))
	}
	authority := func(name string, permitted ...string) *x509.Certificate {
		c := &x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, PermittedDNSDomains: permitted}
		return issue(c, c)
	}
	trusted, constrained, stranger := authority("trusted"), authority("constrained", "example.com"), authority("stranger")
	var store []byte
	for _, c := range []*x509.Certificate{trusted, constrained} {
		store = append(store, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
	}
	folder := t.TempDir()
	checktest.Must(0, os.WriteFile(filepath.Join(folder, "ca.pem"), store, 0o600))
	checktest.Must(0, os.WriteFile(filepath.Join(folder, "client"), []byte("security.protocol=SSL\nssl.ca.location="+filepath.Join(folder, "ca.pem")), 0o600))

	for _, c := range []struct {
		host, commonName string
		others           []string
		expires          time.Time
		by               *x509.Certificate
		accepted         bool
	}{
		{host: "localhost", commonName: "LocalHost", by: trusted, accepted: true},
		{host: "127.0.0.1", commonName: "127.0.0.1", by: trusted, accepted: true},
		{host: "localhost", commonName: "other", others: []string{"localhost"}, by: trusted, accepted: true},
		{host: "localhost", commonName: "other", by: trusted},
		{host: "127.0.0.1", commonName: "localhost", by: trusted},
		{host: "localhost", commonName: "localhost", others: []string{"other"}, by: trusted},
		{host: "localhost", commonName: "localhost", by: stranger},
		{host: "localhost", commonName: "localhost", by: constrained},
		{host: "localhost", commonName: "localhost", expires: time.Now().Add(-time.Hour), by: trusted},
	} {
		leaf := issue(&x509.Certificate{Subject: pkix.Name{CommonName: c.commonName}, DNSNames: c.others, NotAfter: c.expires}, c.by)
		listener := checktest.Must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{{Certificate: [][]byte{leaf.Raw}, PrivateKey: key}}}))
		_, port, _ := net.SplitHostPort(listener.Addr().String())
		client := checktest.Must(kgo.NewClient(append(checktest.Must(Read(filepath.Join(folder, "client"))), kgo.SeedBrokers(net.JoinHostPort(c.host, port)))...))
		go func() { _ = client.Ping(t.Context()) }()
		connection := checktest.Must(listener.Accept())
		if err := connection.(*tls.Conn).HandshakeContext(t.Context()); (err == nil) != c.accepted {
			t.Errorf("%s, with a certificate for %s and %v from %s: the handshake gives %v", c.host, c.commonName, c.others, c.by.Subject, err)
		}
		connection.Close()
		listener.Close()
		client.Close()
	}
}
