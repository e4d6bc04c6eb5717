package deploy

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const root = "../.."

func TestMain(m *testing.M) { harness.Main(m) }

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(root, name))
	checktest.NoError(t, err)
	return string(data)
}

// instructions returns what follows a keyword, each time that the Dockerfile has it.
func instructions(t *testing.T, keyword string) (arguments []string) {
	t.Helper()
	for line := range strings.Lines(read(t, "Dockerfile")) {
		if rest, ok := strings.CutPrefix(line, keyword+" "); ok {
			arguments = append(arguments, strings.TrimSpace(rest))
		}
	}
	if len(arguments) == 0 {
		t.Fatalf("the Dockerfile has no %s", keyword)
	}
	return arguments
}

// imageSetting returns the last of those, which is the one that the image has.
func imageSetting(t *testing.T, keyword string) string {
	t.Helper()
	all := instructions(t, keyword)
	return all[len(all)-1]
}

type service struct {
	Image               string
	Build               *struct{ Context string }
	Entrypoint, Command []string
	Environment         map[string]string
	Healthcheck         struct{ Test []string }
	StopGracePeriod     string                                `json:"stop_grace_period"`
	DependsOn           map[string]struct{ Condition string } `json:"depends_on"`
	Volumes             []struct{ Source, Target string }
	Ports               []struct {
		HostIP    string `json:"host_ip"`
		Published string
		Target    int
	}
}

// composeConfig sees the variables in dotEnv, and none of the user's.
func composeConfig(t *testing.T, file, dotEnv string) *exec.Cmd {
	t.Helper()
	home := t.TempDir()
	variables := filepath.Join(home, ".env")
	checktest.NoError(t, os.WriteFile(variables, []byte(dotEnv), 0o600))
	cmd := exec.Command(harness.Program(t, "docker-compose"), "--file", filepath.Join(root, file), "--env-file", variables, "config", "--format", "json")
	cmd.Env = []string{"HOME=" + home}
	return cmd
}

func loadServices(t *testing.T, file, dotEnv string) map[string]service {
	t.Helper()
	var project struct{ Services map[string]service }
	// The output is a compose file again, so it still has each $ doubled.
	checktest.NoError(t, json.Unmarshal([]byte(strings.ReplaceAll(harness.Run(t, composeConfig(t, file, dotEnv)), "$$", "$")), &project))
	return project.Services
}
