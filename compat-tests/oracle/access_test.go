package oracle

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/internal/checktest"
)

func TestSASLHandshake(t *testing.T) {
	securedAtEachVersion(t, kmsg.SASLHandshake, func(s *side, version int16) {
		for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-512", "plain", "GSSAPI", ""} {
			s.as(nil, func() {
				if ask(s, version, &kmsg.SASLHandshakeRequest{Mechanism: mechanism}).ErrorCode == 0 && version > 0 {
					s.differs("mid-login", func() { ask(s, 1, &kmsg.MetadataRequest{}) })
				} else {
					ask(s, 1, &kmsg.MetadataRequest{})
				}
			})
		}
		s.as(nil, func() { ask(s, 1, &kmsg.MetadataRequest{}) })
	})
}

func TestSASLAuthenticate(t *testing.T) {
	securedAtEachVersion(t, kmsg.SASLAuthenticate, func(s *side, version int16) {
		_, right, err := asRoot.Authenticate(s.Context(), s.address)
		checktest.NoError(s, err)
		for _, message := range []string{string(right), "root" + string(right), "other" + string(right), string(right) + "x", "\x00nobody\x00x", "\x00root\x00", "root", ""} {
			s.as(nil, func() {
				ask(s, 1, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
				ask(s, version, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(message)})
				ask(s, 1, &kmsg.MetadataRequest{Topics: named()})
			})
		}
		ask(s, version, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: right}) // having logged in
		scramFirst := func(message string) {
			s.as(nil, func() {
				ask(s, 1, &kmsg.SASLHandshakeRequest{Mechanism: "SCRAM-SHA-256"})
				ask(s, version, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(message)})
			})
		}
		scramFirst("nonsense")
		s.differs("unknown-users", func() { scramFirst("n,,n=nobody,r=nonce") })
	})
}

