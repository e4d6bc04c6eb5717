package cli

import (
	"os"
	"strings"
	"testing"
)

// serveSecured runs a node whose bootstrap token, which it returns, was saved on Windows.
func serveSecured(t *testing.T, flags ...string) (node *pico, root string) {
	root = run(t, "auth generate", "").token()
	if err := os.WriteFile("root.token", []byte("\ufeff"+root+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	node = serve(t, append(flags, "--auth", "Required", "--auth-bootstrap-token-file=root.token")...)
	t.Setenv("PICO_ENDPOINT", node.place("http"))
	t.Setenv("PICO_ADMIN_ENDPOINT", node.place("admin"))
	t.Setenv("PICO_TOKEN", root)
	return node, root
}

func (p *pico) token() string {
	p.t.Helper()
	if p.code != 0 {
		p.t.Fatalf("exited with %d: %s", p.code, &p.stderr)
	}
	return strings.TrimSpace(p.stdout.String())
}

func TestTokensByCommand(t *testing.T) {
	isolate(t)
	node, root := serveSecured(t)
	shop := run(t, "auth issue shop --prefix /orders/ --allow Read,write,create,issue --ttl 1h", "").token()
	run(t, "create /news", "").wantOutput("")
	run(t, "auth issue shop --prefix / --allow read", "").wantFailure(exitConflict, "has the name shop")
	run(t, "auth issue x --allow read", "").wantFailure(exitUsage, "needs a prefix")
	run(t, "auth issue x --prefix /orders/* --allow read", "").wantFailure(exitUsage, "leave the * out")

	t.Setenv("PICO_TOKEN", shop)
	run(t, "create /orders/eu", "").wantOutput("")
	run(t, "append /orders/eu", "a").wantOutput("")
	run(t, "ls", "").wantOutput("/orders/eu\n")
	run(t, "read /news", "").wantFailure(exitDenied, "lack the right")
	run(t, "delete /news", "").wantFailure(exitDenied, "User:shop is not allowed Delete")
	run(t, "auth issue till --prefix / --allow read", "").wantFailure(exitDenied, "cannot exceed its issuer")
	run(t, "auth issue till --prefix /orders/ --allow read --ttl 2h", "").wantFailure(exitDenied, "cannot outlast")
	till := run(t, "auth issue till --prefix /orders/eu --allow read", "").token()
	tail := launch(t, "tail", "/orders/eu", "-f", "--token", till)
	tail.await(&tail.stdout, "0\ta\n")

	t.Setenv("PICO_TOKEN", root)
	listed := run(t, "auth ls", "").token()
	if !strings.Contains(listed, "Read,DescribeConfigs topic orders.eu*") {
		t.Errorf("the listing is\n%s", listed)
	}
	run(t, "auth revoke "+shop, "").wantOutput("shop\ntill\n")
	run(t, "auth revoke shop", "").wantFailure(exitNotFound, "no token")
	if <-tail.exited; tail.code != exitDenied {
		t.Errorf("the reader exited with %d: %s", tail.code, &tail.stderr)
	}

	run(t, "auth public --prefix /news", "").wantOutput("Read topic news*\n")
	t.Setenv("PICO_TOKEN", "")
	run(t, "read /news", "").wantOutput("")
	run(t, "read /orders/eu", "").wantFailure(exitDenied, "token")
	run(t, "auth ls", "").wantFailure(exitDenied, "--token")
	run(t, "admin ready", "").wantOutput("")
	node.stop()

	stored, err := os.ReadFile("data/meta.db")
	if err != nil {
		t.Fatal(err)
	}
	for _, token := range []string{root, shop, till} {
		if _, secret, _ := strings.Cut(token, "."); strings.Contains(string(stored)+listed+node.banner+tail.stderr.String(), secret) {
			t.Errorf("the secret of %s was stored or shown", token)
		}
	}
}

func TestTokensOutlastTheBootstrapToken(t *testing.T) {
	isolate(t)
	node, root := serveSecured(t)
	admin := run(t, "auth issue ops --prefix / --allow admin", "").token()
	node.stop()
	node = serve(t, "--auth=required")
	run(t, "create t --endpoint "+node.place("http")+" --token "+root, "").wantFailure(exitDenied, "--token")
	run(t, "create t --endpoint "+node.place("http")+" --token "+admin, "").wantOutput("")
	node.stop()
}

func TestAProfilesTokenIsNotUsedWhenAnotherNodeIsMeant(t *testing.T) {
	isolate(t)
	serveSecured(t)
	run(t, "config set prod", "").wantOutput("")
	t.Setenv("PICO_TOKEN", "")
	t.Setenv("PICO_ADMIN_ENDPOINT", "")
	run(t, "auth issue shop --allow issue", "").token()
	g := globals{connection: connection{Endpoint: "localhost:1"}}
	if config, err := g.adminConfig(); err != nil || config.Token != "" {
		t.Errorf("got %+v, %v", config, err)
	}
}

func TestAnAdminCommandNeverTakesThisMachineForTheNodeThatIsMeant(t *testing.T) {
	isolate(t)
	run(t, "config set prod --endpoint old:4437 --admin-endpoint old:9090 --token old", "").wantOutput("")
	run(t, "config set prod --admin-endpoint other:9090", "").wantOutput("")
	if config, err := new(globals).adminConfig(); err != nil || config.Token != "" {
		t.Errorf("with another admin address: got %+v, %v", config, err)
	}
	run(t, "config set prod --endpoint new:4437 --token new", "").wantOutput("")
	if config, err := new(globals).adminConfig(); exitCode(err) != exitUsage {
		t.Errorf("with no admin address: got %+v, %v", config, err)
	}
}

func TestNoRefusalToStartRepeatsASecret(t *testing.T) {
	isolate(t)
	const secret = "hunter2"
	closed := takePort(t)
	closed.Close()
	database := "postgres://pico:" + secret + "@" + closed.Addr().String()
	for _, line := range []string{
		"--auth=required --auth-bootstrap-token=" + secret, "--auth=required --auth-bootstrap-token-file=" + secret,
		"--auth-bootstrap-token=" + secret, "--auth=required",
		"--tls-certificate=" + secret + " --tls-key=" + secret,
		"--meta-url=" + database + "/pico", "--meta-url=" + database + "/pico?sslmode=sideways", "--meta-url=" + database + "x/%zz",
		"--meta-url=postgres://" + closed.Addr().String() + "/pico?password=" + secret,
		"--meta-url=mysql://pico:" + secret + "@localhost/pico", "--wal=" + database + "/pico",
		"--storage=s3://key:" + secret + "@bucket?endpoint=http://" + closed.Addr().String(), "--storage=ftp://key:" + secret + "@localhost",
	} {
		p := launch(t, strings.Fields("serve "+line)...)
		select {
		case <-p.ready:
			t.Errorf("%s: it started", line)
		case <-p.exited:
			if loggedError := p.stderr.String(); p.code == 0 || strings.Contains(loggedError, secret) {
				t.Errorf("%s: exited with %d: %s", line, p.code, loggedError)
			}
		}
	}
}

func TestIssueSaysWhenAPrefixCoversOtherNames(t *testing.T) {
	isolate(t)
	serveSecured(t)
	if loggedError := run(t, "auth issue wide --prefix /orders --allow read", "").stderr.String(); !strings.Contains(loggedError, "/orders-private") {
		t.Errorf("it said %q", loggedError)
	}
	if loggedError := run(t, "auth issue narrow --prefix /orders/ --prefix news. --allow read", "").stderr.String(); loggedError != "" {
		t.Errorf("it said %q", loggedError)
	}
}

func TestTheHelpOfServeHasOnlyFlagsThatItTakes(t *testing.T) {
	isolate(t)
	if help := run(t, "serve --help", "").stdout.String(); strings.Contains(help, "--endpoint") || strings.Index(help, "--protocol") < strings.Index(help, "--meta-url") {
		t.Error(help)
	}
}
