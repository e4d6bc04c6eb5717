package sqldb_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pico/pico/internal/awstest"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/pgtest"
	"github.com/pico/pico/meta/sqldb"
)

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestThePasswordFileIsReadForEachConnection(t *testing.T) {
	t.Parallel()
	server := pgtest.StartServer(t, map[string]string{"pg_hba.conf": "host all pico 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"})
	pgtest.Exec(t, server.URL, `CREATE ROLE node LOGIN SUPERUSER PASSWORD 'first'`)
	file := writeFile(t, filepath.Join(t.TempDir(), "pgpass"), "*:*:*:node:first\n")
	ctx, url := t.Context(), server.URL+"&user=node&passfile="+url.QueryEscape(file)
	db, store := openURL(t, url), checktest.Must(sqldb.OpenStore(t.Context(), url))
	defer store.Close()

	writeFile(t, file, "*:*:*:node:second\r\n")
	pgtest.Exec(t, server.URL, `ALTER ROLE node PASSWORD 'second'; SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = 'node'`)
	c := contract{t, db.Catalog(), db}
	c.is(checktest.ErrorOf(c.CreateStream(ctx)), nil)
	c.is(store.Put(ctx, "entry", [][]byte{{1}}), nil)
}

const rdsName = "db.c9akciq32.eu-west-3.rds.amazonaws.com"

var awsKeys = aws.Credentials{AccessKeyID: "pico-test", SecretAccessKey: "secret"}

// checkToken signs the request again, as RDS does, and returns when the token was made.
func checkToken(t *testing.T, token, address string) (made time.Time) {
	given, err := url.Parse("https://" + token)
	if err == nil {
		made, err = time.Parse("20060102T150405Z", given.Query().Get("X-Amz-Date"))
	}
	if err != nil {
		t.Errorf("the password is %q: %v", token, err)
		return made
	}
	const hashOfNothing = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
	request := checktest.Must(http.NewRequest(http.MethodGet, "https://"+address+"?Action=connect&DBUser=pico&X-Amz-Expires=900", nil))
	signed, _, _ := v4.NewSigner().PresignHTTP(t.Context(), awsKeys, request, hashOfNothing, "rds-db", "eu-west-3", made)
	if want := checktest.Must(url.Parse(signed)).Query().Get("X-Amz-Signature"); given.Query().Get("X-Amz-Signature") != want {
		t.Errorf("the token %s lacks the signature %s", token, want)
	}
	return made
}

// startRDS asks each client for its password, and then connects it to a real server. It has no TLS.
func startRDS(t *testing.T, target string) (port int, passwords chan string) {
	listener, passwords := checktest.Must(net.Listen("tcp", "127.0.0.1:0")), make(chan string, 100)
	t.Cleanup(func() { _ = listener.Close() })
	admit := func(client net.Conn) {
		defer client.Close()
		backend := pgproto3.NewBackend(client, client)
		first, _ := backend.ReceiveStartupMessage()
		login, plain := first.(*pgproto3.StartupMessage)
		if !plain {
			_, _ = client.Write([]byte("N"))
			return
		}
		encoded := checktest.Must(login.Encode(nil))
		_, _ = client.Write(checktest.Must((&pgproto3.AuthenticationCleartextPassword{}).Encode(nil)))
		if answer, err := backend.Receive(); err == nil {
			passwords <- answer.(*pgproto3.PasswordMessage).Password
		}
		server := checktest.Must(net.Dial("tcp", target))
		defer server.Close()
		go func() { _, _ = io.Copy(client, server) }()
		_, _ = server.Write(encoded)
		_, _ = io.Copy(server, client)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go admit(client)
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port, passwords
}

func TestEachConnectionToRDSHasANewToken(t *testing.T) {
	awstest.Isolate(t, awsKeys.AccessKeyID, awsKeys.SecretAccessKey)
	direct := pgtest.URL(t)
	port, passwords := startRDS(t, addressOf(direct))
	address := fmt.Sprint(rdsName, ":", port)
	url := strings.Replace(direct, addressOf(direct), address, 1) + "&hostaddr=127.0.0.1"

	wantRefusal(t, strings.Replace(url, "sslmode=disable", "sslmode=prefer", 1), "TLS")
	if len(passwords) > 0 {
		t.Fatal("a token was sent in plain text, though the URL did not ask for that")
	}
	db, last := openURL(t, url), time.Time{}
	for len(passwords) > 0 {
		last = checkToken(t, <-passwords, address)
	}
	time.Sleep(time.Until(last.Add(time.Second)))
	_ = db.Catalog().Confirm(t.Context(), 1, 1) // the first use of that connection
	if next := checkToken(t, <-passwords, address); !next.After(last) {
		t.Errorf("a later connection had the token of %v", next)
	}

	t.Setenv("AWS_REGION", "eu-west-3")
	address = fmt.Sprint("127.0.0.1:", port)
	openURL(t, strings.Replace(direct, addressOf(direct), address, 1)+"&rds_iam=true")
	checkToken(t, <-passwords, address)

	t.Setenv("AWS_ACCESS_KEY_ID", "")
	wantRefusal(t, url, "no AWS credentials")
}
