package migrate

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/pico/pico/internal/auth"
	"github.com/pico/pico/internal/server"
)

// startGuardedPico returns a node that requires auth, with the properties of its bootstrap token.
func startGuardedPico(t *testing.T) Cluster {
	token := must(auth.GenerateToken("root"))
	c := startPicoWith(t, "", server.Security{Required: true, Bootstrap: token})
	c.Properties = filepath.Join(t.TempDir(), "pico.properties")
	must(0, os.WriteFile(c.Properties, []byte("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=root\nsasl.password="+token), 0o600))
	return c
}

func TestACopyOfACLsWithSlashesAllowsNoMoreThanTheSource(t *testing.T) {
	r := newRigFrom(t, startGuardedPico(t))
	r.config.To, r.config.Topics = startGuardedPico(t), choose("orders.eu")
	r.create(r.source, "orders.eu", 1)
	for _, acl := range []*kadm.ACLBuilder{
		kadm.NewACLs().Deny("User:eve").Topics("/orders/eu").ResourcePatternType(kadm.ACLPatternLiteral),
		kadm.NewACLs().Allow("User:bob").Topics("/").ResourcePatternType(kadm.ACLPatternPrefixed),
	} {
		r.check(must(r.source.CreateACLs(r.Context(), acl.Operations(kadm.OpRead)))[0].Err)
	}
	r.check(r.copy())
	m := r.open()
	r.equal(missingFrom(nil, must(m.acls(r.Context(), m.target))), []string{`DENY User:eve from * READ on LITERAL TOPIC "/orders/eu"`})
	r.wantSaid(`Add those that you want on Pico: ALLOW User:bob from * READ on PREFIXED TOPIC "/".`)
}
