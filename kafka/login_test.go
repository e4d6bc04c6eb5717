package kafka

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/internal/logtest"
	"github.com/pico/pico/kafka/internal/wire"
)

var readOrders = right{auth.Read, auth.Topic("orders")}

func (s *testServer) issueToken(id string, expires time.Time) string {
	s.t.Helper()
	text, _, err := s.node.Broker.Guard().Tokens().Issue(s.t.Context(), auth.Trusted(), id, auth.Scope{Prefixes: []string{"orders"}, Rights: []string{"read"}}, expires)
	if err != nil {
		s.t.Fatal(err)
	}
	return text
}

func TestEachMechanismAfterEachHandshake(t *testing.T) {
	whenSecured(t, setup{}, func(t *testing.T, s *testServer, _ *client) {
		token := s.issueToken("shop", time.Time{})
		for handshake := range int16(2) {
			versions := kversion.Stable()
			versions.SetMaxKeyVersion(kmsg.SASLHandshake.Int16(), handshake)
			for secret, admitted := range map[string]bool{token: true, rootToken: false} {
				holder := scram.Auth{User: "shop", Pass: secret}
				for _, m := range []sasl.Mechanism{plain.Auth{User: "shop", Pass: secret}.AsMechanism(), holder.AsSha256Mechanism(), holder.AsSha512Mechanism()} {
					client := s.franz(kgo.SASL(m), kgo.MaxVersions(versions), kgo.RequestRetries(0))
					if _, err := metadataRequest(0).RequestWith(t.Context(), client); (err == nil) != admitted {
						t.Errorf("%s after SaslHandshake v%d, with the right token %v: %v", m.Name(), handshake, admitted, err)
					}
				}
			}
		}
		for _, secret := range []string{token, rootToken} {
			wantEqual(t, "the log has a secret", strings.Contains(s.log.String(), strings.Split(secret, ".")[1]), false)
		}
	})
}

func TestAConnectionHasLittleUntilItLogsIn(t *testing.T) {
	whenSecured(t, setup{}, func(t *testing.T, s *testServer, root *client) {
		began := time.Now()
		for _, frame := range [][]byte{claim(wire.MaxLoginBytes+1, kmsg.ApiVersions, 3), claim(wire.MaxLoginBytes+1, kmsg.SASLAuthenticate, 2), claim(1<<20, kmsg.Produce, 12)} {
			c := s.dial()
			c.write(frame)
			c.wantClosed()
		}
		bare := s.dial()
		wantCode(t, bare.handshake(0, "PLAIN"), nil)
		bare.write(appendInt32(nil, wire.MaxLoginBytes+1))
		bare.wantClosed()
		wantEqual(t, "the wait for the refusals", time.Since(began), 0)

		chatty := s.dial()
		time.Sleep(loginTime - time.Second)
		ask[*kmsg.ApiVersionsResponse](chatty, &kmsg.ApiVersionsRequest{})
		chatty.wantClosed()
		wantEqual(t, "closed after", time.Since(began), loginTime)
		root.createTopic("orders", 1)
	})
}

func TestAConnectionBorrowsNoMemoryUntilItLogsIn(t *testing.T) {
	whenSecured(t, setup{}, func(t *testing.T, s *testServer, root *client) {
		large := &kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: strings.Repeat("x", 4000), ClientSoftwareVersion: "1"}
		for range 10 {
			s.dial().sendInBackground(slices.Repeat([]kmsg.Request{large}, 200)...)
		}
		synctest.Wait()
		wantEqual(t, "others wait for memory", s.Memory.OtherCalls.HasWaiters(), false)
	})
}

func TestLoggingInAgain(t *testing.T) {
	whenSecured(t, setup{server: func(s *server) { s.logins.MaxSession = time.Minute }}, func(t *testing.T, s *testServer, root *client) {
		orders := root.createTopic("orders", 1)
		diligent, idle, impostor := s.newUser("a", readOrders), s.newUser("b", readOrders), s.newUser("c", readOrders)
		wantCode(t, impostor.logIn("root", rootToken).ErrorCode, kerr.SaslAuthenticationFailed)
		impostor.wantClosed()

		time.Sleep(50 * time.Second)
		wantEqual(t, "the session's lifetime", diligent.logIn("a", password).SessionLifetimeMillis, 60_000)
		time.Sleep(50 * time.Second)
		diligent.wantStored(orders)
		idle.send(orders.fetchRequest(0))
		idle.wantClosed()
	})
}

