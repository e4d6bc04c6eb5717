package objstore

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/awstest"
	"github.com/pico/pico/internal/checktest"
)

// startSeaweedFS returns the endpoint of a server with one bucket.
func startSeaweedFS(t *testing.T) string {
	program, err := exec.LookPath("weed")
	if err != nil && os.Getenv("PICO_REQUIRE_PROGRAMS") == "1" {
		t.Fatalf("needs SeaweedFS's weed: %v", err)
	} else if err != nil {
		t.Skip("SeaweedFS's weed is not on the PATH")
	}
	awstest.Isolate(t, accessKey, secret)
	folder := t.TempDir()
	identities := fmt.Sprintf(`{"identities":[{"name":"pico","credentials":[{"accessKey":%q,"secretKey":%q}],"actions":["Admin"]}]}`, accessKey, secret)
	checktest.NoError(t, os.WriteFile(filepath.Join(folder, "s3.json"), []byte(identities), 0o600))
	args := []string{
		"-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
		"-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=0", "-filer.localSocket=filer.sock",
		"-s3", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0", "-s3.config=s3.json", "-s3.localSocket=s3.sock",
	}
	ports := freePorts(t, 8)
	for i, part := range []string{"s3", "filer", "volume", "master"} {
		args = append(args, fmt.Sprintf("-%s.port=%d", part, ports[2*i]), fmt.Sprintf("-%s.port.grpc=%d", part, ports[2*i+1]))
		// No flag moves this socket, and a killed server leaves it behind.
		t.Cleanup(func() { _ = os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", part, ports[2*i+1])) })
	}
	log, err := os.Create(filepath.Join(folder, "log"))
	checktest.NoError(t, err)
	defer log.Close()
	server := exec.CommandContext(t.Context(), program, args...)
	server.Dir, server.Stderr = folder, log
	checktest.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // the test's context has killed it

	endpoint := fmt.Sprint("http://127.0.0.1:", ports[0])
	client := s3.New(s3.Options{
		BaseEndpoint: &endpoint, Region: "us-east-1", UsePathStyle: true, Retryer: aws.NopRetryer{},
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: accessKey, SecretAccessKey: secret}, nil
		}),
	})
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		_, err := client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: aws.String("bucket")})
		if err == nil {
			return endpoint
		}
		if time.Now().After(deadline) {
			said, _ := os.ReadFile(log.Name())
			t.Fatalf("%v\n%s", err, said)
		}
	}
}

// freePorts holds each until it has them all, so that they differ.
func freePorts(t *testing.T, count int) (ports []int) {
	listeners := make([]net.Listener, count)
	for i := range listeners {
		var err error
		listeners[i], err = net.Listen("tcp", "127.0.0.1:0")
		checktest.NoError(t, err)
	}
	for _, listener := range listeners {
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
		checktest.NoError(t, listener.Close())
	}
	return ports
}

// TestSeaweedFS is slow to begin: a new server holds writes for its first 15 s.
func TestSeaweedFS(t *testing.T) {
	if testing.Short() {
		t.Skip("SeaweedFS is slow to start")
	}
	query := "?endpoint=" + startSeaweedFS(t)
	t.Run("contract", func(t *testing.T) {
		storetest.Contract(t, func(t *testing.T) storage.Store { return unhedged(open(t, "s3://bucket/"+rand.Text()+query)) })
	})
	t.Run("refusals", func(t *testing.T) {
		wantRefusal(t, "s3://other"+query, "does not exist")
		t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
		wantRefusal(t, "s3://bucket"+query, "AWS_SECRET_ACCESS_KEY")
		t.Setenv("AWS_ACCESS_KEY_ID", "wrong")
		wantRefusal(t, "s3://bucket"+query, "AWS_ACCESS_KEY_ID")
	})
}
