package harness

import (
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/pico/pico/internal/checktest"
)

// RootToken is a bootstrap token, whose id is root.
const RootToken = "cm9vdA.YSB0b2tlbiB0aGF0IGlzIG9ubHkgZm9yIHRlc3RzLi4"

// Secured returns the flags of a node that requires credentials.
func Secured(more ...string) []string {
	return append([]string{"--auth=required", "--auth-bootstrap-token=" + RootToken}, more...)
}

// Certificate writes the PEM files of a self-signed certificate for 127.0.0.1.
func Certificate(t testing.TB) (certificateFile, keyFile string) {
	t.Helper()
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	checktest.NoError(t, err)
	write := func(kind string, data []byte) string {
		file := filepath.Join(t.TempDir(), "file.pem")
		checktest.NoError(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: data}), 0o600))
		return file
	}
	return write("CERTIFICATE", lender.Certificate().Raw), write("PRIVATE KEY", key)
}
