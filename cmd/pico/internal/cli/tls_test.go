package cli

import (
	"crypto/tls"
	"crypto/x509/pkix"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
)

func saveCertificate(t *testing.T, from *authority, name string) {
	from.issue(pkix.Name{CommonName: name}).save("node.pem", "node.key")
}

func kafkaClient(t *testing.T, node *pico, options ...kgo.Opt) *kadm.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(node.place("kafka")), kgo.RequestRetries(0))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return kadm.NewClient(client)
}

func TestEveryListenerTakesInANewCertificate(t *testing.T) {
	isolate(t)
	ca := newAuthority(t)
	saveCertificate(t, ca, "first")
	node := serve(t, "--tls-certificate=node.pem", "--tls-key=node.key")
	awaitName := func(want string) {
		t.Helper()
		for _, address := range []string{node.place("kafka"), node.place("http")[len("https://"):], node.place("admin")[len("https://"):]} {
			for got, deadline := "", time.Now().Add(time.Minute); got != want; time.Sleep(10 * time.Millisecond) {
				conn, err := (&tls.Dialer{Config: ca.client()}).DialContext(t.Context(), "tcp", address)
				if err != nil || time.Now().After(deadline) {
					t.Fatalf("%s has the certificate %q, want %q: %v", address, got, want, err)
				}
				got = conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName
				conn.Close()
			}
		}
	}
	awaitName("first")
	if err := os.WriteFile("node.key", []byte("half replaced"), 0o600); err != nil {
		t.Fatal(err)
	}
	for !strings.Contains(node.stderr.String(), "keeping the last") {
		awaitName("first")
	}
	saveCertificate(t, ca, "second")
	awaitName("second")
}

func TestACertificateIsAPrincipal(t *testing.T) {
	for naming, principal := range map[string]string{"dn": "User:CN=shop,O=Example", "cn": "User:shop"} {
		isolate(t)
		ca := newAuthority(t)
		saveCertificate(t, ca, "node")
		node, root := serveSecured(t, "--tls-certificate=node.pem", "--tls-key=node.key", "--tls-client-ca", ca.file, "--tls-client-name", naming)
		run(t, "create orders --tls-ca "+ca.file, "").wantOutput("")
		run(t, "create other --tls-ca "+ca.file, "").wantOutput("")
		asRoot := kafkaClient(t, node, kgo.DialTLSConfig(ca.client()), kgo.SASL(plain.Auth{User: "root", Pass: root}.AsMechanism()))
		acl := kadm.NewACLs().Topics("orders").ResourcePatternType(kadm.ACLPatternLiteral).Allow(principal).AllowHosts("*").Operations(kadm.OpRead)
		if created, err := asRoot.CreateACLs(t.Context(), acl); err != nil || created[0].Err != nil {
			t.Fatal(created, err)
		}

		subject := pkix.Name{CommonName: "shop", Organization: []string{"Example"}}
		topics, err := kafkaClient(t, node, kgo.DialTLSConfig(ca.client(ca.issue(subject)))).ListTopics(t.Context())
		if err != nil || len(topics) != 1 || !topics.Has("orders") {
			t.Errorf("%s sees %v: %v", principal, topics.Names(), err)
		}
		for name, config := range map[string]*tls.Config{"no certificate": ca.client(), "a forged one": ca.client(newAuthority(t).issue(subject))} {
			if topics, err := kafkaClient(t, node, kgo.DialTLSConfig(config)).ListTopics(t.Context()); err == nil {
				t.Errorf("a client with %s sees %v", name, topics.Names())
			}
		}
	}
}
