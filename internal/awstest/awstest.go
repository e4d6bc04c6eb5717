// Package awstest keeps tests away from the developer's AWS account. It touches only the environment.
package awstest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Isolate makes the given keys the only AWS settings that the SDK can find, until the test ends.
func Isolate(t *testing.T, accessKey, secretKey string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	none := filepath.Join(t.TempDir(), "none")
	t.Setenv("AWS_CONFIG_FILE", none)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", none)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_ACCESS_KEY_ID", accessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", secretKey)
}