func TestAccessWithAuthOff(t *testing.T) {
	scenario(t, func(s *side) {
		ask(s, 1, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
		ask(s, 1, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00a\x00b")})
		ask(s, 3, &kmsg.CreateACLsRequest{Creations: []acl{s.allowing(kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, "t")}})
		ask(s, 3, deleting(s.ownACLs()))
		s.user()
	})
}

func TestCreateACLs(t *testing.T) {
	securedAtEachVersion(t, kmsg.CreateACLs, func(s *side, version int16) {
		good := s.allowing(kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, s.name("t"))
		ask(s, version, &kmsg.CreateACLsRequest{})
		for _, change := range []func(*acl){
			func(*acl) {},
			func(a *acl) { a.ResourcePatternType, a.PermissionType, a.Host = 4, 2, "192.0.2.1" },
			func(a *acl) { a.ResourceType, a.Operation = kmsg.ACLResourceTypeUser, kmsg.ACLOperationCreateTokens },
			func(a *acl) { a.ResourceType = kmsg.ACLResourceTypeDelegationToken },
			func(a *acl) { a.ResourceType = kmsg.ACLResourceTypeCluster },
			func(a *acl) { a.ResourceName = "" },
			func(a *acl) { a.Principal = "alice" },
		} {
			ask(s, version, &kmsg.CreateACLsRequest{Creations: []acl{good, *but(&good, change)}})
		}
		for _, change := range []func(*acl){ // what only a filter can have
			func(a *acl) { a.ResourceType = 1 },
			func(a *acl) { a.ResourcePatternType = 1 },
			func(a *acl) { a.ResourcePatternType = 2 },
			func(a *acl) { a.Operation = 1 },
			func(a *acl) { a.PermissionType = 1 },
		} {
			s.differs("kafka-fails", func() { ask(s, version, &kmsg.CreateACLsRequest{Creations: []acl{*but(&good, change)}}) })
		}
		ask(s, 3, describing(s.ownACLs()))
	})
}

func TestDenialsThatMatchNothingOnKafka(t *testing.T) {
	secured(t, func(s *side) {
		denial := s.allowing(kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, s.name("t"))
		denial.PermissionType = kmsg.ACLPermissionTypeDeny
		create := func(change func(*acl)) { ask(s, 3, &kmsg.CreateACLsRequest{Creations: []acl{*but(&denial, change)}}) }
		create(func(a *acl) { a.ResourceName += ".*" })
		create(func(a *acl) { a.Principal = strings.ToLower(a.Principal) })
		create(func(a *acl) { a.Host = "localhost" })
		s.differs("idle-denials", func() { create(func(a *acl) { a.Host = "till.example" }) })
		s.differs("idle-denials", func() { create(func(a *acl) { a.Principal = "Group:shops" }) })
	})
}

// someACLs makes a few, and returns filters that each select some.
func (s *side) someACLs() (filters []kmsg.DeleteACLsRequestFilter) {
	read := s.allowing(kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, s.name("orders"))
	ask(s, 3, &kmsg.CreateACLsRequest{Creations: []acl{
		read, s.allowing(kmsg.ACLOperationAll, kmsg.ACLResourceTypeTopic, "*"), s.allowing(kmsg.ACLOperationRead, kmsg.ACLResourceTypeGroup, read.ResourceName),
		*but(&read, func(a *acl) {
			a.ResourceName, a.ResourcePatternType = s.name("ord"), kmsg.ACLResourcePatternTypePrefixed
		}),
		*but(&read, func(a *acl) { a.Host, a.PermissionType = "192.0.2.1", kmsg.ACLPermissionTypeDeny }),
	}})
	type filter = kmsg.DeleteACLsRequestFilter
	for _, change := range []func(*filter){
		func(f *filter) { f.ResourceName = new("none") },
		func(f *filter) { f.Operation = kmsg.ACLOperationDescribe },
		func(f *filter) { f.PermissionType = kmsg.ACLPermissionTypeDeny },
		func(f *filter) { f.ResourceType = kmsg.ACLResourceTypeGroup },
		func(f *filter) { f.ResourceName, f.Host = &read.ResourceName, new("*") },
		func(f *filter) { f.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed },
		func(f *filter) {
			f.ResourceName, f.ResourcePatternType = &read.ResourceName, kmsg.ACLResourcePatternTypeMatch
		},
		func(f *filter) { f.ResourcePatternType = kmsg.ACLResourcePatternTypeMatch },
		func(f *filter) { f.Operation = 0 },
	} {
		filters = append(filters, *but(new(s.ownACLs()), change))
	}
	return filters
}

func TestDescribeACLsThatExist(t *testing.T) {
	securedAtEachVersion(t, kmsg.DescribeACLs, func(s *side, version int16) {
		for _, f := range s.someACLs() {
			ask(s, version, describing(f))
		}
	})
}

func TestDeleteACLs(t *testing.T) {
	securedAtEachVersion(t, kmsg.DeleteACLs, func(s *side, version int16) {
		for _, f := range s.someACLs() {
			ask(s, version, deleting(f))
		}
		filters := s.someACLs()
		ask(s, version, deleting(filters[:len(filters)-1]...))
		ask(s, version, deleting())
	})
}

func TestSCRAMCredentials(t *testing.T) {
	secured(t, func(s *side) {
		a, b := s.name("a"), s.name("b")
		describe := func(names ...string) {
			req := &kmsg.DescribeUserSCRAMCredentialsRequest{}
			for _, name := range names {
				req.Users = append(req.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: name})
			}
			ask(s, 0, req)
		}
		remove := func(name string, mechanism int8, with ...kmsg.AlterUserSCRAMCredentialsRequestUpsertion) {
			ask(s, 0, &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: with, Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: name, Mechanism: mechanism}}})
		}
		ask(s, 0, upserting(upsertion(a, 1, 4096), upsertion(b, 2, 16384)))
		ask(s, 0, upserting(upsertion(a, 2, 8192)))
		describe(a, b, s.name("nobody"))
		describe(a, a, b)
		ask(s, 0, upserting())
		ask(s, 0, upserting(upsertion(a, 1, 4095), upsertion(b, 1, 16385), upsertion("", 1, 4096), upsertion(s.name("c"), 0, 4096), upsertion(s.name("d"), 3, 4096)))
		ask(s, 0, upserting(upsertion(a, 1, 5000), upsertion(a, 2, 5000)))
		remove(b, 1)
		remove(b, 0)
		remove(a, 1, upsertion(a, 2, 5000))
		remove(b, 2)
		describe(a, b)
	})
}

