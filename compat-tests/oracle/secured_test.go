package oracle

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const password = "open sesame"

var asRoot = plain.Auth{User: "root", Pass: harness.RootToken}.AsMechanism()

// securedBrokers is a second pair, which require credentials. The lock of brokers guards it.
var securedBrokers struct{ kafka, pico string }

func startSecuredBrokers(t testing.TB) {
	startBrokers(t)
	brokers.Lock()
	defer brokers.Unlock()
	if securedBrokers.pico != "" {
		return
	}
	kafka := harness.NewSecuredKafka(lasting{t}, harness.RootToken, kafkaSettings...)
	kafka.Start()
	pico := harness.StartNode(lasting{t}, harness.Directory(lasting{t}.TempDir()), harness.Secured()...)
	for _, address := range []string{kafka.Address, pico.Kafka} {
		s := &side{TB: t, address: address, login: asRoot}
		s.wakeCoordinators()
		s.hangUp()
	}
	securedBrokers.kafka, securedBrokers.pico = kafka.Address, pico.Kafka
}

// secured is a scenario on those, which begins as root.
func secured(t *testing.T, script func(*side)) {
	t.Parallel()
	startSecuredBrokers(t)
	compare(t, &side{TB: t, address: securedBrokers.kafka, isKafka: true, login: asRoot, root: asRoot},
		&side{TB: t, address: securedBrokers.pico, login: asRoot, root: asRoot}, script)
}

func securedAtEachVersion(t *testing.T, key kmsg.Key, script func(s *side, version int16)) {
	t.Parallel()
	startBrokers(t)
	for _, version := range versionsOf(t, key) {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) { secured(t, func(s *side) { script(s, version) }) })
	}
}

// as takes some steps with another login, or for nil with none.
func (s *side) as(login sasl.Mechanism, steps func()) {
	s.hangUp()
	s.login = login
	steps()
	s.hangUp()
	s.login = s.root
}

func (s *side) logIn(c *connection) {
	exchange := func(req kmsg.Request) kmsg.Response {
		s.send(c, 1, req)
		response, answered := s.receive(c, req)
		if !answered {
			s.Fatalf("%s closed the connection during a login", s.address)
		}
		return response
	}
	exchange(&kmsg.SASLHandshakeRequest{Mechanism: s.login.Name()})
	session, message, err := s.login.Authenticate(s.Context(), s.address)
	for done := false; err == nil && !done; {
		answer := exchange(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: message}).(*kmsg.SASLAuthenticateResponse)
		if answer.ErrorCode != 0 {
			s.Fatalf("%s refused a login with error %d", s.address, answer.ErrorCode)
		}
		done, message, err = session.Challenge(answer.SASLAuthBytes)
	}
	checktest.NoError(s, err)
}

// upsertion sets the one password that scenarios use.
func upsertion(user string, mechanism int8, iterations int32) kmsg.AlterUserSCRAMCredentialsRequestUpsertion {
	hash, salt := sha256.New, []byte("salt")
	if mechanism == 2 {
		hash = sha512.New
	}
	salted, _ := pbkdf2.Key(hash, password, salt, max(int(iterations), 1), hash().Size())
	return kmsg.AlterUserSCRAMCredentialsRequestUpsertion{Name: user, Mechanism: mechanism, Iterations: iterations, Salt: salt, SaltedPassword: salted}
}

func upserting(upsertions ...kmsg.AlterUserSCRAMCredentialsRequestUpsertion) *kmsg.AlterUserSCRAMCredentialsRequest {
	return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: upsertions}
}

// user makes the scenario's one, who has no rights yet.
func (s *side) user() sasl.Mechanism {
	ask(s, 0, upserting(upsertion(s.name("user"), 1, 4096)))
	return scram.Auth{User: s.name("user"), Pass: password}.AsSha256Mechanism()
}

type acl = kmsg.CreateACLsRequestCreation

// allowing is an ACL for that user.
func (s *side) allowing(operation kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) acl {
	if kind == kmsg.ACLResourceTypeCluster {
		name = "kafka-cluster"
	}
	return acl{
		ResourceType: kind, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:" + s.name("user"), Host: "*", Operation: operation, PermissionType: kmsg.ACLPermissionTypeAllow,
	}
}

// ownACLs selects all that are that user's.
func (s *side) ownACLs() kmsg.DeleteACLsRequestFilter {
	return kmsg.DeleteACLsRequestFilter{ResourceType: 1, ResourcePatternType: 1, Principal: new("User:" + s.name("user")), Operation: 1, PermissionType: 1}
}

func describing(f kmsg.DeleteACLsRequestFilter) *kmsg.DescribeACLsRequest {
	return &kmsg.DescribeACLsRequest{
		ResourceType: f.ResourceType, ResourceName: f.ResourceName, ResourcePatternType: f.ResourcePatternType,
		Principal: f.Principal, Host: f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
	}
}

func deleting(filters ...kmsg.DeleteACLsRequestFilter) *kmsg.DeleteACLsRequest {
	return &kmsg.DeleteACLsRequest{Filters: filters}
}
