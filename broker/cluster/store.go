package cluster

import (
	"context"
	"errors"
)

// ErrReplaced means that a later start has the node's id.
var ErrReplaced = errors.New("another process has started with this node's id")

// Store is the cluster's tables. Package meta keeps them in Postgres. It is safe for concurrent use.
type Store interface {
	// Join records a start of a node, in place of any earlier one, unless admit refuses the
	// nodes that are there. It returns the number of the last change.
	Join(ctx context.Context, self Node, incarnation string, admit func([]Node) error) (seen int64, err error)
	// Heartbeat records the node's State, LostStore, Log and Seen, and the time. It returns [ErrReplaced].
	Heartbeat(ctx context.Context, self Node, incarnation, activity string) error
	// Activities has what each node gave with its last heartbeat.
	Activities(ctx context.Context) (map[int32]string, error)
	Survey(ctx context.Context) (Survey, error)
	// Layout reads as of one moment.
	Layout(ctx context.Context) (Layout, error)
	// Place stores what plan makes of the shards' targets and the nodes' slots, or returns
	// its error. No two run at once.
	Place(ctx context.Context, plan func(*View) error) error

	// Send passes hints to every node that is listening, the sender too.
	Send(ctx context.Context, hints []Hint) error
	// Listen calls heard until it fails, and first with [PollHint], for what it may have missed.
	Listen(ctx context.Context, heard func(Hint)) error
}

// Survey is the nodes by id, and three numbers that rise when there is more to read.
type Survey struct {
	Nodes                      []Node
	Layout, Change, LastStream int64
}

// A Hint says that the database has news, which a poll would find later. It may be lost.
type Hint struct {
	To      int32   `json:"to"` // a node, or NoNode for all
	Subject Subject `json:"subject"`
	Key     string  `json:"key,omitempty"` // text
}

// Subject is what a hint is about.
type Subject string

const surveySubject Subject = "survey"

// PollHint is the hint to read the cluster anew.
func PollHint() Hint { return Hint{To: NoNode, Subject: surveySubject} }
