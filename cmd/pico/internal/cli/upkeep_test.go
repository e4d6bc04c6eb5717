package cli

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/internal/checktest"
)

func dataObjects(t *testing.T) []string {
	paths, err := filepath.Glob("objects/data/*")
	if err != nil {
		t.Fatal(err)
	}
	return paths
}

func TestUnusedTopicsAreFreed(t *testing.T) {
	isolate(t)
	t.Setenv("PICO_ENDPOINT", serve(t, "--upkeep-interval=10ms", "--delete-grace=1ms", "--default-retention=500ms").place("http"))
	for _, create := range []string{"t", "t2 --ttl 2 --retention 1h"} {
		run(t, "create "+create, "").wantOutput("")
		run(t, "append "+strings.Fields(create)[0], "a").wantOutput("")
		for _, wantSome := range []bool{true, false} {
			for deadline := time.Now().Add(time.Minute); len(dataObjects(t)) > 0 != wantSome; time.Sleep(time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatalf("%s: the store has %q", create, dataObjects(t))
				}
			}
		}
	}
	run(t, "ls", "").wantOutput("/t\n")
}

func TestFsckAndInspect(t *testing.T) {
	isolate(t)
	run(t, "fsck", "").wantFailure(ExitFailure, "meta.db")
	wantNoFiles(t)
	node := serve(t)
	t.Setenv("PICO_ENDPOINT", node.place("http"))
	run(t, "create a/b --partitions 2", "").wantOutput("")
	run(t, "append a/b -p 1 -k k", "one\n\x1btwo\n").wantOutput("")
	run(t, "fsck", "").wantOutput("") // beside the node
	segments, _ := filepath.Glob("objects/logs/*/*.seg")
	wantPrinted(t, run(t, "inspect --records "+segments[0], ""), 0, "entry 1, stream 3, offsets 0 up to 2", `1	"k"	"\x1btwo"`)
	node.stop()

	object := dataObjects(t)[0]
	wantPrinted(t, run(t, "inspect --json --records --storage objects data/"+filepath.Base(object), ""), 0, `"next_seq":2`, `"body_b64":"b25l"`)
	wantPrinted(t, run(t, "fsck --json", ""), 0, `{"objects":1,`, `"faults":0,"orphans":[]}`)
	data, err := os.ReadFile(object)
	if err == nil {
		data[20] ^= 1
		err = os.WriteFile(object, data, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	wantPrinted(t, run(t, "fsck", ""), exitDamaged, `topic "a.b", partition 1, offsets 0 to 1: object data/`+filepath.Base(object))
	wantPrinted(t, run(t, "inspect "+object, ""), exitDamaged, "fails its checksum")
	run(t, "inspect data/meta.db", "").wantFailure(exitDamaged, "no segment or entry")
	run(t, "fsck --storage data", "").wantFailure(ExitFailure, "does not match")
}

func TestARestoreMakesNothingAtAMistypedPath(t *testing.T) {
	isolate(t)
	run(t, "restore", "").wantFailure(ExitFailure, "--storage")
	wantNoFiles(t)
	serve(t).stop()
	run(t, "restore --storage object", "").wantFailure(ExitFailure, "--storage")
	if made, _ := filepath.Glob("object"); made != nil {
		t.Errorf("it made %q", made)
	}
	wantPrinted(t, run(t, "restore --json --node-timeout-sec 1", ""), 0, `"losses":0`)
}

func wantPrinted(t *testing.T, p *pico, code int, mentions ...string) {
	t.Helper()
	for _, mention := range mentions {
		if p.code != code || !strings.Contains(p.stdout.String(), mention) {
			t.Errorf("exit code %d, want %d and %q in:\n%s%s", p.code, code, mention, &p.stdout, &p.stderr)
		}
	}
}

func TestInspectLeadsFromATrailingCopyToItsStagedBatches(t *testing.T) {
	examples := os.DirFS(checktest.Must(filepath.Abs("../../../../engine/repair/testdata/format2")))
	isolate(t)
	const name = "00000000000000000001.staged"
	staged := checktest.Must(fs.ReadFile(examples, "staged"))
	checktest.NoError(t, os.WriteFile("1.trail", checktest.Must(fs.ReadFile(examples, "copy")), 0o600))
	checktest.NoError(t, os.WriteFile(name, staged, 0o600))
	wantPrinted(t, run(t, "inspect --records 1.trail", ""), 0, `"two"`, "bytes at 0 in "+name)
	wantPrinted(t, run(t, "inspect --records "+name, ""), 0, "a staged batch", `"three"`)
	staged[len(staged)-1] ^= 1
	checktest.NoError(t, os.WriteFile(name, staged, 0o600))
	if result := run(t, "inspect "+name, ""); result.code != exitDamaged {
		t.Errorf("a damaged staged object gives %+v", result)
	}
}

func TestARestoreOfABucketMustNameItsDatabase(t *testing.T) {
	isolate(t)
	run(t, "restore "+startS3(t).flag("data"), "").wantFailure(exitUsage, "--meta-url")
	wantNoFiles(t)
}
