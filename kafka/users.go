package kafka

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
)

// describedUserBytes is about what one takes in a response, besides its name.
const describedUserBytes = 128

// describeUsers gives the mechanisms and iterations of those that are named, each once, or of all.
func (c *conn) describeUsers(_ context.Context, req *kmsg.DescribeUserSCRAMCredentialsRequest) kmsg.Response {
	users, denied := c.guard.Users().List(c.principal)
	response := &kmsg.DescribeUserSCRAMCredentialsResponse{ErrorCode: c.errorCode(kmsg.DescribeUserSCRAMCredentials, denied), ErrorMessage: errorMessage(denied)}
	if denied != nil { // Kafka repeats the error for each, with no name
		refusal := kmsg.DescribeUserSCRAMCredentialsResponseResult{ErrorCode: response.ErrorCode}
		response.Results = slices.Repeat([]kmsg.DescribeUserSCRAMCredentialsResponseResult{refusal}, len(req.Users))
		return response
	}
	mentions := map[string]int{}
	for _, asked := range req.Users {
		mentions[asked.Name]++
	}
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
		result.ErrorCode, result.ErrorMessage = c.errorCode(kmsg.DescribeUserSCRAMCredentials, err), errorMessage(err)
		if response.Results = append(response.Results, result); !c.reserve(describedUserBytes + len(name)) {
			return nil
		}
	}
	return response
}

// alterUsers sets and deletes passwords. A user can have one change in a request.
func (c *conn) alterUsers(ctx context.Context, req *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
	var edits []auth.UserEdit
	for _, d := range req.Deletions {
		edits = append(edits, auth.UserEdit{Name: d.Name, Mechanism: auth.Scram(d.Mechanism), Delete: true})
	}
	for _, u := range req.Upsertions {
		edits = append(edits, auth.UserEdit{
			Name: u.Name, Mechanism: auth.Scram(u.Mechanism), Iterations: int(u.Iterations), Salt: u.Salt, SaltedPassword: u.SaltedPassword,
		})
	}
	errs, err := c.guard.Users().Edit(ctx, c.principal, edits)
	response, seen := kmsg.NewPtrAlterUserSCRAMCredentialsResponse(), map[string]bool{}
	for _, e := range edits {
		if err := cmp.Or(err, errs[e.Name]); !seen[e.Name] {
			response.Results = append(response.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{
				User: e.Name, ErrorCode: c.errorCode(kmsg.AlterUserSCRAMCredentials, err), ErrorMessage: errorMessage(err),
			})
		}
		seen[e.Name] = true
	}
	return response
}
