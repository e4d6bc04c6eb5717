package security

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/wire"
)

// describedUserBytes is about what a user takes in a response, besides the name.
const describedUserBytes = 128

// The layouts of the requests.
var (
	DescribeUsersLayout = wire.Object(wire.Objects(wire.Text))
	AlterUsersLayout    = wire.Object(wire.Objects(wire.Text, wire.Fixed(1)), wire.Objects(wire.Text, wire.Fixed(5), wire.Blob, wire.Blob))
)

// DescribeUsers gives the mechanisms and iterations of the named users, each once, or of all users.
func (h Admin) DescribeUsers(_ context.Context, c *wire.Call, req *kmsg.DescribeUserSCRAMCredentialsRequest) kmsg.Response {
	users, denied := h.Guard.Users().List(c.Principal)
	response := &kmsg.DescribeUserSCRAMCredentialsResponse{ErrorCode: codes.Of(c, denied), ErrorMessage: codes.Message(denied)}
	if denied != nil { // Kafka repeats the error for each user, with no name
		refusal := kmsg.DescribeUserSCRAMCredentialsResponseResult{ErrorCode: response.ErrorCode}
		response.Results = slices.Repeat([]kmsg.DescribeUserSCRAMCredentialsResponseResult{refusal}, len(req.Users))
		return response
	}
	mentions := wire.Mentions(req.Users, func(u kmsg.DescribeUserSCRAMCredentialsRequestUser) string { return u.Name })
	names := maps.Keys(mentions)
	if len(req.Users) == 0 {
		names = maps.Keys(users)
	}
	for _, name := range slices.Sorted(names) {
		result, err := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}, error(nil)
		switch {
		case mentions[name] > 1:
			err = auth.ErrDuplicateUser
		case users[name] == nil:
			err = auth.ErrNotFound
		default:
			for _, u := range users[name] {
				result.CredentialInfos = append(result.CredentialInfos,
					kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: int8(u.Mechanism), Iterations: int32(u.Iterations)})
			}
		}
		result.ErrorCode, result.ErrorMessage = codes.WithMessage(c, err)
		response.Results = append(response.Results, result)
		if !c.Reserve(describedUserBytes + len(name)) {
			return nil
		}
	}
	return response
}

// AlterUsers sets and deletes passwords. A user can have one change in a request.
func (h Admin) AlterUsers(ctx context.Context, c *wire.Call, req *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
	var edits []auth.UserEdit
	for _, d := range req.Deletions {
		edits = append(edits, auth.UserEdit{Name: d.Name, Mechanism: auth.Scram(d.Mechanism), Delete: true})
	}
	for _, u := range req.Upsertions {
		edits = append(edits, auth.UserEdit{
			Name: u.Name, Mechanism: auth.Scram(u.Mechanism), Iterations: int(u.Iterations), Salt: u.Salt, SaltedPassword: u.SaltedPassword,
		})
	}
	errs, err := h.Guard.Users().Edit(ctx, c.Principal, edits)
	response, seen := kmsg.NewPtrAlterUserSCRAMCredentialsResponse(), map[string]bool{}
	for _, e := range edits {
		if !seen[e.Name] {
			err := cmp.Or(err, errs[e.Name])
			response.Results = append(response.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{
				User: e.Name, ErrorCode: codes.Of(c, err), ErrorMessage: codes.Message(err),
			})
		}
		seen[e.Name] = true
	}
	return response
}
