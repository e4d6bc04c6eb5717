package objstore

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/awstest"
	"github.com/pico/pico/internal/checktest"
)

const minioRegion = "eu-west-3"

// startMinIO returns the address of a server with one bucket.
func startMinIO(t *testing.T) string {
	program, err := exec.LookPath("minio")
	if err != nil {
		t.Skip("minio is not on the PATH")
	}
	awstest.Isolate(t, accessKey, secret)
	t.Setenv("AWS_REGION", minioRegion)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	checktest.NoError(t, err)
	address, data := listener.Addr().String(), t.TempDir()
	checktest.NoError(t, listener.Close(), os.Mkdir(filepath.Join(data, "bucket"), 0o700))
	server := exec.CommandContext(t.Context(), program, "server", "--quiet", "--address", address, "--certs-dir", t.TempDir(), data)
	server.Env = append(os.Environ(), "MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off",
		"MINIO_ROOT_USER="+accessKey, "MINIO_ROOT_PASSWORD="+secret, "MINIO_SITE_REGION="+minioRegion)
	checktest.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // the test's context has killed it
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		_, err := Open(t.Context(), "s3://bucket?endpoint=http://"+address)
		if err == nil {
			return address
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func TestMinIO(t *testing.T) {
	address := startMinIO(t)
	query := "?endpoint=http://" + address
	t.Run("contract", func(t *testing.T) {
		storetest.Contract(t, func(t *testing.T) storage.Store { return unhedged(open(t, "s3://bucket/"+rand.Text()+query)) })
	})
	t.Run("refusals", func(t *testing.T) {
		wantRefusal(t, "s3://other"+query, "does not exist")
		wantRefusal(t, "s3://bucket"+query+"&region=us-west-2", "not in region us-west-2", "region="+minioRegion)
		t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
		wantRefusal(t, "s3://bucket"+query, "AWS_SECRET_ACCESS_KEY")
		t.Setenv("AWS_ACCESS_KEY_ID", "wrong")
		wantRefusal(t, "s3://bucket"+query, "AWS_ACCESS_KEY_ID")
	})
	t.Run("an upload damaged on its way is not stored", func(t *testing.T) {
		proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", address
			if r.In.Method == http.MethodPut && strings.HasSuffix(r.In.URL.Path, "/damaged") {
				r.Out.Body = io.NopCloser(strings.NewReader("test"))
			}
		}})
		defer proxy.Close()
		store := open(t, "s3://bucket?endpoint="+proxy.URL)
		if err := put(t, store, "damaged", "text"); err == nil || !strings.Contains(err.Error(), "ChecksumMismatch") {
			t.Errorf("Put = %v", err)
		}
		if data, err := store.Get(t.Context(), "damaged", 0, -1); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("Get = %q, %v", data, err)
		}
	})
}
