package broker

import (
	"context"
	"errors"
	"slices"

	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
)

// Change is one that some node has made to a topic, or with none to other configs or to access.
type Change struct {
	Number  int64
	TopicID topic.ID
	Topic   string
	// Deleted has the streams of a topic that is gone.
	Deleted []core.StreamID
}

// Changes rises after a topic is created, altered or deleted, or any configs or ACLs are.
// What is looked up after a call stays true for as long as it returns the same.
func (b *Broker) Changes() int64 { return b.changes.Load() + b.Guard().Version() }

// NoteCreated tells the broker that another node may have created a topic.
func (b *Broker) NoteCreated() { b.changes.Add(1) }

// CatchUp drops what the changes after one have made untrue, and returns the last.
func (b *Broker) CatchUp(ctx context.Context, after int64) (int64, error) {
	const pageLength = 256
	defer b.changes.Add(1)
	for {
		changes, err := b.config.Catalog.Changes(ctx, after, pageLength)
		for i := 0; i < len(changes) && err == nil; i++ {
			if err = b.takeIn(ctx, changes[i], changes[i].Number != after+1); err == nil {
				after = changes[i].Number
			}
		}
		if err != nil || len(changes) < pageLength {
			return after, err
		}
	}
}

func (b *Broker) takeIn(ctx context.Context, c Change, missedSome bool) error {
	if b.forget(&Topic{ID: c.TopicID, Spec: topic.Spec{Name: c.Topic}}); missedSome {
		b.byName.InvalidateAll()
		b.byID.InvalidateAll()
	}
	if c.Topic == "" || missedSome {
		if err := errors.Join(b.loadDefaults(ctx), b.Guard().Refresh(ctx)); err != nil {
			return err
		}
	}
	if own := slices.DeleteFunc(c.Deleted, func(id core.StreamID) bool {
		owner, _ := b.Cluster().OwnerOfStream(id)
		return !owner.Local
	}); len(own) > 0 {
		return b.config.Engine.DeleteStreams(ctx, own...)
	}
	return nil
}
