package kafka

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
)

const password = "open sesame"

var (
	rootToken, _      = auth.GenerateToken("root")
	saltedPassword, _ = pbkdf2.Key(sha256.New, password, []byte("salt"), 4096, sha256.Size)
)

// whenSecured is [inBubble] on a node that asks for credentials, with a client that may do anything.
func whenSecured(t *testing.T, o setup, test func(t *testing.T, s *testServer, root *client)) {
	t.Helper()
	o.secured = true
	inBubble(t, o, func(t *testing.T, s *testServer, root *client) {
		wantCode(t, root.logIn("root", rootToken).ErrorCode, nil)
		test(t, s, root)
	})
}

func plainRequest(user, secret string) *kmsg.SASLAuthenticateRequest {
	return &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte("\x00" + user + "\x00" + secret)}
}

func (c *client) handshake(version int16, mechanism string) int16 {
	c.t.Helper()
	return ask[*kmsg.SASLHandshakeResponse](c, &kmsg.SASLHandshakeRequest{Version: version, Mechanism: mechanism}).ErrorCode
}

func (c *client) logIn(user, secret string) *kmsg.SASLAuthenticateResponse {
	c.t.Helper()
	wantCode(c.t, c.handshake(1, "PLAIN"), nil)
	return ask[*kmsg.SASLAuthenticateResponse](c, plainRequest(user, secret))
}

// A right is an operation on a resource.
type right struct {
	operation auth.Operation
	resource  auth.Resource
}

func (r right) acl(user string, permission auth.Permission) auth.ACL {
	return auth.ACL{Resource: r.resource, Pattern: auth.Literal, Principal: "User:" + user, Host: auth.Wildcard, Operation: r.operation, Permission: permission}
}

func (s *testServer) addACLs(user string, permission auth.Permission, rights ...right) {
	s.t.Helper()
	for _, r := range rights {
		if errs, err := s.node.Broker.Guard().ACLs().Create(s.t.Context(), auth.Trusted(), []auth.ACL{r.acl(user, permission)}); err != nil || errs[0] != nil {
			s.t.Fatal(err, errs)
		}
	}
}

func (s *testServer) editUser(edit auth.UserEdit) {
	s.t.Helper()
	edit.Mechanism, edit.Iterations, edit.Salt, edit.SaltedPassword = auth.SHA256, 4096, []byte("salt"), saltedPassword
	if errs, err := s.node.Broker.Guard().Users().Edit(s.t.Context(), auth.Trusted(), []auth.UserEdit{edit}); err != nil || errs[edit.Name] != nil {
		s.t.Fatal(err, errs)
	}
}

// newUser returns a client that has logged in with those rights.
func (s *testServer) newUser(name string, rights ...right) *client {
	s.t.Helper()
	s.editUser(auth.UserEdit{Name: name})
	s.addACLs(name, auth.Allow, rights...)
	c := s.dial()
	wantCode(s.t, c.logIn(name, password).ErrorCode, nil)
	return c
}

// An outline is the error codes that are set anywhere in a response, and its strings.
type outline struct {
	codes []int16
	texts []string
}

func outlineOf(response kmsg.Response) (o outline) {
	o.add("", reflect.ValueOf(response))
	return o
}

func (o *outline) add(field string, v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.Pointer && !v.IsNil():
		o.add(field, v.Elem())
	case kind == reflect.Slice:
		for i := range v.Len() {
			o.add(field, v.Index(i))
		}
	case kind == reflect.Struct:
		for i := range v.NumField() {
			o.add(v.Type().Field(i).Name, v.Field(i))
		}
	case kind == reflect.String:
		o.texts = append(o.texts, v.String())
	case strings.HasSuffix(field, "ErrorCode") && v.Int() != 0:
		o.codes = append(o.codes, int16(v.Int()))
	}
}

func (o outline) has(code *kerr.Error) bool { return slices.Contains(o.codes, code.Code) }
