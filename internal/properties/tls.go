package properties

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

func (s settings) tls() (*tls.Config, error) {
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
	if strings.EqualFold(s["enable.ssl.certificate.verification"], "false") {
		config.InsecureSkipVerify = true
	} else if algorithm, set := s["ssl.endpoint.identification.algorithm"]; set && !strings.EqualFold(algorithm, "https") {
		config.InsecureSkipVerify, config.VerifyConnection = true, func(state tls.ConnectionState) error { // all but the name
			_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: config.RootCAs, Intermediates: pool(state.PeerCertificates[1:])})
			return err
		}
	}
	return config, nil
}

func pool(certificates []*x509.Certificate) *x509.CertPool {
	all := x509.NewCertPool()
	for _, c := range certificates {
		all.AddCert(c)
	}
	return all
}

// open gathers what the settings have, or the files that they name.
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

// readAll joins a folder's files, as librdkafka takes one for its authorities.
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
