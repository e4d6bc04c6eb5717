package properties

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// dialTimeout is franz-go's own.
const dialTimeout = 10 * time.Second

// A dialer makes TLS connections, and checks the broker's certificate as Kafka's own clients do.
type dialer struct {
	// config has the client's certificate, and the authorities.
	config                  *tls.Config
	checksChain, checksName bool
}

func (d dialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	return (&tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: d.configFor(host)}).DialContext(ctx, network, address)
}

// configFor replaces Go's check of a certificate, which never looks at the common name.
func (d dialer) configFor(host string) *tls.Config {
	config := d.config.Clone()
	config.ServerName, config.InsecureSkipVerify = host, true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if !d.checksChain {
			return nil
		}
		leaf, options := state.PeerCertificates[0], x509.VerifyOptions{Roots: config.RootCAs, Intermediates: pool(state.PeerCertificates[1:])}
		if d.checksName {
			options.DNSName = host
		}
		_, err := leaf.Verify(options)
		if _, misnamed := errors.AsType[x509.HostnameError](err); misnamed && namedByCommonName(leaf, host) {
			options.DNSName = ""
			err = verifyUnconstrained(leaf, options)
		}
		return err
	}
	return config
}

// namedByCommonName accepts the common name only if there is no alternative name, as Java and OpenSSL do.
func namedByCommonName(c *x509.Certificate, host string) bool {
	if address := net.ParseIP(host); address != nil {
		return len(c.DNSNames)+len(c.IPAddresses) == 0 && address.Equal(net.ParseIP(c.Subject.CommonName))
	}
	return len(c.DNSNames) == 0 && (&x509.Certificate{DNSNames: []string{c.Subject.CommonName}}).VerifyHostname(host) == nil
}

// verifyUnconstrained rejects a chain with name constraints, because Go applies them only to alternative names.
func verifyUnconstrained(leaf *x509.Certificate, options x509.VerifyOptions) error {
	chains, err := leaf.Verify(options)
	if err == nil && !slices.ContainsFunc(chains, func(chain []*x509.Certificate) bool { return !slices.ContainsFunc(chain, constrainsNames) }) {
		err = errors.New("the certificate has only a common name, and its authority has name constraints; give it a subject alternative name")
	}
	return err
}

func constrainsNames(c *x509.Certificate) bool {
	return len(c.PermittedDNSDomains)+len(c.ExcludedDNSDomains)+len(c.PermittedIPRanges)+len(c.ExcludedIPRanges) > 0
}

func (s settings) tls() (*dialer, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	trusted, err := s.open("ssl.truststore.password", "ssl.truststore.location", "ssl.truststore.certificates", "ssl.ca.location", "ssl.ca.pem")
	if err != nil {
		return nil, err
	}
	if len(trusted.certificates) > 0 {
		config.RootCAs = pool(trusted.certificates)
	}
	own, err := s.open("ssl.keystore.password", "ssl.keystore.location", "ssl.keystore.key", "ssl.keystore.certificate.chain",
		"ssl.key.location", "ssl.key.pem", "ssl.certificate.location", "ssl.certificate.pem")
	switch {
	case err != nil:
		return nil, err
	case (own.key == nil) != (len(own.certificates) == 0):
		return nil, errors.New("a client's certificate and its key must be given together")
	case own.key != nil:
		identity := tls.Certificate{PrivateKey: own.key}
		for _, c := range own.certificates {
			identity.Certificate = append(identity.Certificate, c.Raw)
		}
		config.Certificates = []tls.Certificate{identity}
	}
	algorithm, set := s["ssl.endpoint.identification.algorithm"]
	return &dialer{
		config: config, checksChain: !strings.EqualFold(s["enable.ssl.certificate.verification"], "false"), checksName: !set || strings.EqualFold(algorithm, "https"),
	}, nil
}

func pool(certificates []*x509.Certificate) *x509.CertPool {
	all := x509.NewCertPool()
	for _, c := range certificates {
		all.AddCert(c)
	}
	return all
}

// open loads a store from the settings' values, or from the files that they name.
func (s settings) open(passwordName string, names ...string) (all store, err error) {
	for _, name := range names {
		data := []byte(s[name])
		if len(data) == 0 || name == "ssl.ca.location" && s[name] == "probe" {
			continue
		}
		if strings.HasSuffix(name, ".location") {
			data, err = readAll(s[name])
		}
		had, password := all.size(), s[passwordName]
		switch keyPassword := cmp.Or(s["ssl.key.password"], password); {
		case err != nil:
		case bytes.Contains(data, []byte("-----BEGIN")):
			err = all.addPEM(data, keyPassword)
		case bytes.HasPrefix(data, jksMagic):
			err = all.addJKS(data, password, keyPassword)
		default:
			err = all.addPKCS12(data, password)
		}
		if err == nil && all.size() == had {
			err = errors.New("it has no certificate and no key")
		}
		if err != nil {
			return all, fmt.Errorf("%s: %w", name, err)
		}
	}
	return all, nil
}

// readAll reads a file, or all the certificates in a folder, which librdkafka also accepts.
func readAll(path string) (all []byte, _ error) {
	entries, _ := os.ReadDir(path) // a file has none
	if len(entries) == 0 {
		return os.ReadFile(path) //nolint:gosec // the user names it
	}
	for _, entry := range entries {
		if data, _ := os.ReadFile(filepath.Join(path, entry.Name())); bytes.Contains(data, []byte("-----BEGIN CERTIFICATE")) { //nolint:gosec // as above
			all = append(all, data...)
		}
	}
	return all, nil
}
