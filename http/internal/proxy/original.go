package proxy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/core"
)

// HeaderFindOriginal turns a forwarded exactly-once append into a question, which stores nothing: does the partition
// already have this request? Its value is the topic's partition count, as the asking node knows it. The answer no is
// 204, and any other response is for the client.
const HeaderFindOriginal = "Pico-Find-Original"

// ErrNoOriginal means that a partition does not have the request that it was asked for.
var ErrNoOriginal = errors.New("the partition does not have the request")

// FindOriginal asks a partition whether it already has a request: with local if this node owns it, and otherwise with
// [HeaderFindOriginal]. It relays the owner's response, unless it returns an error such as [ErrNoOriginal].
func (rt *Router) FindOriginal(w http.ResponseWriter, r Request, t Target, local func() error) error {
	return rt.atOwner(r.Context(), t, local, func(ctx context.Context, owner cluster.Owner) error {
		target, err := urlAt(owner, r.Dialect, t.named(r.URL))
		if err != nil {
			return err
		}
		question := Request{Request: r.Clone(ctx), Body: r.Body}
		question.Header.Set(HeaderFindOriginal, strconv.Itoa(t.Topic.Partitions))
		return rt.forward(ctx, w, question, target, func(response *http.Response) error {
			switch response.StatusCode {
			case http.StatusNoContent:
				return ErrNoOriginal
			case http.StatusBadRequest: // the last release rejects the header
				return fmt.Errorf("%w: node %d must be upgraded before it can say whether partition %d has this request; or send ?partition=N",
					core.ErrUnavailable, owner.ID, t.Index)
			}
			return nil
		})
	})
}
