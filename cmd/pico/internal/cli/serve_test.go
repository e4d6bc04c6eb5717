package cli

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

func fileURL(path ...string) string {
	return "file:///" + strings.TrimPrefix(filepath.ToSlash(filepath.Join(path...)), "/")
}

func (p *pico) wantBanner(lines ...string) {
	p.t.Helper()
	got := regexp.MustCompile(`127\.0\.0\.1:[1-9]\d*`).ReplaceAllString(p.banner, "ADDRESS")
	if want := "Pico is ready.\n" + strings.Join(lines, "\n") + "\n"; got != want {
		p.t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestServeKeepsItsDataAcrossARestart(t *testing.T) {
	directory := isolate(t)
	p := serve(t)
	p.wantBanner("  kafka     ADDRESS", "  http      http://ADDRESS", "  admin     http://ADDRESS",
		"  storage   "+fileURL(directory, "objects"), "  metadata  "+filepath.Join(directory, "data", "meta.db"))
	wantCall(t, "GET", p.place("admin")+"/health", "", 200, "ok")
	wantCall(t, "GET", p.place("admin")+"/ready", "", 200, "ready")
	wantCall(t, "PUT", p.place("http")+"/t", "", 201, "")
	wantCall(t, "POST", strings.Replace(p.place("http"), "127.0.0.1", "localhost", 1)+"/t", "kept", 200, "")
	p.stop()

	p = serve(t, "--meta-url", "sqlite:./data/meta.db", "--storage=-2@file://./objects", "--wal=file://./log", "--no-admin")
	p.wantBanner("  kafka     ADDRESS", "  http      http://ADDRESS", "  storage   "+fileURL(directory, "objects"),
		"  log       "+fileURL(directory, "log"), "  metadata  "+filepath.Join(directory, "data", "meta.db"))
	wantCall(t, "GET", p.place("http")+"/t", "", 200, `"body":"kept"`)
	p.stop()
}

func TestFlagsReachTheFrontEnds(t *testing.T) {
	isolate(t)
	p := serve(t, "--storage=mem://", "--node-id=7", "--default-partitions=3", "--max-request-size=5")
	client, err := kgo.NewClient(kgo.SeedBrokers(p.place("kafka")), kgo.AllowAutoTopicCreation(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: "a.b", Value: []byte("from Kafka")}).FirstErr(); err != nil {
		t.Fatal(err)
	}
	if brokers, err := kadm.NewClient(client).ListBrokers(t.Context()); err != nil || len(brokers) != 1 || brokers[0].NodeID != 7 {
		t.Errorf("brokers %v, %v; want node 7", brokers, err)
	}
	wantCall(t, "GET", p.place("http")+"/a/b", "", 400, "3 partitions")
	wantCall(t, "GET", p.place("http")+"/a/b?partition=0", "", 200, "from Kafka")
	wantCall(t, "POST", p.place("http")+"/a/b", "123456", 413, "5 bytes")
	p.stop()
	wantNoFiles(t)
}

func TestMemoryLimit(t *testing.T) {
	isolate(t)
	check := func(wantMiB int64, flags ...string) {
		t.Helper()
		p := serve(t, flags...)
		if p.stop(); p.memoryLimit != wantMiB<<20 {
			t.Errorf("%q set the limit to %d, want %d MiB", flags, p.memoryLimit, wantMiB)
		}
	}
	check(1936)
	check(448, "--memory=512MiB", "--wal-cache-size=20MiB", "--block-cache-size=10MiB")
	check(0, "--meta-url=sqlite::memory:")
	t.Setenv("GOMEMLIMIT", "1GiB")
	check(0)
}

func TestMemoryThatIsTooSmallOrTooLarge(t *testing.T) {
	isolate(t)
	wantRefusal(t, exitUsage, []string{"--memory=256M"}, "is 256,000,000 bytes", "powers of 1,000")
	wantRefusal(t, exitUsage, []string{"--memory=512"}, "is 512 bytes")
	wantRefusal(t, exitUsage, []string{"--memory=256MiB", "--wal-cache-size=128MiB"}, "298MiB", "add up to 128MiB")
	for flag, want := range map[string]bool{"--memory=8GiB": false, "--memory=9GiB": true, "--wal-cache-size=8GiB": true} {
		p := serve(t, flag)
		p.signal()
		if <-p.exited; strings.Contains(p.stderr.String(), "more memory than there is") != want {
			t.Errorf("with %s, the node said:\n%s", flag, p.stderr.String())
		}
	}
}

func TestRefusalsThatTouchNoData(t *testing.T) {
	isolate(t)
	taken := takePort(t).Addr().String()
	for _, flag := range []string{"--listen", "--kafka-listen", "--admin-listen"} {
		wantRefusal(t, ExitFailure, []string{flag, taken}, taken, "another address with "+flag)
		wantRefusal(t, ExitFailure, []string{flag, "0.0.0.0:0"}, "pico: "+flag, "--insecure-allow-remote")
	}
	wantRefusal(t, exitUsage, []string{"--meta-url=sqlite::memory:", "--storage=file://./objects"}, "--meta-url", "lose")
	for _, url := range []string{"ftp://objects", "file://", "file://./objects?colour=red", "~/objects"} {
		wantRefusal(t, exitUsage, []string{"--storage", url, "--wal=file://./log"}, "pico: --storage")
		wantRefusal(t, exitUsage, []string{"--wal", url}, "pico: --wal")
	}
	for _, url := range []string{"meta.db", "mysql://localhost/pico", "sqlite:", "sqlite://"} {
		wantRefusal(t, exitUsage, []string{"--meta-url", url}, "pico: --meta-url", "sqlite:PATH")
	}
	wantRefusal(t, exitUsage, []string{"--meta-url=sqlite:" + t.TempDir()}, "pico: --meta-url", "is a directory")
	wantRefusal(t, exitUsage, []string{"--meta-url=sqlite:" + filepath.Join(os.DevNull, "meta.db")}, "pico: --meta-url", "not a directory")

	s3 := startS3(t)
	wantRefusal(t, ExitFailure, []string{s3.flag("absent")}, "--storage", `bucket "absent" does not exist`, "create it")
	t.Setenv("AWS_ACCESS_KEY_ID", "wrong")
	wantRefusal(t, ExitFailure, []string{s3.flag("data"), "--wal=file://./log"}, "--storage", "AWS_ACCESS_KEY_ID")
	wantNoFiles(t)
}

func TestRefusalsOfAnothersData(t *testing.T) {
	isolate(t)
	p := serve(t)
	wantCall(t, "PUT", p.place("http")+"/t", "", 201, "")
	wantRefusal(t, ExitFailure, nil, "another", "--meta-url")
	wantRefusal(t, ExitFailure, []string{"--meta-url=sqlite:other.db"}, "another", "--storage")
	wantCall(t, "POST", p.place("http")+"/t", "unharmed", 200, "")
	p.stop()

	wantRefusal(t, ExitFailure, []string{"--meta-url=sqlite:fresh.db"}, "does not match", "--meta-url")
	wantRefusal(t, ExitFailure, []string{"--storage=file://./empty"}, "does not match", "--storage")
	p = serve(t)
	wantCall(t, "GET", p.place("http")+"/t", "", 200, "unharmed")
	p.stop()
}

func isPut(r *http.Request) bool { return r.Method == http.MethodPut }

// appendHeld begins an append, and returns once the bucket is holding its write.
func appendHeld(t *testing.T, p *pico, s3 *fakeS3) (status <-chan int, release func()) {
	wantCall(t, "PUT", p.place("http")+"/t", "", 201, "")
	wantCall(t, "POST", p.place("http")+"/t", "first", 200, "")
	held, release := s3.hold(t, isPut)
	answered := make(chan int, 1)
	go func() {
		status, _ := call(t, "POST", p.place("http")+"/t", "second")
		answered <- status
	}()
	<-held
	return answered, release
}

func TestSignalDrainsAndCheckpoints(t *testing.T) {
	isolate(t)
	s3 := startS3(t)
	p := serve(t, s3.flag("data"), "--shutdown-timeout-sec=600")
	if !costNotice.MatchString(p.stderr.String()) {
		t.Errorf("the node has not said what its log costs: %s", &p.stderr)
	}
	answered, release := appendHeld(t, p, s3)
	p.signal()
	for status := 200; status == 200; {
		status, _ = call(t, "GET", p.place("admin")+"/ready", "")
	}
	wantCall(t, "GET", p.place("admin")+"/ready", "", 503, "shutting down")
	release()
	if status := <-answered; status != 200 {
		t.Errorf("the append in flight got %d", status)
	}
	p.stop()

	p = serve(t, s3.flag("data"))
	wantCall(t, "GET", p.place("http")+"/t?format=lines", "", 200, "first\nsecond\n")
	p.stop()
}

func TestShutdownTimeoutEndsAStuckDrain(t *testing.T) {
	isolate(t)
	s3 := startS3(t)
	p := serve(t, s3.flag("data"), "--shutdown-timeout-sec=1")
	answered, release := appendHeld(t, p, s3)
	p.signal()
	<-p.exited
	if status := <-answered; status == 200 || p.code != ExitFailure || !strings.Contains(p.stderr.String(), "pico: stopped uncleanly: the last checkpoint was not written") {
		t.Errorf("the append got %d, and the exit code is %d: %s", status, p.code, &p.stderr)
	}
	release()
	wantCall(t, "GET", serve(t, s3.flag("data")).place("http")+"/t?format=lines", "", 200, "first\n")
}

func TestProbesAnswerDuringRecovery(t *testing.T) {
	isolate(t)
	s3 := startS3(t)
	for _, interrupt := range []bool{true, false} {
		// The engine begins by looking at the markers, which opening the store does not touch.
		held, release := s3.hold(t, func(r *http.Request) bool { return strings.Contains(r.URL.String(), "markers") })
		free := takePort(t)
		free.Close()
		p, admin := launch(t, "serve", s3.flag("data"), "--admin-listen", free.Addr().String()), "http://"+free.Addr().String()
		select {
		case <-held:
		case <-p.exited:
			t.Fatalf("exited with %d: %s", p.code, &p.stderr)
		}
		wantCall(t, "GET", admin+"/health", "", 200, "ok")
		wantCall(t, "GET", admin+"/ready", "", 503, "recovering the log")
		if !interrupt {
			release()
			p.wantReady()
			wantCall(t, "GET", admin+"/ready", "", 200, "ready")
		}
		p.stop()
		release()
	}
}
