package migrate

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/server"
)

// startGuardedPico returns a node that requires auth, with the properties of its bootstrap token.
func startGuardedPico(t *testing.T) Cluster {
	c, _ := startPicoWithTokens(t)
	return c
}

// startPicoWithTokens also returns a way to issue a token that reads everything.
func startPicoWithTokens(t *testing.T) (_ Cluster, issue func(id string)) {
	token := checktest.Must(auth.GenerateToken("root"))
	places := startPicoWith(t, "", server.Security{Required: true, Bootstrap: token})
	c := Cluster{Seeds: []string{places.Kafka}, Properties: filepath.Join(t.TempDir(), "pico.properties")}
	checktest.Must(0, os.WriteFile(c.Properties, []byte("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=root\nsasl.password="+token), 0o600))
	return c, func(id string) {
		body := `{"id": "` + id + `", "scope": {"prefixes": ["/"], "operations": ["read"]}}`
		request := checktest.Must(http.NewRequestWithContext(t.Context(), http.MethodPost, places.Admin+"/admin/tokens", strings.NewReader(body)))
		request.Header.Set("Authorization", "Bearer "+token)
		request.Header.Set("Content-Type", "application/json")
		response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		checktest.Must(0, err)
		if response.Body.Close(); response.StatusCode >= http.StatusBadRequest {
			t.Fatalf("issuing %s got %s", id, response.Status)
		}
	}
}

func TestACopyOfACLsWithSlashesAllowsNoMoreThanTheSource(t *testing.T) {
	r := newRigFrom(t, startGuardedPico(t))
	r.config.To, r.config.Topics = startGuardedPico(t), choose("orders.eu")
	r.create(r.source, "orders.eu", 1)
	for _, acl := range []*kadm.ACLBuilder{
		kadm.NewACLs().Deny("User:eve").Topics("/orders/eu").ResourcePatternType(kadm.ACLPatternLiteral),
		kadm.NewACLs().Allow("User:bob").Topics("/").ResourcePatternType(kadm.ACLPatternPrefixed),
	} {
		r.check(checktest.Must(r.source.CreateACLs(r.Context(), acl.Operations(kadm.OpRead)))[0].Err)
	}
	r.check(r.copy())
	m := r.open()
	r.equal(missingFrom(nil, checktest.Must(m.acls.list(r.Context(), m.target))), []string{`DENY User:eve from * READ on LITERAL TOPIC "/orders/eu"`})
	r.wantSaid(`Add those that you want on Pico: ALLOW User:bob from * READ on PREFIXED TOPIC "/".`)
}

func TestATokensScopeIsNotCopiedAndADenialOnItsNameIs(t *testing.T) {
	source, issue := startPicoWithTokens(t)
	r := newRigFrom(t, source)
	r.config.To, r.config.Topics = startGuardedPico(t), choose("orders.eu")
	r.create(r.source, "orders.eu", 1)
	issue("ledger")
	denial := kadm.NewACLs().Deny("User:ledger").Topics("orders.*").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead)
	r.check(checktest.Must(r.source.CreateACLs(r.Context(), denial))[0].Err)
	r.check(r.copy())
	m := r.open()
	r.equal(missingFrom(nil, checktest.Must(m.acls.list(r.Context(), m.target))), []string{`DENY User:ledger from * READ on LITERAL TOPIC "orders.*"`})
	r.wantSaid("Issue them again on the new cluster: ledger.")
}

func TestThePlanNamesTheDenialsThatKafkaIgnores(t *testing.T) {
	r := newRig(t)
	denial := func(name, host string) kmsg.CreateACLsRequestCreation {
		return kmsg.CreateACLsRequestCreation{
			ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
			Principal: "User:eve", Host: host, Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeDeny,
		}
	}
	r.open().acls.planACLs([]kmsg.CreateACLsRequestCreation{denial("orders", "*"), denial("orders.*", "*"), denial("orders", "till.example")}, false)
	r.wantSaid("2 ACLs will be copied.")
	r.wantSaid(`by IP address and User name: DENY User:eve from till.example READ on LITERAL TOPIC "orders".`)
	r.wantSaid(`before the cutover: DENY User:eve from * READ on LITERAL TOPIC "orders.*".`)
}

func TestALookForHiddenTopicsLeavesThemOutOfTheNextListing(t *testing.T) {
	r := newRigFrom(t, startGuardedPico(t))
	r.create(r.source, "open", 1)
	r.create(r.source, "wages", 1)
	checktest.Must(r.source.AlterUserSCRAMs(r.Context(), nil, []kadm.UpsertSCRAM{{User: "mover", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "secret"}}))
	checktest.Must(r.source.CreateACLs(r.Context(), kadm.NewACLs().Allow("User:mover").Clusters().Topics("open").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpDescribe)))
	r.check(os.WriteFile(r.config.From.Properties, []byte("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=mover\nsasl.password=secret"), 0o600))

	m, found := r.open(), audit{}
	r.check(m.planner.auditor.auditHiddenTopics(r.Context(), &found, checktest.Must(m.source.ListTopics(r.Context()))))
	r.equal(found.unlisted, []string{"wages"})
	for _, listed := range checktest.Must(m.source.raw.RequestCachedMetadata(r.Context(), kmsg.NewPtrMetadataRequest(), time.Hour)).Topics {
		if listed.ErrorCode != 0 {
			t.Errorf("the client's list of all topics has %s, with the error %d", *listed.Topic, listed.ErrorCode)
		}
	}
}
