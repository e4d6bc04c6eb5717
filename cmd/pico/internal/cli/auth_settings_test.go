package cli

import (
	"archive/zip"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/pico/pico/internal/pgtest"
)

func TestTheDatabaseRemembersThatAuthIsRequired(t *testing.T) {
	isolate(t)
	run(t, "auth disable", "").wantFailure(ExitFailure, "find the database")
	wantRefusal(t, ExitFailure, []string{"--auth=required"}, "would let nobody in")
	serve(t).stop() // a start that was refused has changed nothing

	for range 2 {
		node, _ := serveSecured(t)
		run(t, "create /wages", "").wantOutput("")
		node.stop()
		t.Setenv("PICO_TOKEN", "")
		wantRefusal(t, ExitFailure, nil, "--auth required", "pico auth disable")
		wantRefusal(t, ExitFailure, []string{"--auth=off", "--insecure-allow-remote"}, "pico auth disable")

		run(t, "auth disable", "").wantOutput("")
		node = serve(t)
		wantCall(t, "DELETE", node.place("http")+"/wages", "", 204, "")
		node.stop()
	}
}

func TestARestoreOfABackupFromBeforeAuthStillRequiresIt(t *testing.T) {
	isolate(t)
	serve(t).stop()
	if err := os.CopyFS("backup", os.DirFS("data")); err != nil {
		t.Fatal(err)
	}
	wantRestore := func(mention string) {
		t.Helper()
		if err := errors.Join(os.RemoveAll("data"), os.CopyFS("data", os.DirFS("backup"))); err != nil {
			t.Fatal(err)
		}
		if p := run(t, "restore --node-timeout-sec 1", ""); p.code != 0 || !strings.Contains(p.stderr.String(), mention) {
			t.Errorf("the restore exited with %d: %s", p.code, &p.stderr)
		}
	}
	node, _ := serveSecured(t)
	node.stop()
	wantRestore("Auth is required")
	wantRefusal(t, ExitFailure, nil, "--auth required")

	run(t, "auth disable", "").wantOutput("")
	serve(t).stop()
	wantRestore("Auth is not required")
	serve(t).stop()
}

func TestAStartThatLacksAuthLeavesAnOlderSchemaAsItIs(t *testing.T) {
	archive, err := zip.OpenReader("../../../../server/released/testdata/1-sqlite.zip")
	if err != nil {
		t.Fatal(err)
	}
	defer archive.Close()
	if err := os.CopyFS(isolate(t), archive); err != nil {
		t.Fatal(err)
	}
	wantRefusal(t, ExitFailure, []string{"--meta-url=sqlite:meta.db"}, "--auth required")
	run(t, "fsck --meta-url=sqlite:meta.db", "").wantFailure(ExitFailure, "its schema is version 6")
}

func TestTheDatabaseRemembersWhatNamesACertificatesClient(t *testing.T) {
	isolate(t)
	ca := newAuthority(t)
	saveCertificate(t, ca, "node")
	flags := []string{"--auth=required", "--tls-certificate=node.pem", "--tls-key=node.key", "--tls-client-ca=" + ca.file}
	serve(t, append(flags, "--tls-client-name=cn")...).stop()
	wantRefusal(t, ExitFailure, flags, "--tls-client-name cn", "pico auth set-client-name dn")
	run(t, "auth set-client-name DN", "").wantOutput("")
	serve(t, flags...).stop()
}

// clusterFlags gives every node of the test one Postgres and one bucket.
func clusterFlags(t *testing.T) []string {
	return []string{"--meta-url=" + pgtest.URL(t), startS3(t).flag("data"), "--node-timeout-sec=60"}
}

func TestARunningNodeClosesWhenAnotherTurnsAuthOn(t *testing.T) {
	isolate(t)
	shared := clusterFlags(t)
	open := serve(t, append(shared, "--sse-max-duration-sec=3600")...)
	wantCall(t, "PUT", open.place("http")+"/wages", "", 201, "")
	client := kafkaClient(t, open)
	if topics, err := client.ListTopics(t.Context()); err != nil || !topics.Has("wages") {
		t.Fatal(topics, err)
	}
	events, err := http.Get(open.place("http") + "/wages?live=sse")
	if err != nil {
		t.Fatal(err)
	}
	defer events.Body.Close()

	serveSecured(t, append(shared, "--node-id=2")...)
	if status, _ := call(t, "GET", open.place("http")+"/wages", ""); status != 401 {
		t.Fatalf("the first node answers a read with %d", status)
	}
	wantCall(t, "GET", open.place("admin")+"/metrics", "", 401, "")
	if groups, err := client.ListGroups(t.Context()); err == nil {
		t.Errorf("a Kafka client that was connected still lists %v", groups)
	}
	open.await(&open.stderr, "has turned auth on")

	// A stray node with the same id is refused before it can take the running one over.
	wantRefusal(t, ExitFailure, append(shared, "--node-id=2"), "pico auth disable")
	t.Setenv("PICO_TOKEN", run(t, "auth issue shop --prefix / --allow read,write", "").token())
	run(t, "append /wages", "secret").wantOutput("")
	run(t, "read /wages --endpoint "+open.place("http"), "").wantOutput("0\tsecret\n")
	if rest, _ := io.ReadAll(events.Body); strings.Contains(string(rest), "secret") {
		t.Errorf("a live read went on: %s", rest)
	}
}

func TestANodeSaysThatAnotherDoesNotKnowTheBootstrapToken(t *testing.T) {
	isolate(t)
	shared := clusterFlags(t)
	wantCall(t, "PUT", serve(t, shared...).place("http")+"/wages", "", 201, "")
	node, root := serveSecured(t, append(shared, "--node-id=2", "--slots=0")...)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, node.place("http")+"/wages", nil)
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer "+root)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if answer, _ := io.ReadAll(response.Body); !strings.Contains(string(answer), "--auth-bootstrap-token-file") {
		t.Errorf("creating the stream again got %d %s", response.StatusCode, answer)
	}
}

func TestAMonitorListsTopicsAndReadsNone(t *testing.T) {
	isolate(t)
	serveSecured(t)
	run(t, "create /wages", "").wantOutput("")
	t.Setenv("PICO_TOKEN", run(t, "auth issue prometheus --allow monitor", "").token())
	run(t, "ls", "").wantOutput("/wages\n")
	run(t, "read /wages", "").wantFailure(exitDenied, "not allowed Read")
}
