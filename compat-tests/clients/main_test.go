package clients

import (
	"testing"

	"github.com/pico/pico/compat-tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
