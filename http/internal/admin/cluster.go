package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/adminapi"
	"github.com/pico/pico/internal/broker"
	"github.com/pico/pico/internal/cluster"
	"github.com/pico/pico/internal/topic"
)

const (
	maxBodyBytes = 16 << 10
	callTimeout  = 10 * time.Second
	// viewTimeout is how long to wait for a fresh view, before answering with the last.
	viewTimeout = time.Second
)

var (
	errBadRequest = errors.New("bad request")
	errStarting   = errors.New("the node is starting")
)

// errorTable leaves all else to be tried again.
var errorTable = []struct {
	cause  error
	status int
	code   string
}{
	{errBadRequest, http.StatusBadRequest, "bad_request"},
	{topic.ErrInvalidName, http.StatusBadRequest, "bad_request"},
	{broker.ErrNoTopic, http.StatusNotFound, "not_found"},
	{cluster.ErrNoNode, http.StatusNotFound, "not_found"},
	{cluster.ErrNotUp, http.StatusConflict, "conflict"},
	{cluster.ErrAlone, http.StatusConflict, "conflict"},
}

// A call is one request to a node that serves.
type call struct {
	*http.Request
	broker  *broker.Broker
	members *cluster.Member
}

func addRoutes(mux *http.ServeMux, serving func() *broker.Broker) {
	mux.Handle("GET /admin/cluster", route(serving, http.StatusOK, call.cluster))
	mux.Handle("GET /admin/nodes", route(serving, http.StatusOK, call.nodes))
	mux.Handle("POST /admin/nodes/{id}", route(serving, http.StatusOK, call.setSlots))
	mux.Handle("GET /admin/streams/{name...}", route(serving, http.StatusOK, call.stream))
	mux.Handle("POST /admin/transfer", route(serving, http.StatusAccepted, call.transfer))
}

func route[T any](serving func() *broker.Broker, status int, serve func(call) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
		defer cancel()
		b := serving()
		if b == nil {
			fail(w, errStarting)
			return
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
		if body, err := serve(call{r.WithContext(ctx), b, b.Cluster()}); err != nil {
			fail(w, err)
		} else {
			answer(w, status, body)
		}
	}
}

func fail(w http.ResponseWriter, err error) {
	for _, row := range errorTable {
		if errors.Is(err, row.cause) {
			answer(w, row.status, adminapi.Error{Error: row.code, Message: err.Error()})
			return
		}
	}
	w.Header().Set("Retry-After", "1")
	answer(w, http.StatusServiceUnavailable, adminapi.Error{Error: "unavailable", Message: err.Error()})
}

func decode[T any](c call) (body T, _ error) {
	decoder := json.NewDecoder(c.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&body); err != nil {
		return body, fmt.Errorf("%w: the body must be a JSON object: %w", errBadRequest, err)
	}
	return body, nil
}

func (c call) view() *cluster.View {
	ctx, cancel := context.WithTimeout(c.Context(), viewTimeout)
	defer cancel()
	return c.members.View(ctx)
}

func (c call) cluster() (adminapi.Cluster, error) {
	view := c.view()
	body := adminapi.Cluster{ClusterID: c.broker.ClusterID(), NodeID: c.members.ID(), Shards: engine.Shards}
	for _, n := range view.Nodes {
		if c.stateOf(view, n) == adminapi.Up {
			body.NodesUp++
		}
	}
	for shard, placed := range view.Shards {
		if owner, served := view.Owner(shard); !served {
			body.UnownedShards++
		} else if owner.ID != placed.Target {
			body.MovingShards++
		}
	}
	return body, nil
}

func (c call) stateOf(view *cluster.View, n cluster.Node) string {
	switch {
	case n.State == cluster.Left:
		return adminapi.Left
	case !view.Serves(n):
		return adminapi.Down
	case !c.members.Alone() && n.Silence >= c.members.Timeout():
		return adminapi.Silent
	case n.State == cluster.Leaving:
		return adminapi.Leaving
	}
	return adminapi.Up
}