func TestAConnectionEndsWithItsCredential(t *testing.T) {
	whenSecured(t, setup{}, func(t *testing.T, s *testServer, root *client) {
		waiting := root.createTopic("orders", 1).fetchRequest(0)
		waiting.MaxWaitMillis = 20_000
		began := time.Now().Truncate(time.Millisecond)
		deleted, revoked, expiring := s.newUser("alice", readOrders), s.dial(), s.dial()
		wantCode(t, revoked.logIn("shop", s.issueToken("shop", time.Time{})).ErrorCode, nil)
		wantCode(t, expiring.logIn("brief", s.issueToken("brief", began.Add(5*time.Second))).ErrorCode, nil)
		for _, c := range []*client{deleted, revoked, expiring} {
			c.send(waiting)
		}
		synctest.Wait()

		s.editUser(auth.UserEdit{Name: "alice", Delete: true})
		deleted.wantClosed()
		if _, err := s.node.Broker.Guard().Tokens().Revoke(t.Context(), auth.Trusted(), "shop"); err != nil {
			t.Fatal(err)
		}
		revoked.wantClosed()
		wantEqual(t, "closed at once", time.Since(began) < time.Second, true)
		expiring.wantClosed()
		wantEqual(t, "closed after", time.Since(began), 5*time.Second)
	})
}

func TestAWaitingFetchGetsNothingOnceItsRightIsGone(t *testing.T) {
	whenSecured(t, setup{}, func(t *testing.T, s *testServer, root *client) {
		orders, reader := root.createTopic("orders", 1), s.newUser("alice", readOrders)
		waiting := orders.fetchRequest(0)
		waiting.MaxWaitMillis = 20_000
		reader.send(waiting)
		synctest.Wait()
		s.addACLs("alice", auth.Deny, readOrders)
		root.produce(orders, batchOf("secret"))
		wantCode(t, reader.fetched(waiting)[0].ErrorCode, kerr.TopicAuthorizationFailed)
	})
}

func TestAClassicMemberLearnsOfNoTopicThatItMayNotDescribe(t *testing.T) {
	whenSecured(t, setup{}, func(t *testing.T, s *testServer, root *client) {
		root.createTopic("secret", 1)
		alice := s.newUser("alice", right{auth.Read, auth.Group("app")})
		wantCode(t, ask[*kmsg.ConsumerGroupHeartbeatResponse](alice, &kmsg.ConsumerGroupHeartbeatRequest{
			Group: "app", MemberID: "new", RebalanceTimeoutMillis: 1000, SubscribedTopicNames: []string{}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
		}).ErrorCode, nil)
		join := (&groupMember{}).joinRequest(3)
		join.ProtocolType, join.Protocols[0].Metadata = "consumer", (&kmsg.ConsumerMemberMetadata{Topics: []string{"secret"}}).AppendTo(nil)
		wantCode(t, ask[*kmsg.JoinGroupResponse](alice, join).ErrorCode, kerr.TopicAuthorizationFailed)
	})
}

func TestAnonymousClientsGetOnlyWhatIsPublic(t *testing.T) {
	whenSecured(t, setup{}, func(t *testing.T, s *testServer, root *client) {
		news, orders := root.createTopic("news", 1), root.createTopic("orders", 1)
		root.produce(news, batchOf("a"))
		s.addACLs(auth.Wildcard, auth.Allow, readOrders)
		publish := func(prefixes ...string) {
			if err := s.node.Broker.Guard().ACLs().SetPublic(t.Context(), auth.Trusted(), prefixes); err != nil {
				t.Fatal(err)
			}
		}
		publish("news")
		c := s.dial()
		c.wantStored(news, "a")
		wantCode(t, c.fetch(orders.fetchRequest(0))[0].ErrorCode, kerr.TopicAuthorizationFailed)
		wantCode(t, c.tryProduce(news.produceRequest(batchOf("b"))).ErrorCode, kerr.TopicAuthorizationFailed)
		publish()
		c.wantClosed()
	})
}

// FuzzLogin gives a node that asks for credentials any bytes. With no secret, they get nowhere.
func FuzzLogin(f *testing.F) {
	s := startServer(f, setup{secured: true})
	s.editUser(auth.UserEdit{Name: "alice"})
	for mechanism, messages := range map[string][]string{
		"PLAIN":         {"\x00alice\x00guess"},
		"SCRAM-SHA-256": {"n,,n=alice,r=abc", "c=biws,r=abc,p=AAAA"},
		"SCRAM-SHA-512": {"y,a=root,n=root,r=abc,tokenauth=true", "c=biws,r=abc,p="},
	} {
		wrapped, bare := frameOf(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism}), frameOf(&kmsg.SASLHandshakeRequest{Mechanism: mechanism})
		for _, message := range messages {
			wrapped = append(wrapped, frameOf(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(message)})...)
			bare = append(appendInt32(bare, int32(len(message))), message...)
		}
		f.Add(slices.Concat(frameOf(&kmsg.ApiVersionsRequest{}), wrapped, frameOf(metadataRequest(12))))
		f.Add(bare)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		var log logtest.Buffer
		own := s.sibling(&log)
		own.logins.FailureDelay = 0
		var login wire.Login
		own.NewLogin = func(c *wire.Client) wire.Login {
			login = own.logins.New(c)
			return login
		}
		own.serveBytes(input)
		_, loggedIn := login.Principal()
		wantEqual(t, "logged in", loggedIn, false)
		wantEqual(t, "errors logged", log.String(), "")
		wantEqual(t, "free memory", own.Memory.OtherFrames.Free()+own.Memory.OtherCalls.Free(), wire.OtherFrameBytes+wire.OtherCallBytes)
	})
}