type quotaEntity = []kmsg.AlterClientQuotasRequestEntryEntity

// entity takes pairs of a type and a name, which is "default" for null.
func entity(pairs ...string) (e quotaEntity) {
	for ; len(pairs) > 0; pairs = pairs[2:] {
		if e = append(e, kmsg.AlterClientQuotasRequestEntryEntity{Type: pairs[0]}); pairs[1] != "default" {
			e[len(e)-1].Name = &pairs[1]
		}
	}
	return e
}

// settingQuota removes a key that begins with a minus.
func settingQuota(e quotaEntity, key string, value float64) *kmsg.AlterClientQuotasRequest {
	key, remove := strings.CutPrefix(key, "-")
	return &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{
		{Entity: e, Ops: []kmsg.AlterClientQuotasRequestEntryOp{{Key: key, Value: value, Remove: remove}}},
	}}
}

type quotaFilter = kmsg.DescribeClientQuotasRequestComponent

func quotasOf(user string, more ...quotaFilter) *kmsg.DescribeClientQuotasRequest {
	return &kmsg.DescribeClientQuotasRequest{Components: append(more, quotaFilter{EntityType: "user", Match: &user})}
}

func TestAlterClientQuotas(t *testing.T) {
	atEachVersion(t, kmsg.AlterClientQuotas, func(s *side, version int16) {
		name := s.name("user")
		user := entity("user", name)
		for _, key := range []string{"producer_byte_rate", "request_percentage", "controller_mutation_rate", "connection_creation_rate", "none", "-consumer_byte_rate", "-none"} {
			for _, value := range []float64{1024, 0.5, 0, -1} {
				ask(s, version, settingQuota(user, key, value))
			}
		}
		for _, e := range []quotaEntity{
			entity(), entity("user", ""), entity("group", name), entity("user", name, "user", name), entity("user", name, "ip", "192.0.2.1"),
			entity("ip", "192.0.2.1"), entity("user", name, "client-id", "default"),
		} {
			ask(s, version, settingQuota(e, "consumer_byte_rate", 1))
		}
		ask(s, version, settingQuota(entity("ip", "192.0.2.1"), "connection_creation_rate", 5))
		ask(s, version, but(settingQuota(user, "consumer_byte_rate", 7), func(r *kmsg.AlterClientQuotasRequest) { r.ValidateOnly = true }))
		ask(s, version, settingQuota(user, "-request_percentage", 0))
		ask(s, 1, quotasOf(name))
	})
}

func TestDescribeClientQuotas(t *testing.T) {
	atEachVersion(t, kmsg.DescribeClientQuotas, func(s *side, version int16) {
		name := s.name("user")
		for i, e := range []quotaEntity{entity("user", name), entity("user", name, "client-id", "app"), entity("user", name, "client-id", "default")} {
			ask(s, 1, settingQuota(e, "producer_byte_rate", float64(1+i)))
		}
		for _, more := range [][]quotaFilter{
			nil, {{EntityType: "client-id", Match: new("app")}}, {{EntityType: "client-id", MatchType: 1}}, {{EntityType: "client-id", MatchType: 2}},
			{{EntityType: "client-id"}}, {{EntityType: "client-id", MatchType: 1, Match: new("app")}}, {{EntityType: "client-id", MatchType: 3}},
			{{EntityType: "user", MatchType: 2}}, {{EntityType: "ip", MatchType: 2}}, {{EntityType: "group", MatchType: 2}}, {{MatchType: 2}},
		} {
			ask(s, version, quotasOf(name, more...))
			ask(s, version, but(quotasOf(name, more...), func(r *kmsg.DescribeClientQuotasRequest) { r.Strict = true }))
		}
	})
}
