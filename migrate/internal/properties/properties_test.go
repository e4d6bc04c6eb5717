package properties

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/pico/pico/internal/checktest"
)

func TestLoginsAsPeopleWriteThem(t *testing.T) {
	const module = "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required "
	for text, want := range map[string]string{
		module + `username="ann" password="a b;c";`:                               "a b;c",
		module + "\\\r\n  username='ann' \\\r\n  password='${x}#';\r\n\r\n":       "${x}#",
		module + `password="a\\"username=\\"b" username=ann;`:                     `a"username="b`,
		"# librdkafka\nsasl.username = ann \n! note\nSASL.Password: é=s\\uper \n": `é=s\uper`,
	} {
		mechanism := checktest.Must(checktest.Must(parse([]byte("\ufeffsasl.mechanisms=plain\n" + text))).sasl())
		if _, sent, err := mechanism.Authenticate(t.Context(), ""); string(sent) != "\x00ann\x00"+want || err != nil {
			t.Errorf("%q logs in with %q: %v", text, sent, err)
		}
	}
}

func TestARefusalNamesItsCauseAndNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		"security.protocol=TLS":                                                  "must be PLAINTEXT, SSL",
		"sasl.password=secret":                                                   "no security.protocol",
		"security.protocol=sasl_ssl\nsasl.mechanism=GSSAPI":                      "must be PLAIN, SCRAM",
		"security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.password=secret": "needs a username",
		"security.protocol=SSL\nssl.truststore.location=/no/such.jks":            "ssl.truststore.location: open /no/such.jks",
		"security.protocol=SSL\nssl.keystore.key=secret":                         "not PEM or JKS",
		"\xff\xfes\x00": "UTF-8",
	} {
		path := filepath.Join(t.TempDir(), "client.properties")
		checktest.Must(0, os.WriteFile(path, []byte(text), 0o600))
		if _, err := Read(path); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(strings.TrimPrefix(err.Error(), path), "secret") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestEachKindOfStoreMakesAConnection(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.TLS, server.Config.ErrorLog = &tls.Config{ClientAuth: tls.RequireAnyClientCert, MinVersion: tls.VersionTLS12}, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	certificate, key := server.Certificate(), server.TLS.Certificates[0].PrivateKey
	file := func(data []byte) string {
		path := filepath.Join(t.TempDir(), "store")
		checktest.Must(0, os.WriteFile(path, data, 0o600))
		return filepath.ToSlash(path) + "\n"
	}
	asPEM := func(kind string, der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}) }
	inline := func(text []byte) string { return strings.ReplaceAll(string(text), "\n", " \\\n") + "\n" }
	jks := func(fill func(keystore.KeyStore, keystore.Certificate) error) string {
		store, out := keystore.New(), &bytes.Buffer{}
		checktest.Must(0, fill(store, keystore.Certificate{Type: "X509", Content: certificate.Raw}))
		checktest.Must(0, store.Store(out, []byte("outer!")))
		return file(out.Bytes())
	}
	certificatePEM, keyDER := asPEM("CERTIFICATE", certificate.Raw), checktest.Must(x509.MarshalPKCS8PrivateKey(key))
	trustJKS := "ssl.truststore.location=" + jks(func(s keystore.KeyStore, c keystore.Certificate) error {
		return s.SetTrustedCertificateEntry("ca", keystore.TrustedCertificateEntry{Certificate: c})
	})
	ownJKS := "ssl.keystore.password=outer!\nssl.keystore.location=" + jks(func(s keystore.KeyStore, c keystore.Certificate) error {
		return s.SetPrivateKeyEntry("own", keystore.PrivateKeyEntry{PrivateKey: keyDER, CertificateChain: []keystore.Certificate{c}}, []byte("inner!"))
	})
	trustPEM := "ssl.ca.location=" + file(bytes.ReplaceAll(certificatePEM, []byte("\n"), []byte("\r\n")))
	ownPEM := "ssl.certificate.location=" + file(certificatePEM) + "ssl.key.location=" + file(asPEM("PRIVATE KEY", keyDER))
	const anyName = "ssl.endpoint.identification.algorithm=\n"

	for _, c := range []struct{ text, name, refusal string }{
		{text: trustPEM + ownPEM},
		{text: "ssl.ca.location=" + path.Dir(file(certificatePEM)) + "\n" + ownPEM},
		{text: trustJKS + ownJKS + "ssl.key.password=inner!"},
		{text: "ssl.truststore.password=p\nssl.truststore.location=" + file(checktest.Must(pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{certificate}, "p"))) +
			"ssl.keystore.password=q\nssl.keystore.location=" + file(checktest.Must(pkcs12.Modern.Encode(key, certificate, nil, "q")))},
		{text: "ssl.truststore.certificates=" + inline(certificatePEM) + "ssl.keystore.certificate.chain=" + inline(certificatePEM) +
			"ssl.key.password=r\nssl.keystore.key=" + inline(asPEM("ENCRYPTED PRIVATE KEY", checktest.Must(pkcs8.MarshalPrivateKey(key, []byte("r"), nil))))},
		{text: trustPEM + ownPEM + anyName, name: "other"},
		{text: ownPEM + "enable.ssl.certificate.verification=false"},
		{text: trustPEM + ownPEM, name: "other", refusal: "not other"},
		{text: ownPEM + anyName, refusal: "x509"},
		{text: trustJKS + ownJKS, refusal: "ssl.key.password does not open"},
		{text: trustJKS + "ssl.truststore.password=wrong!", refusal: "the password is wrong"},
	} {
		d, err := checktest.Must(parse([]byte(c.text))).tls()
		if err == nil {
			config := d.configFor(cmp.Or(c.name, "127.0.0.1"))
			var answer *http.Response
			if answer, err = (&http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}).Get(server.URL); err == nil {
				_ = answer.Body.Close()
			}
		}
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s\ngot %v, want %q", c.text, err, c.refusal)
		}
	}
}
