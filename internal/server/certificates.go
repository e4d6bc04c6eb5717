package server

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"
)

// rereadInterval is how often, at most, a handshake looks at the files.
const rereadInterval = time.Second

// certificates follows the node's TLS files. It compares their bytes, so that any way of replacing
// them will do, and keeps the last that worked while they are half replaced.
type certificates struct {
	files  Security
	logger *slog.Logger

	mutex    sync.Mutex
	readAt   time.Time
	contents [][]byte
	current  *tls.Config
}

// loadCertificates returns nil for a node with no TLS.
func loadCertificates(files Security, logger *slog.Logger) (*certificates, error) {
	if files.Certificate == "" {
		return nil, nil
	}
	c := &certificates{files: files, logger: logger}
	_, err := c.reread()
	return c, err
}

func (c *certificates) reread() (changed bool, err error) {
	contents := make([][]byte, 3)
	for i, path := range []string{c.files.Certificate, c.files.Key, c.files.ClientCA} {
		if path != "" {
			var readErr error
			contents[i], readErr = os.ReadFile(path)
			if failure, ok := errors.AsType[*os.PathError](readErr); ok && err == nil {
				// It leaves the path out, in case that is the key itself.
				err = fmt.Errorf("%s: %w", []string{"--tls-certificate", "--tls-key", "--tls-client-ca"}[i], failure.Err)
			}
			contents[i] = bytes.TrimPrefix(contents[i], []byte("\ufeff"))
		}
	}
	if c.readAt = time.Now(); slices.EqualFunc(contents, c.contents, bytes.Equal) {
		return false, nil
	}
	if c.contents = contents; err != nil {
		return true, err
	}
	pair, err := tls.X509KeyPair(contents[0], contents[1])
	if err != nil {
		return true, fmt.Errorf("--tls-certificate and --tls-key must be a certificate and its key, in PEM: %w", err)
	}
	next := &tls.Config{Certificates: []tls.Certificate{pair}, SessionTicketsDisabled: c.files.ClientCA != ""}
	if c.files.ClientCA != "" {
		if next.ClientAuth, next.ClientCAs = tls.VerifyClientCertIfGiven, x509.NewCertPool(); !next.ClientCAs.AppendCertsFromPEM(contents[2]) {
			return true, errors.New("--tls-client-ca has no PEM certificate")
		}
	}
	c.current = next
	return true, nil
}

func (c *certificates) latest() *tls.Config {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if time.Since(c.readAt) >= rereadInterval {
		if changed, err := c.reread(); err != nil {
			c.logger.Warn("The TLS files have changed and cannot be used; keeping the last that could", "error", err)
		} else if changed {
			c.logger.Info("Took in the changed TLS files", "expires", c.current.Certificates[0].Leaf.NotAfter)
		}
	}
	return c.current
}

// withClients asks for their certificates, if the node has authorities for those.
func (c *certificates) withClients() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return c.latest(), nil }}
}

func (c *certificates) withoutClients() *tls.Config {
	return &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &c.latest().Certificates[0], nil }}
}
