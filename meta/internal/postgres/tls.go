package postgres

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

var tlsVersions = map[string]uint16{"": 0, "tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13}

// configureTLS applies the libpq TLS parameters that pgx lacks. The config is then good for only one connection.
func configureTLS(c *pgx.ConnConfig, given parameters, sendsToken bool) error {
	required := isOn(given.take("requiressl"))
	required = isOn(given.take("ssl")) || required
	oldest, oldestKnown := tlsVersions[strings.ToLower(given.take("ssl_min_protocol_version"))]
	newest, newestKnown := tlsVersions[strings.ToLower(given.take("ssl_max_protocol_version"))]
	if !oldestKnown || !newestKnown {
		return errors.New("ssl_min_protocol_version and ssl_max_protocol_version in the Postgres URL must be like TLSv1.2 or TLSv1.3")
	}
	crlFile, crlFolder := given.take("sslcrl"), given.take("sslcrldir")

	encrypted := slices.DeleteFunc(attemptsOf(c), func(a *pgconn.FallbackConfig) bool { return a.TLSConfig == nil })
	switch {
	case len(encrypted) == 0 && required && !isSocket(c.Host):
		return errors.New("the Postgres URL asks for TLS with requiressl or ssl, and turns it off with sslmode=disable; keep one")
	case len(encrypted) == 0:
		return nil
	case required || sendsToken:
		setAttempts(c, encrypted)
	}
	for _, a := range encrypted {
		a.TLSConfig.MinVersion, a.TLSConfig.MaxVersion = oldest, newest
	}
	if crlFile == "" && crlFolder == "" {
		return nil
	}
	lists, err := readRevocationLists(crlFile, crlFolder)
	if err != nil {
		return fmt.Errorf("sslcrl or sslcrldir in the Postgres URL: %w", err)
	}
	var rejection error
	for _, a := range encrypted {
		a.TLSConfig.VerifyConnection = func(state tls.ConnectionState) error {
			rejection = checkRevocation(state.PeerCertificates, lists)
			return rejection
		}
	}
	// With sslmode=prefer, pgx would go on to try the same server in plain text.
	dial := c.DialFunc
	c.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		if rejection != nil {
			return nil, rejection
		}
		return dial(ctx, network, address)
	}
	return nil
}

// readRevocationLists reads a file, and those in a folder that openssl rehash has named. Either may be empty.
func readRevocationLists(file, folder string) (lists []*x509.RevocationList, _ error) {
	var paths []string
	if folder != "" {
		paths, _ = filepath.Glob(filepath.Join(folder, "*.r[0-9]*")) // a folder with none is rejected below
	}
	if file != "" {
		paths = append(paths, file)
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
			if block.Type != "X509 CRL" {
				continue
			}
			list, err := x509.ParseRevocationList(block.Bytes)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			lists = append(lists, list)
		}
	}
	if len(lists) == 0 {
		return nil, fmt.Errorf("%s has no certificate revocation list in PEM form", cmp.Or(file, folder))
	}
	return lists, nil
}

// checkRevocation requires an unexpired list from the issuer of the server's certificate, which is first in the chain.
// The lists come from the operator, so their signatures are not checked.
func checkRevocation(chain []*x509.Certificate, lists []*x509.RevocationList) error {
	covered := false
	for i, certificate := range chain {
		for _, list := range lists {
			if !bytes.Equal(list.RawIssuer, certificate.RawIssuer) {
				continue
			}
			revokes := func(e x509.RevocationListEntry) bool { return e.SerialNumber.Cmp(certificate.SerialNumber) == 0 }
			if slices.ContainsFunc(list.RevokedCertificateEntries, revokes) {
				return fmt.Errorf("sslcrl says that the certificate of %q is revoked", certificate.Subject)
			}
			covered = covered || i == 0 && (list.NextUpdate.IsZero() || time.Now().Before(list.NextUpdate))
		}
	}
	if !covered {
		return fmt.Errorf("sslcrl has no unexpired list from %q, which issued the server's certificate", chain[0].Issuer)
	}
	return nil
}
