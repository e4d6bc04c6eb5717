package server

import (
	"bytes"
	"log/slog"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
)

func TestABucketWithVersionsIsReportedOnce(t *testing.T) {
	none := filepath.Join(t.TempDir(), "none")
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_PROFILE": "", "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_CONFIG_FILE": none, "AWS_SHARED_CREDENTIALS_FILE": none,
	} {
		t.Setenv(name, value)
	}
	backend := s3mem.New()
	bucket := httptest.NewServer(gofakes3.New(backend).Server())
	defer bucket.Close()
	err := backend.CreateBucket("bucket")
	if err == nil {
		err = backend.SetVersioningConfiguration("bucket", gofakes3.VersioningConfiguration{Status: gofakes3.VersioningEnabled})
	}
	var s stores
	if err == nil {
		err = s.open(t.Context(), Data{storageURL: "s3://bucket/data?endpoint=" + bucket.URL, logURL: "s3://bucket/log?endpoint=" + bucket.URL})
	}
	if err != nil {
		t.Fatal(err)
	}
	var log bytes.Buffer
	if s.logWarnings(slog.New(slog.NewTextHandler(&log, nil))); strings.Count(log.String(), "kept and billed") != 1 {
		t.Errorf("the log has %q", &log)
	}
}
