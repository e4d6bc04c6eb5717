package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/pico/pico/client/adminapi"
)

// These calls are for a client whose endpoint is a node's admin address.

var errNotAdmin = errors.New("the endpoint is not a node's admin address; check --admin-endpoint")

// Ready returns nil if the node serves appends. Any other answer is [Passing], and has the reason.
func (c *Client) Ready(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.urlOf(call{target: Target{Path: "/ready"}}), nil)
	if err != nil {
		return err
	}
	if c.config.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.config.Token)
	}
	response, err := c.roundTrip(request)
	if err != nil {
		return c.unreachable(err)
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return nil
	}
	var probe struct{ Reason string }
	if json.NewDecoder(io.LimitReader(response.Body, maxErrorBytes)).Decode(&probe) != nil || probe.Reason == "" {
		probe.Reason = "the server answered " + response.Status + "; check --admin-endpoint"
	}
	return &Refusal{Status: http.StatusServiceUnavailable, Message: "not ready: " + probe.Reason}
}

// Cluster describes the cluster.
func (c *Client) Cluster(ctx context.Context) (adminapi.Cluster, error) {
	return administer[adminapi.Cluster](ctx, c, http.MethodGet, "/admin/cluster", nil)
}

// Nodes lists the nodes.
func (c *Client) Nodes(ctx context.Context) (adminapi.Nodes, error) {
	return administer[adminapi.Nodes](ctx, c, http.MethodGet, "/admin/nodes", nil)
}

// Placement says which node has each partition of a stream. It goes by dots, as two slashes would be taken for one.
func (c *Client) Placement(ctx context.Context, path string) (adminapi.Stream, error) {
	return administer[adminapi.Stream](ctx, c, http.MethodGet, "/admin/streams/"+strings.ReplaceAll(path[1:], "/", "."), nil)
}

// Groups lists all that the client may describe.
func (c *Client) Groups(ctx context.Context) (adminapi.Groups, error) {
	all := adminapi.Groups{Groups: []adminapi.GroupSummary{}}
	for query := (url.Values{}); ; query.Set("after", all.Groups[len(all.Groups)-1].ID) {
		page, err := askAdmin[adminapi.Groups](ctx, c, call{method: http.MethodGet, target: Target{Path: "/admin/groups"}, query: query})
		if all.Groups = append(all.Groups, page.Groups...); err != nil || !page.HasMore || len(page.Groups) == 0 {
			return all, err
		}
	}
}

// Group describes one.
func (c *Client) Group(ctx context.Context, id string) (adminapi.Group, error) {
	return askAdmin[adminapi.Group](ctx, c, call{method: http.MethodGet, target: Target{Path: "/admin/group"}, query: url.Values{"id": {id}}})
}

// Transfer starts the move of a partition's shard.
func (c *Client) Transfer(ctx context.Context, t adminapi.Transfer) (adminapi.Transferred, error) {
	body, _ := json.Marshal(t) // it cannot fail
	return administer[adminapi.Transferred](ctx, c, http.MethodPost, "/admin/transfer", body)
}

// SetSlots changes a node's share.
func (c *Client) SetSlots(ctx context.Context, node int32, slots int) (adminapi.Node, error) {
	body, _ := json.Marshal(adminapi.Slots{Slots: &slots}) // it cannot fail
	return administer[adminapi.Node](ctx, c, http.MethodPost, fmt.Sprint("/admin/nodes/", node), body)
}

// Tokens lists those that the client's own may see.
func (c *Client) Tokens(ctx context.Context) (adminapi.Tokens, error) {
	return administer[adminapi.Tokens](ctx, c, http.MethodGet, "/admin/tokens", nil)
}

// IssueToken makes one.
func (c *Client) IssueToken(ctx context.Context, issue adminapi.Issue) (adminapi.Token, error) {
	body, err := json.Marshal(issue)
	if err != nil {
		return adminapi.Token{}, err
	}
	return administer[adminapi.Token](ctx, c, http.MethodPost, "/admin/tokens", body)
}

// RevokeToken ends one, and those issued under it.
func (c *Client) RevokeToken(ctx context.Context, id string) (adminapi.Revoked, error) {
	return administer[adminapi.Revoked](ctx, c, http.MethodDelete, "/admin/tokens/"+id, nil)
}

// Public says what needs no credential.
func (c *Client) Public(ctx context.Context) (adminapi.Public, error) {
	return administer[adminapi.Public](ctx, c, http.MethodGet, "/admin/public", nil)
}

// SetPublic lets anyone read the streams that have some prefixes, and no others.
func (c *Client) SetPublic(ctx context.Context, prefixes []string) (adminapi.Public, error) {
	body, _ := json.Marshal(adminapi.Publish{Prefixes: prefixes}) // it cannot fail
	return administer[adminapi.Public](ctx, c, http.MethodPut, "/admin/public", body)
}

func administer[T any](ctx context.Context, c *Client, method, path string, body []byte) (T, error) {
	request := call{method: method, target: Target{Path: path}}
	if body != nil {
		request.body, request.header = body, http.Header{"Content-Type": {"application/json"}}
	}
	return askAdmin[T](ctx, c, request)
}

func askAdmin[T any](ctx context.Context, c *Client, request call) (result T, _ error) {
	request.admin = true
	answer, err := c.do(ctx, request)
	// The stream API takes any path for a topic's, and all its errors are JSON too.
	if answer.header != nil && answer.header.Get("Cross-Origin-Resource-Policy") != "" || err == nil && json.Unmarshal(answer.body, &result) != nil {
		return result, errNotAdmin
	}
	return result, err
}
