package deploy

import (
	"os/exec"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
)

func TestAlerts(t *testing.T) {
	t.Parallel()
	promtool := harness.Program(t, "promtool")
	for _, args := range [][]string{{"check", "rules", root + "/deploy/alerts.yml"}, {"test", "rules", "testdata/alerts.yml"}} {
		if output, err := exec.Command(promtool, args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args[0], err, output)
		}
	}
}
