package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/pico/pico/internal/adminapi"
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
	return administer[adminapi.Cluster](ctx, c, "/admin/cluster", nil)
}

// Nodes lists the nodes.
func (c *Client) Nodes(ctx context.Context) (adminapi.Nodes, error) {
	return administer[adminapi.Nodes](ctx, c, "/admin/nodes", nil)
}

// Placement says which node has each partition of a stream.
func (c *Client) Placement(ctx context.Context, path string) (adminapi.Stream, error) {
	return administer[adminapi.Stream](ctx, c, "/admin/streams"+path, nil)
}

// Transfer starts the move of a partition's shard.
func (c *Client) Transfer(ctx context.Context, t adminapi.Transfer) (adminapi.Transferred, error) {
	body, _ := json.Marshal(t) // it cannot fail
	return administer[adminapi.Transferred](ctx, c, "/admin/transfer", body)
}

// SetSlots changes a node's share.
func (c *Client) SetSlots(ctx context.Context, node int32, slots int) (adminapi.Node, error) {
	body, _ := json.Marshal(adminapi.Slots{Slots: &slots}) // it cannot fail
	return administer[adminapi.Node](ctx, c, fmt.Sprint("/admin/nodes/", node), body)
}

func administer[T any](ctx context.Context, c *Client, path string, body []byte) (result T, _ error) {
	request := call{method: http.MethodGet, target: Target{Path: path}, admin: true}
	if body != nil {
		request.method, request.body, request.header = http.MethodPost, body, http.Header{"Content-Type": {"application/json"}}
	}
	answer, err := c.do(ctx, request)
	// The stream API takes any path for a topic's, and all its errors are JSON too.
	if answer.header != nil && answer.header.Get("Cross-Origin-Resource-Policy") != "" || err == nil && json.Unmarshal(answer.body, &result) != nil {
		return result, errNotAdmin
	}
	return result, err
}