func (c call) describe(view *cluster.View, n cluster.Node) adminapi.Node {
	described := adminapi.Node{
		NodeID: n.ID, State: c.stateOf(view, n), Slots: n.Slots, Kafka: n.Kafka, HTTP: n.HTTP, Log: n.Log, SilentMs: n.Silence.Milliseconds(),
	}
	for shard := range view.Shards {
		if owner, served := view.Owner(shard); served && owner.ID == n.ID {
			described.Shards++
		}
	}
	return described
}

func (c call) nodes() (body adminapi.Nodes, _ error) {
	view := c.view()
	for _, n := range view.Nodes {
		body.Nodes = append(body.Nodes, c.describe(view, n))
	}
	return body, nil
}

func (c call) setSlots() (adminapi.Node, error) {
	id, err := strconv.ParseInt(c.PathValue("id"), 10, 32)
	if err != nil {
		return adminapi.Node{}, fmt.Errorf("%w: a node's id is a number, not %.100q", errBadRequest, c.PathValue("id"))
	}
	asked, err := decode[adminapi.Slots](c)
	if err == nil && (asked.Slots == nil || *asked.Slots < 0 || *asked.Slots > cluster.MaxSlots) {
		err = fmt.Errorf("%w: slots must be from 0 to %d", errBadRequest, cluster.MaxSlots)
	}
	if err == nil {
		err = c.members.SetSlots(c.Context(), int32(id), *asked.Slots)
	}
	if err != nil {
		return adminapi.Node{}, err
	}
	view := c.view()
	n, _ := view.Node(int32(id))
	return c.describe(view, n), nil
}

func (c call) topic(path string) (*broker.Topic, error) {
	name, err := topic.NameOfPath("/" + strings.TrimPrefix(path, "/"))
	if err != nil {
		return nil, err
	}
	return c.broker.Topic(c.Context(), broker.Anonymous(), name)
}

func (c call) stream() (adminapi.Stream, error) {
	t, err := c.topic(c.PathValue("name"))
	if err != nil {
		return adminapi.Stream{}, err
	}
	view, body := c.view(), adminapi.Stream{Name: t.Path}
	for index, id := range t.Streams {
		placed := view.Shards[id.Shard()]
		p := adminapi.Partition{Partition: index, Stream: int64(id), Shard: id.Shard(), Epoch: placed.Epoch}
		owner, served := view.Owner(id.Shard())
		if served {
			p.NodeID = &owner.ID
		}
		if placed.Target != cluster.NoNode && (!served || owner.ID != placed.Target) {
			p.ToNode = &placed.Target
		}
		body.Partitions = append(body.Partitions, p)
	}
	return body, nil
}

func (c call) transfer() (body adminapi.Transferred, _ error) {
	asked, err := decode[adminapi.Transfer](c)
	if err != nil {
		return body, err
	}
	if asked.Stream == "" || asked.ToNode == nil {
		return body, fmt.Errorf("%w: give stream and toNode", errBadRequest)
	}
	t, err := c.topic(asked.Stream)
	switch {
	case err != nil:
		return body, err
	case asked.Partition == nil && t.Partitions == 1:
	case asked.Partition == nil || *asked.Partition < 0 || *asked.Partition >= t.Partitions:
		return body, fmt.Errorf("%w: name a partition, from 0 to %d", errBadRequest, t.Partitions-1)
	default:
		body.Partition = *asked.Partition
	}
	body.Stream, body.Shard, body.ToNode = t.Path, t.Streams[body.Partition].Shard(), *asked.ToNode
	body.Message = fmt.Sprintf("shard %d goes to node %d, with every stream and group in it", body.Shard, body.ToNode)
	return body, c.members.Transfer(c.Context(), body.Shard, body.ToNode)
}
