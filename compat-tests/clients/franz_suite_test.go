package clients

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// franzSuite is each of franz-go's own tests that talks to a broker, with the
// reason if it is left out.
var franzSuite = map[string]string{
	"Test848RegexBrokerResolves":                 "",
	"TestAddRemovePartitions":                    "",
	"TestClient_Produce":                         "",
	"TestClient_ProduceLargeMessages":            "",
	"TestConsumeMaxDecompressBatchBytes":         "",
	"TestConsumeRegex":                           "",
	"TestConsumeTopicRetrieval":                  "",
	"TestConsumeTopicRetrieval_Many":             "",
	"TestDirectPartitionPurge":                   "",
	"TestGroupETL":                               "",
	"TestGroupSimple":                            "",
	"TestHookPollStart":                          "",
	"TestIssue1034":                              "",
	"TestIssue325":                               "",
	"TestIssue337":                               "",
	"TestIssue434":                               "",
	"TestIssue523":                               "",
	"TestIssue648":                               "",
	"TestIssue769":                               "",
	"TestIssue810":                               "",
	"TestIssue831":                               "",
	"TestIssue865":                               "",
	"TestIssueFetchLargerThanBrokerMaxReadBytes": "",
	"TestIssueProduceSyncManualPartitionNegativeDoesNotPanic": "",
	"TestPauseIssue489":                 "",
	"TestPauseIssueOct2023":             "",
	"TestPing":                          "",
	"TestPooling":                       "",
	"TestSCRAMAuth":                     "",
	"TestSCRAMAuthBadCredentials":       "",
	"TestTxnEtl":                        "",
	"TestUnknownGroupOffsetFetchPinned": "",

	"TestOAuthAuth":                      "OAUTHBEARER",
	"TestConsumeRegexShareSkipsInternal": "share groups",
	"TestShareGroup":                     "share groups",
	"TestShareGroupAckOnClose":           "share groups",
	"TestShareGroupETL":                  "share groups",
	"TestShareGroupOffsetsAdmin":         "share groups",

	"TestIssueProduceBrokerTooOldFailsRecords": "it skips itself where Produce is advertised from version 0, as on Kafka",
}

// TestFranzSuite runs those tests from the module cache.
func TestFranzSuite(t *testing.T) {
	t.Parallel()
	t.Run("one node", func(t *testing.T) { runFranzSuite(t, startNode(t).Kafka) })
	t.Run("cluster", func(t *testing.T) {
		runFranzSuite(t, harness.StartCluster(t, 3).Seeds()...)
	})
}

func runFranzSuite(t *testing.T, seeds ...string) {
	secured := harness.StartNode(t, harness.Directory(t.TempDir()), harness.Secured()...)
	addUser(t, rootOf(secured.Kafka), user, "none")
	var expected []string
	for name, leftOut := range franzSuite {
		if leftOut == "" {
			expected = append(expected, name)
		}
	}
	cmd := exec.Command("go", "test", "-json", "-count=1", "-vet=off", "-timeout=4m", "-parallel=8",
		"-run", "^("+strings.Join(expected, "|")+")$", "github.com/twmb/franz-go/pkg/kgo")
	cmd.Env = append(os.Environ(), "KGO_SEEDS="+strings.Join(seeds, ","), "KGO_TEST_RF=1", "KGO_TEST_RECORDS=50000", "KGO_LOG_LEVEL=none",
		"KGO_TEST_SCRAM="+user+":"+password, "KGO_TEST_SCRAM_SEEDS="+secured.Kafka)
	process := harness.Start(t, cmd)
	code := process.WaitWithin(5 * harness.Timeout)

	outcomes, output := readTestEvents(t, process.Stdout())
	for _, name := range expected {
		if outcomes[name] == "" {
			t.Errorf("%s did not run to its end\n%s", name, output[name])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(outcomes)) {
		if outcomes[name] != "pass" {
			t.Errorf("%s: %s\n%s", name, outcomes[name], output[name])
		}
	}
	if code != 0 {
		t.Errorf("exit code %d\n%s", code, output[""])
	}
}

// readTestEvents returns how each test and subtest ended, and what it printed.
func readTestEvents(t testing.TB, events string) (outcomes, output map[string]string) {
	t.Helper()
	outcomes, output = map[string]string{}, map[string]string{}
	for line := range strings.Lines(events) {
		var event struct{ Action, Test, Output string }
		checktest.NoError(t, json.Unmarshal([]byte(line), &event))
		output[event.Test] += event.Output
		if event.Test != "" && slices.Contains([]string{"pass", "fail", "skip"}, event.Action) {
			outcomes[event.Test] = event.Action
		}
	}
	return outcomes, output
}
