package cli

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"
)

// selfSigned makes a certificate for an address, which is valid between two times from now.
func selfSigned(t *testing.T, name, address string, from, until time.Duration) certificate {
	return (&authority{own: certificate{t: t}}).sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.ParseIP(address)}, NotBefore: time.Now().Add(from), NotAfter: time.Now().Add(until),
	})
}

// callTLS takes any certificate, and also returns the name in it.
func callTLS(t *testing.T, method, url, body string) (status int, answer, name string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	response, err := (&http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}).RoundTrip(request) //nolint:gosec // the tests look at bad certificates
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(data), response.TLS.PeerCertificates[0].Subject.CommonName
}

func (p *pico) certificateName() string {
	_, _, name := callTLS(p.t, "GET", p.place("admin")+"/health", "")
	return name
}

func (p *pico) awaitCertificate(name string) {
	p.t.Helper()
	for deadline := time.Now().Add(time.Minute); p.certificateName() != name; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("the node has not taken in the certificate %s: %s", name, &p.stderr)
		}
	}
}

func TestACertificateIsTakenInOnlyWhileItIsValid(t *testing.T) {
	isolate(t)
	good := selfSigned(t, "good", "127.0.0.1", -time.Hour, time.Hour)
	good.save("node.pem", "node.key")
	node := serve(t, "--tls-certificate=node.pem", "--tls-key=node.key")
	for reason, c := range map[string]certificate{
		"expired at":              selfSigned(t, "expired", "127.0.0.1", -2*time.Hour, -time.Hour),
		"not valid until":         selfSigned(t, "early", "127.0.0.1", time.Hour, 2*time.Hour),
		"does not name 127.0.0.1": selfSigned(t, "misnamed", "127.0.0.2", -time.Hour, time.Hour),
	} {
		for c.save("node.pem", "node.key"); !strings.Contains(node.stderr.String(), reason); time.Sleep(20 * time.Millisecond) {
			if name := node.certificateName(); name != "good" {
				t.Fatalf("the node has taken in the certificate %s", name)
			}
		}
	}
	want := "\npico_tls_certificate_expiry_timestamp_seconds " + strconv.FormatFloat(float64(good.leaf.NotAfter.Unix()), 'g', -1, 64) + "\n"
	if _, metrics, name := callTLS(t, "GET", node.place("admin")+"/metrics", ""); name != "good" || !strings.Contains(metrics, want) {
		t.Errorf("the certificate is %s, or the metrics lack %q", name, want)
	}
	selfSigned(t, "soon", "127.0.0.1", 2*time.Second, time.Hour).save("node.pem", "node.key")
	node.awaitCertificate("soon")
}

func TestNodesFollowEachOthersSelfSignedCertificates(t *testing.T) {
	isolate(t)
	shared, first := clusterFlags(t), selfSigned(t, "first", "127.0.0.1", -time.Hour, time.Hour)
	var nodes []*pico
	for _, id := range []string{"1", "2"} {
		first.save(id+".pem", id+".key")
		slots := map[bool]string{true: "1", false: "0"}[id == "1"] // so the second passes every append on to the first
		nodes = append(nodes, serve(t, append(shared, "--node-id="+id, "--slots="+slots, "--tls-certificate="+id+".pem", "--tls-key="+id+".key")...))
	}
	wantAppend := func(through *pico, want int) {
		t.Helper()
		if status, answer, _ := callTLS(t, "POST", through.place("http")+"/t", "x"); status != want {
			t.Errorf("an append got %d %s, want %d", status, answer, want)
		}
	}
	callTLS(t, "PUT", nodes[0].place("http")+"/t", "")

	selfSigned(t, "second", "127.0.0.1", -time.Hour, time.Hour).save("1.pem", "1.key")
	nodes[0].awaitCertificate("second")
	wantAppend(nodes[1], 200)
}

func TestANodeThatStartsWithAnotherHostsCertificateSaysSo(t *testing.T) {
	isolate(t)
	selfSigned(t, "misnamed", "127.0.0.2", -time.Hour, time.Hour).save("node.pem", "node.key")
	shared := append(clusterFlags(t), "--tls-certificate=node.pem", "--tls-key=node.key")
	owner, other := serve(t, shared...), serve(t, append(shared, "--node-id=2", "--slots=0")...)
	callTLS(t, "PUT", owner.place("http")+"/t", "")
	if status, answer, _ := callTLS(t, "POST", other.place("http")+"/t", "x"); status != 503 {
		t.Errorf("an append got %d %s", status, answer)
	}
	if log := other.stderr.String(); !strings.Contains(log, "does not name 127.0.0.1") || !strings.Contains(log, "the TLS handshake failed") {
		t.Errorf("the log has only %s", log)
	}
	selfSigned(t, "next", "127.0.0.2", -time.Hour, time.Hour).save("node.pem", "node.key")
	owner.awaitCertificate("next") // it is no worse
}

func TestANodeWithTLSPassesNoTokenToOneWithout(t *testing.T) {
	isolate(t)
	shared, ca := clusterFlags(t), newAuthority(t)
	saveCertificate(t, ca, "node")
	serveSecured(t, shared...)
	run(t, "create /t", "").wantOutput("")
	shop := run(t, "auth issue shop --prefix / --allow write", "").token()
	secure := serve(t, append(shared, "--auth=required", "--node-id=2", "--slots=0", "--tls-certificate=node.pem", "--tls-key=node.key")...)

	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, secure.place("http")+"/t", strings.NewReader("x"))
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer "+shop)
	response, err := (&http.Transport{TLSClientConfig: ca.client(), DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	// A team is not told the detail.
	if answer, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusServiceUnavailable || strings.Contains(string(answer), "TLS") {
		t.Fatalf("the append got %d %s", response.StatusCode, answer)
	}
	secure.await(&secure.stderr, "that node has no TLS")
}
