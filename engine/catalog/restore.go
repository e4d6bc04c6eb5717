package catalog

import (
	"context"
	"encoding/json"
	"iter"
)

// Restorer is what a restore asks of the catalog. Nothing else may be using the catalog. An interrupted restore begins again with Load.
type Restorer interface {
	// Load replaces the catalog's content with the rows of the pages. A row in a later page replaces the same row in an earlier page.
	// It changes nothing until it has read all the pages. No change is journaled from then until BeginIncarnation.
	Load(ctx context.Context, pages iter.Seq2[Page, error], progress func(done, total int64)) (Contents, error)
	// AllowForLoss follows a Load that may have lacked the last changes, and the [Sealed] tables. It makes epochs, stream numbers,
	// log numbers and producer ids skip past any that can have been given out, and marks all groups as empty.
	AllowForLoss(ctx context.Context) error
	// Decisions lists the commits of the last minutes. It also has the id alone of each producer's last commit since the last snapshot.
	Decisions(ctx context.Context) ([]Decision, error)
	// RestoreOffset replaces a group's offset in a stream by what choose makes of it. It creates the group if necessary, and does
	// nothing if the stream is gone.
	RestoreOffset(ctx context.Context, group string, stream StreamID, choose func(GroupOffset) GroupOffset) error
	// FinishRecovery lowers each group's offset that is past the end of its stream to that end. It also forgets where the logs
	// were, so that no engine deletes them there: the store may be a copy, whose original still uses those logs.
	FinishRecovery(ctx context.Context) error
	// BeginIncarnation starts a new journal. Later stamps get numbers far above the incarnation's.
	BeginIncarnation(ctx context.Context, incarnation int64) error
}

// Contents counts what a catalog has.
type Contents struct {
	Topics, Streams, Groups int64
	// LastStream is the highest number that any stream has had.
	LastStream StreamID
}

// NoOffset stands for the offset of a group that has none in a stream.
const NoOffset = -1

// GroupOffset is a group's committed offset in a stream.
type GroupOffset struct {
	Offset      int64  `json:"offset"`
	LeaderEpoch int32  `json:"leader_epoch"`
	Metadata    []byte `json:"metadata"`
	// Time is when it was committed, in Unix milliseconds.
	Time int64 `json:"time"`
}

// A Decision is all that a restore needs to know of a Kafka transaction that has committed.
type Decision struct {
	TransactionalID []byte `json:"id"`
	TransactionID
	Streams []StreamID      `json:"streams"`
	Offsets []DecidedOffset `json:"offsets,omitempty"`
}

// TransactionID names one transaction of one producer.
type TransactionID struct {
	ProducerID int64 `json:"producer"`
	Number     int64 `json:"number"`
}

// DecidedOffset is an offset that a transaction has committed, with the offset that it replaced.
type DecidedOffset struct {
	Group  string   `json:"group"`
	Stream StreamID `json:"stream"`
	GroupOffset
	Previous int64 `json:"previous"`
}

// Encode returns the decision as it is stored.
func (d Decision) Encode() []byte {
	encoded, _ := json.Marshal(d) // it cannot fail
	return encoded
}

// DecodeDecision reverses [Decision.Encode].
func DecodeDecision(encoded []byte) (d Decision, _ error) {
	err := json.Unmarshal(encoded, &d)
	return d, err
}
