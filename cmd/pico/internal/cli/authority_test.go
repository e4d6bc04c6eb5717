package cli

import (
	"crypto/ecdsa"
	"crypto/elliptic"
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
)

// A certificate is good for a client, and for a server on loopback.
type certificate struct {
	t    testing.TB
	leaf *x509.Certificate
	key  *ecdsa.PrivateKey
}

// authority issues them.
type authority struct {
	own certificate
	// file has its certificate, in PEM.
	file string
}

// newAuthority makes one that nothing else trusts.
func newAuthority(t testing.TB) *authority {
	t.Helper()
	a := &authority{own: certificate{t: t}, file: filepath.Join(t.TempDir(), "authority.pem")}
	a.own = a.sign(&x509.Certificate{Subject: pkix.Name{CommonName: "Test authority"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	a.own.write(a.file, "CERTIFICATE", a.own.leaf.Raw)
	return a
}

// issue makes a certificate.
func (a *authority) issue(subject pkix.Name) certificate {
	return a.sign(&x509.Certificate{
		Subject: subject, DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	})
}

func (a *authority) sign(template *x509.Certificate) certificate {
	c, signer := certificate{t: a.own.t}, a.own
	var err error
	c.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	c.check(err)
	if template.NotAfter.IsZero() {
		template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	}
	if signer.leaf == nil {
		signer.leaf, signer.key = template, c.key
	}
	encoded, err := x509.CreateCertificate(rand.Reader, template, signer.leaf, c.key.Public(), signer.key)
	c.check(err)
	c.leaf, err = x509.ParseCertificate(encoded)
	c.check(err)
	return c
}

// client trusts the authority, and has some certificates to show.
func (a *authority) client(shown ...certificate) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(a.own.leaf)
	for _, c := range shown {
		config.Certificates = append(config.Certificates, tls.Certificate{Certificate: [][]byte{c.leaf.Raw}, PrivateKey: c.key})
	}
	return config
}

// save writes two PEM files.
func (c certificate) save(certificateFile, keyFile string) {
	key, err := x509.MarshalPKCS8PrivateKey(c.key)
	c.check(err)
	c.write(certificateFile, "CERTIFICATE", c.leaf.Raw)
	c.write(keyFile, "PRIVATE KEY", key)
}

func (c certificate) write(file, kind string, data []byte) {
	c.check(os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: data}), 0o600))
}

func (c certificate) check(err error) {
	if c.t.Helper(); err != nil {
		c.t.Fatal(err)
	}
}
