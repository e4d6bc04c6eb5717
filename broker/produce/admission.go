package produce

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/engine/core"
)

// An admission is a batch that has been checked, and is waiting for its turn.
type admission struct {
	*Batch
	checked broker.Checked
	// refusal is what the checks found wrong, and byBroker is set if the broker's checks of the batch found it.
	refusal  error
	byBroker bool

	at          place
	transaction int64
	more        bool
	// continues is set for a mirrored batch that is not the first of its partition in the request.
	continues bool
}

func (b *Batch) check(ctx context.Context, enlisted *enlistment, budget *broker.DecodeBudget) admission {
	a := admission{Batch: b, at: placeOf(b), refusal: cmp.Or(b.Err, b.Malformed)}
	if a.refusal == nil {
		a.transaction, a.refusal = enlisted.numberFor(b)
	}
	if a.refusal == nil {
		a.checked, a.refusal = b.Partition.Check(ctx, b.Records, budget)
		a.byBroker = a.refusal != nil
	}
	return a
}

func (s *Service) mirror(ctx context.Context, c *Connection, req *Request, b *Batch) {
	var batches []broker.Checked
	b.Err = cmp.Or(b.Err, b.Malformed)
	if b.Err == nil {
		batches, b.Err = b.Partition.CheckMirrored(b.MirrorEnd, b.Records)
	}
	for i, checked := range batches {
		s.admitInTurn(ctx, c, req, admission{Batch: b, checked: checked, more: i < len(batches)-1, continues: i > 0})
	}
}

// admitInTurn admits a batch after all the connection's earlier ones. It leaves the admission in the connection's queue
// if it can: that is, if the engine has copied the batch, or the batch is refused anyway.
func (s *Service) admitInTurn(ctx context.Context, c *Connection, req *Request, a admission) {
	canQueue := a.refusal != nil || a.checked.Prepare(ctx, &c.sender)
	if !canQueue {
		c.runner.Wait()
	}
	if c.idle() && a.checked.Ready() {
		s.admit(ctx, &c.gate, a)
		return
	}
	queued, contain := a, req.Contain
	c.enqueue(func() { contain(func() { s.admit(ctx, &c.gate, queued) }) })
}

// admit submits a batch, unless it would overtake a batch that was refused.
func (s *Service) admit(ctx context.Context, g *gate, a admission) {
	defer a.checked.Discard()
	if a.Mirrored {
		a.submitMirrored(ctx)
		return
	}
	named := a.at.byName(a.Topic)
	a.place = named
	if err := s.passGate(ctx, g, a); err != nil {
		a.Err = err
	} else {
		a.Err = a.submit(ctx, core.Append{Log: g.requiredLog(a.at), MayStart: func() bool { return s.refused.mayStart(named) }})
		g.record(a.at, s.outcomeOf(a.at, a.Err))
		g.noteLog(a.at, a.pending.Log(), a.Err)
	}
	s.refused.record(named, s.outcomeOf(a.at, a.Err))
}

// passGate is [gate.check]. In a cluster it first asks the partition whether another node has stored the awaited batch.
func (s *Service) passGate(ctx context.Context, g *gate, a admission) error {
	if g.blocks(a.at) && a.Err == nil && !s.broker.Cluster().Alone() {
		producers, err := a.Partition.Producers(ctx)
		g.learn(a.at, producers)
		if errors.Is(err, core.ErrNotOwner) {
			return err
		}
	}
	return g.check(a.at)
}

func (a admission) submit(ctx context.Context, how core.Append) error {
	if a.refusal != nil {
		a.Rejected = a.byBroker
		return a.refusal
	}
	how.More, how.Transaction = a.more, a.transaction
	a.pending, a.AppendTime = a.checked.Submit(ctx, how), a.checked.AppendTime
	if errors.Is(a.pending.Refused(), core.ErrUnknownProducer) {
		return ErrUnknownProducer
	}
	return a.pending.Refused()
}

// submitMirrored leaves the result of the partition's last batch. After a refusal it submits no more.
func (a admission) submitMirrored(ctx context.Context) {
	if a.Err != nil {
		return
	}
	a.pending, a.AppendTime = a.checked.Submit(ctx, core.Append{More: a.more}), a.checked.AppendTime
	a.Err = a.pending.Refused()
	if a.Err != nil && a.continues {
		a.Err = fmt.Errorf("%w: %q", core.ErrUnknownOutcome, a.Err.Error())
	}
}
