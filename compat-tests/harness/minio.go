package harness

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/pico/pico/internal/checktest"
)

const (
	minioUser     = "pico-test"
	minioPassword = "pico-test-password"
	minioRegion   = "us-east-1"
)

// MinIO is a real S3 server, which keeps its address and its data over restarts.
type MinIO struct {
	*Process // the latest

	Address string // host:port
	Data    string // its folder
	Client  *s3.Client

	t                     testing.TB
	program, certificates string
}

// StartMinIO starts a server with no buckets.
func StartMinIO(t testing.TB) *MinIO {
	t.Helper()
	m := &MinIO{t: t, program: Program(t, "minio"), Address: FreeAddress(t), Data: t.TempDir(), certificates: t.TempDir()}
	m.Client = s3.New(s3.Options{
		BaseEndpoint: aws.String("http://" + m.Address),
		Region:       minioRegion,
		UsePathStyle: true,
		Credentials:  credentials.NewStaticCredentialsProvider(minioUser, minioPassword, ""),
		Retryer:      aws.NopRetryer{},
	})
	m.Start()
	return m
}

// Start starts the server again, and waits until it serves.
func (m *MinIO) Start() {
	m.t.Helper()
	cmd := exec.Command(m.program, "server", "--address", m.Address, "--certs-dir", m.certificates, "--quiet", m.Data)
	cmd.Env = append(environmentWithout("MINIO_"),
		"MINIO_ROOT_USER="+minioUser, "MINIO_ROOT_PASSWORD="+minioPassword,
		"MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off")
	m.Process = Start(m.t, cmd)
	ctx := Context(m.t)
	m.Await(func() error {
		_, err := m.Client.ListBuckets(ctx, &s3.ListBucketsInput{})
		return err
	})
}

// CreateBucket creates a bucket, and returns its store.
func (m *MinIO) CreateBucket(name string) Store {
	m.t.Helper()
	_, err := m.Client.CreateBucket(Context(m.t), &s3.CreateBucketInput{Bucket: &name})
	checktest.NoError(m.t, err)
	return m.Bucket(name)
}

// Bucket returns the store in a bucket, which need not exist.
func (m *MinIO) Bucket(name string) Store {
	return Store{
		URL: fmt.Sprintf("s3://%s/streams?region=%s&endpoint=http://%s&pathStyle=true", name, minioRegion, m.Address),
		Env: []string{"AWS_ACCESS_KEY_ID=" + minioUser, "AWS_SECRET_ACCESS_KEY=" + minioPassword},
	}
}
