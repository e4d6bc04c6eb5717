package properties

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"
)

var (
	jksMagic = []byte{0xfe, 0xed, 0xfe, 0xed}
	// pemBlock does not require line breaks, because a property that is continued over several lines loses them.
	pemBlock = regexp.MustCompile(`(?s)-----BEGIN ([A-Z ]+)-----(.*?)-----END`)
)

// A store holds certificates, and optionally the private key of the first.
type store struct {
	certificates []*x509.Certificate
	key          crypto.PrivateKey
}

func (s *store) size() int {
	if s.key != nil {
		return len(s.certificates) + 1
	}
	return len(s.certificates)
}

func (s *store) addCertificate(der []byte) error {
	c, err := x509.ParseCertificate(der)
	if err == nil {
		s.certificates = append(s.certificates, c)
	}
	return err
}

func (s *store) addPEM(data []byte, password string) error {
	for _, block := range pemBlock.FindAllStringSubmatch(string(data), -1) {
		der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(block[2]), ""))
		switch kind := block[1]; {
		case strings.Contains(block[2], "DEK-Info"):
			err = errors.New("the key is encrypted in OpenSSL's old way; convert it with openssl pkcs8 -topk8")
		case err != nil:
		case kind == "CERTIFICATE":
			err = s.addCertificate(der)
		case kind == "PRIVATE KEY":
			s.key, err = x509.ParsePKCS8PrivateKey(der)
		case kind == "RSA PRIVATE KEY":
			s.key, err = x509.ParsePKCS1PrivateKey(der)
		case kind == "EC PRIVATE KEY":
			s.key, err = x509.ParseECPrivateKey(der)
		case kind == "ENCRYPTED PRIVATE KEY":
			if s.key, err = pkcs8.ParsePKCS8PrivateKey(der, []byte(password)); err != nil {
				err = fmt.Errorf("ssl.key.password does not open the key: %w", err)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *store) addJKS(data []byte, password, keyPassword string) error {
	jks := keystore.New(keystore.WithOrderedAliases())
	// As in Java, a store can be read without its password, which only checks its integrity.
	if err := jks.Load(bytes.NewReader(data), []byte(password)); err != nil && (password != "" || len(jks.Aliases()) == 0) {
		return fmt.Errorf("the password is wrong, or the JKS file is damaged: %w", err)
	}
	var chain, trusted []keystore.Certificate
	for _, alias := range jks.Aliases() {
		if entry, err := jks.GetTrustedCertificateEntry(alias); err == nil {
			trusted = append(trusted, entry.Certificate)
		} else if s.key == nil {
			entry, err := jks.GetPrivateKeyEntry(alias, []byte(keyPassword))
			if chain = entry.CertificateChain; err == nil {
				s.key, err = x509.ParsePKCS8PrivateKey(entry.PrivateKey)
			}
			if err != nil {
				return fmt.Errorf("ssl.key.password does not open the key: %w", err)
			}
		}
	}
	for _, c := range append(chain, trusted...) {
		if err := s.addCertificate(c.Content); err != nil {
			return err
		}
	}
	return nil
}

func (s *store) addPKCS12(data []byte, password string) error {
	certificates, err := pkcs12.DecodeTrustStore(data, password)
	if err != nil {
		var leaf *x509.Certificate
		if s.key, leaf, certificates, err = pkcs12.DecodeChain(data, password); err != nil {
			return fmt.Errorf("it is not PEM or JKS, and as PKCS12: %w", err)
		}
		s.certificates = append(s.certificates, leaf)
	}
	s.certificates = append(s.certificates, certificates...)
	return nil
}
