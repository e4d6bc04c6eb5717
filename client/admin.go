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

// The calls in this file need a client whose endpoint is a node's admin address.

var errNotAdmin = errors.New("the endpoint is not a node's admin address; check --admin-endpoint")

// Ready returns nil if the node accepts appends. Otherwise the error is [Retryable] and gives the reason.
func (c *Client) Ready(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	response, err := c.send(ctx, call{method: http.MethodGet, target: Target{Path: "/ready"}})
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return nil
	}
	var probe struct{ Reason string }
	if json.NewDecoder(io.LimitReader(response.Body, maxErrorBytes)).Decode(&probe) != nil || probe.Reason == "" {
		probe.Reason = "the server answered " + response.Status + "; check --admin-endpoint"
	}
	return &StatusError{Status: http.StatusServiceUnavailable, Message: "not ready: " + probe.Reason}
}

// Cluster describes the cluster.
func (c *Client) Cluster(ctx context.Context) (adminapi.Cluster, error) {
	return getAdmin[adminapi.Cluster](ctx, c, "/admin/cluster", nil)
}

// Nodes lists the nodes.
func (c *Client) Nodes(ctx context.Context) (adminapi.Nodes, error) {
	return getAdmin[adminapi.Nodes](ctx, c, "/admin/nodes", nil)
}

// Placement says which node owns each partition of a topic.
func (c *Client) Placement(ctx context.Context, path string) (adminapi.Stream, error) {
	// The name is sent with dots, because the server's mux would fold two slashes into one.
	return getAdmin[adminapi.Stream](ctx, c, "/admin/streams/"+strings.ReplaceAll(path[1:], "/", "."), nil)
}

// Groups lists every consumer group that the client may describe.
func (c *Client) Groups(ctx context.Context) (adminapi.Groups, error) {
	all := adminapi.Groups{Groups: []adminapi.GroupSummary{}}
	for query := (url.Values{}); ; query.Set("after", all.Groups[len(all.Groups)-1].ID) {
		page, err := getAdmin[adminapi.Groups](ctx, c, "/admin/groups", query)
		all.Groups = append(all.Groups, page.Groups...)
		if err != nil || !page.HasMore || len(page.Groups) == 0 {
			return all, err
		}
	}
}

// Group describes a consumer group.
func (c *Client) Group(ctx context.Context, id string) (adminapi.Group, error) {
	return getAdmin[adminapi.Group](ctx, c, "/admin/group", url.Values{"id": {id}})
}

// Transfer starts the move of a partition's shard.
func (c *Client) Transfer(ctx context.Context, t adminapi.Transfer) (adminapi.Transferred, error) {
	return sendAdmin[adminapi.Transferred](ctx, c, http.MethodPost, "/admin/transfer", t)
}

// SetSlots changes a node's share of the shards.
func (c *Client) SetSlots(ctx context.Context, node int32, slots int) (adminapi.Node, error) {
	return sendAdmin[adminapi.Node](ctx, c, http.MethodPost, fmt.Sprint("/admin/nodes/", node), adminapi.Slots{Slots: &slots})
}

// Tokens lists the tokens that the client's token may see.
func (c *Client) Tokens(ctx context.Context) (adminapi.Tokens, error) {
	return getAdmin[adminapi.Tokens](ctx, c, "/admin/tokens", nil)
}

// IssueToken creates a token.
func (c *Client) IssueToken(ctx context.Context, issue adminapi.Issue) (adminapi.Token, error) {
	return sendAdmin[adminapi.Token](ctx, c, http.MethodPost, "/admin/tokens", issue)
}

// RevokeToken revokes a token and every token issued under it.
func (c *Client) RevokeToken(ctx context.Context, id string) (adminapi.Revoked, error) {
	return callAdmin[adminapi.Revoked](ctx, c, call{method: http.MethodDelete, target: Target{Path: "/admin/tokens/" + id}})
}

// Public lists what may be read without a credential.
func (c *Client) Public(ctx context.Context) (adminapi.Public, error) {
	return getAdmin[adminapi.Public](ctx, c, "/admin/public", nil)
}

// SetPublic replaces the list of topic prefixes that anyone may read.
func (c *Client) SetPublic(ctx context.Context, prefixes []string) (adminapi.Public, error) {
	return sendAdmin[adminapi.Public](ctx, c, http.MethodPut, "/admin/public", adminapi.Publish{Prefixes: prefixes})
}

func getAdmin[T any](ctx context.Context, c *Client, path string, query url.Values) (T, error) {
	return callAdmin[T](ctx, c, call{method: http.MethodGet, target: Target{Path: path}, query: query})
}

func sendAdmin[T, Document any](ctx context.Context, c *Client, method, path string, document Document) (none T, _ error) {
	body, err := json.Marshal(document)
	if err != nil {
		return none, err
	}
	header := http.Header{"Content-Type": {"application/json"}}
	return callAdmin[T](ctx, c, call{method: method, target: Target{Path: path}, header: header, body: body})
}

func callAdmin[T any](ctx context.Context, c *Client, request call) (result T, _ error) {
	request.admin = true
	got, err := c.do(ctx, request)
	// The HTTP API treats any path as a topic and also answers in JSON, but only it sets this header.
	if got.header.Get("Cross-Origin-Resource-Policy") != "" {
		return result, errNotAdmin
	}
	if err == nil && json.Unmarshal(got.body, &result) != nil {
		return result, errNotAdmin
	}
	return result, err
}
