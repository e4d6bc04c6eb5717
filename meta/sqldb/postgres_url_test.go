package sqldb_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/pgtest"
	"github.com/pico/pico/meta/sqldb"
)

func TestParametersOfLibpqAndOfProviders(t *testing.T) {
	url := pgtest.URL(t)
	id := checktest.Must(openURL(t, url).Catalog().Cluster(t.Context())).ID
	urls := []string{
		strings.Replace(url, "127.0.0.1", "db.invalid", 1) + "&hostaddr=127.0.0.1",
		strings.Replace(url, "127.0.0.1", "", 1) + "&hostaddr=127.0.0.1",
		strings.Replace(url, "search_path", "schema", 1),
		strings.Replace(url, "search_path=", "options=--search-path%3D", 1),
	}
	for _, query := range []string{
		"keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=5&tcp_user_timeout=9000", "keepalives=0",
		"gssencmode=disable&gsslib=gssapi&gssdelegation=0&krbsrvname=postgres", "gssencmode=prefer",
		"sslcrl=unused.crl&sslcrldir=unused&sslcompression=0&requiressl=0&ssl_min_protocol_version=TLSv1.2&ssl_max_protocol_version=TLSv1.3",
		"fallback_application_name=a&client_encoding=auto&load_balance_hosts=random&replication=false&requirepeer=postgres&target_session_attrs=read-write",
		"pgbouncer=true&connection_limit=1&supa=base-pooler.x",
	} {
		urls = append(urls, url+"&"+query)
	}
	for _, url := range urls {
		db := openURL(t, url)
		if got := checktest.Must(db.Catalog().Cluster(t.Context())).ID; got != id || strings.Contains(db.Location(), "host=") {
			t.Errorf("%s opened cluster %s at %s", url, got, db.Location())
		}
		_ = db.Close()
	}
	if got := checktest.Must(openURL(t, url+"&options=-c%20my.text%3Da%5C%20b%20-cwork_mem%3D5MB").Setting("my.text")); got != "a b" {
		t.Errorf("an option became %q", got)
	}
}

func TestParametersThatCannotBeHonouredAreRefusedByName(t *testing.T) {
	url := pgtest.URL(t) + "&password=secret&"
	for _, parameter := range []string{
		"gssencmode=require", "requiressl=1", "ssl=require", "replication=database", "oauth_issuer=x", "scram_client_key=secret", "hostaddr=db",
		"keepalives_idle=soon", "ssl_min_protocol_version=SSLv3", "sslmode=strict", "sslaccept=strict", "requirepeer=postgres&host=" + t.TempDir(),
	} {
		name, _, _ := strings.Cut(parameter, "=")
		wantRefusal(t, url+parameter, name)
	}
	wantRefusal(t, url+"sslmode=verify-full&sslrootcert=absent.pem", "absent.pem")
	wantRefusal(t, url+"sslmode=prefer&requiressl=1", "TLS")
	t.Setenv("PGGSSENCMODE", "require")
	wantRefusal(t, url, "gssencmode")
}

func TestTheTransactionPoolersOfProvidersAreAvoided(t *testing.T) {
	for url, want := range map[string]string{
		"postgresql://u:p@ep-cool-1-pooler.us-east-2.aws.neon.tech/db?sslmode=require&channel_binding=require": "ep-cool-1.us-east-2.aws.neon.tech:5432",
		"postgres://postgres.ref:p@aws-0-eu-central-1.pooler.supabase.com:6543/postgres?pgbouncer=true":        "aws-0-eu-central-1.pooler.supabase.com:5432",
		"postgres://u:p@my-pooler.example.com:6543/db?sslmode=no-verify":                                       "my-pooler.example.com:6543",
	} {
		if address, serverName := sqldb.AddressOf(url); address != want || !strings.HasPrefix(want, serverName+":") {
			t.Errorf("%s leads to %s, named %s in TLS", url, address, serverName)
		}
	}
}

func TestParametersOfTLSAreHonoured(t *testing.T) {
	t.Parallel()
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	key, now := checktest.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), time.Now()
	template := &x509.Certificate{
		SerialNumber: big.NewInt(7), Subject: pkix.Name{CommonName: "db"}, DNSNames: []string{"db.invalid"}, NotAfter: now.Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign | x509.KeyUsageDigitalSignature,
	}
	certificate := checktest.Must(x509.ParseCertificate(checktest.Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))))
	server := pgtest.StartServer(t, map[string]string{
		"server.crt": encode("CERTIFICATE", certificate.Raw), "server.key": encode("PRIVATE KEY", checktest.Must(x509.MarshalPKCS8PrivateKey(key))),
	}, "ssl=on", "ssl_max_protocol_version=TLSv1.2")
	revoking := func(serial int64, until time.Time) string {
		return writeFile(t, filepath.Join(t.TempDir(), "0a1b2c3d.r0"), encode("X509 CRL", checktest.Must(x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
			Number: big.NewInt(1), ThisUpdate: now.Add(-time.Hour), NextUpdate: until,
			RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: big.NewInt(serial), RevocationTime: now}},
		}, certificate, key))))
	}
	root := writeFile(t, filepath.Join(t.TempDir(), "root.pem"), encode("CERTIFICATE", certificate.Raw))
	url := server.URL + "&host=db.invalid&hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert=" + root

	openURL(t, url+"&sslcrl="+revoking(8, template.NotAfter))
	wantRefusal(t, url+"&sslcrl="+revoking(7, template.NotAfter), "revoked")
	wantRefusal(t, url+"&sslmode=prefer&sslcrl="+revoking(7, template.NotAfter), "revoked")
	wantRefusal(t, url+"&sslcrldir="+filepath.Dir(revoking(7, template.NotAfter)), "revoked")
	wantRefusal(t, url+"&sslcrl="+revoking(8, now.Add(-time.Minute)), "unexpired")
	wantRefusal(t, url+"&sslcrl="+root, "sslcrl")
	wantRefusal(t, url+"&ssl_min_protocol_version=TLSv1.3", "protocol version")
	wantRefusal(t, url+"&sslrootcert=", "sslrootcert=FILE")
	wantRefusal(t, url+"&host=other.invalid", "other.invalid")
}
