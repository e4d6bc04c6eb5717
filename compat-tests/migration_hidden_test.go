package compat

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// checkWhatACLsHide migrates as a user who may see only stock, from a source that also has orders, and the group billing.
func checkWhatACLsHide(t *testing.T, source *kadm.Client, address string) {
	ctx, term := harness.Context(t), newTerminal(t)
	checktest.NoError(t, os.WriteFile(filepath.Join(term.home, "mover"), []byte("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-256\nsasl.username=mover\nsasl.password=secret"), 0o600))
	sides := " --from " + address + " --from-config mover --to " + term.node.Kafka
	_, userErr := source.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: "mover", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "secret"}})
	allow := func(acls *kadm.ACLBuilder, thenSays string) {
		_, err := source.CreateACLs(ctx, acls.ResourcePatternType(kadm.ACLPatternLiteral).Allow("User:mover"))
		checktest.NoError(t, errors.Join(userErr, err))
		harness.Eventually(t, func() error {
			if said := term.run("pico migrate copy" + sides + " 2>&1; true"); !strings.Contains(said, thenSays) || !strings.Contains(said, "of 1 topic.") {
				return errors.New(said)
			}
			return nil
		})
	}
	allow(kadm.NewACLs().Topics("stock").Operations(kadm.OpRead, kadm.OpDescribeConfigs), "any topics, groups and transactional ids that the source's ACLs hide")
	term.expect(1, "verify"+sides, "Give the user Describe on the cluster", "--leave-behind hidden")

	allow(kadm.NewACLs().Clusters().Operations(kadm.OpDescribe), "orders, with all their records, as the source's ACLs do not let this user describe them")
	term.expect(1, "verify"+sides, "orders, with all their records", "any offsets of the groups billing", "hide transactional ids")
	term.expect(1, "cutover --quiet-for 0s --topics stock"+sides, "any offsets of the groups billing", "nothing was cut over")
	term.expect(0, "cutover --quiet-for 0s --leave-behind hidden"+sides, "orders, with all their records", "Pico now accepts producers for 1 topic: stock.")
}

func TestMigrationNamesWhatAPicosACLsHide(t *testing.T) {
	t.Parallel()
	node := harness.StartNode(t, harness.Directory(t.TempDir()), harness.Secured()...)
	source := asRoot(t, node.Kafka, harness.RootToken)
	furnish(t, source)
	checkWhatACLsHide(t, kadm.NewClient(source), node.Kafka)
}
