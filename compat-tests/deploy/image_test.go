package deploy

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func TestImageHasAStaticBinary(t *testing.T) {
	t.Parallel()
	steps := instructions(t, "RUN")
	build := slices.IndexFunc(steps, func(step string) bool { return strings.Contains(step, "go build") })
	if build < 0 || !strings.Contains(steps[build], " -o /out/pico ") {
		t.Fatalf("none of these builds /out/pico: %q", steps)
	}
	binary := filepath.Join(t.TempDir(), "pico")
	cmd := exec.Command(harness.Program(t, "sh"), "-c", strings.Replace(steps[build], "/out/pico", `"$0"`, 1), binary)
	// With cgo on, it is up to the Dockerfile to turn it off.
	cmd.Dir, cmd.Env = root, append(os.Environ(), "GOOS=linux", "CGO_ENABLED=1")
	harness.RunWithin(t, 10*time.Minute, cmd) // the first time, it compiles most packages anew
	file, err := elf.Open(binary)
	checktest.NoError(t, err)
	defer file.Close()
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Error("the binary needs a dynamic linker, and the image has none")
	}
}

func TestImageUserIsNotRootAndOwnsTheData(t *testing.T) {
	user, directory := imageSetting(t, "USER"), imageSetting(t, "WORKDIR")
	if !regexp.MustCompile(`^[1-9]\d*:[1-9]\d*$`).MatchString(user) {
		t.Errorf("the user is %q, want numbers other than root's", user)
	}
	if !slices.ContainsFunc(instructions(t, "COPY"), func(arguments string) bool {
		return strings.Contains(arguments, "--chown="+user+" ") && strings.HasSuffix(arguments, " "+directory)
	}) {
		t.Errorf("nothing gives %s to %s", directory, user)
	}
}
