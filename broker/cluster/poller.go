package cluster

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/retry"
	"github.com/pico/pico/internal/wake"
)

// minPollGap limits the load that hints and waiting callers can put on the database.
const minPollGap = 10 * time.Millisecond

// A snapshot is the result of one poll. It never changes.
type snapshot struct {
	View
	Survey Survey
	// began is a time before the snapshot was read.
	began time.Time
	// steady is set if this node's heartbeats had been on time for a whole timeout. If they had not,
	// another node's silence may be the database's fault, and is no reason for a takeover.
	steady   bool
	liveLogs map[int64]logContext
	// superseded is closed when there is a newer snapshot.
	superseded chan struct{}
}

// A logContext ends when its log stops being live.
type logContext struct {
	ctx    context.Context
	cancel context.CancelFunc
}

// poller writes this node's heartbeats, and reads the cluster into snapshots.
type poller struct {
	config      Config
	engine      Engine
	hints       *hintQueue
	monitor     *monitor
	incarnation string // tells this process from any other with the same node id
	stopped     <-chan struct{}
	afterPoll   func()

	latest        atomic.Pointer[snapshot]
	state         atomic.Pointer[State]
	appliedChange atomic.Int64
	wake          chan struct{} // asks for a poll now
}

func (p *poller) join(ctx context.Context) error {
	change, err := p.config.Store.Join(ctx, p.config.Self, p.incarnation, p.config.checkOthers)
	if err != nil {
		return err
	}
	p.appliedChange.Store(change)
	p.latest.Store(&snapshot{superseded: make(chan struct{})})
	return p.poll(ctx, false)
}

func (p *poller) self() Node {
	self := p.config.Self
	self.State, self.Log, self.AppliedChange = *p.state.Load(), p.engine.Log(), p.appliedChange.Load()
	self.LostStore = p.engine.StoreFailure() != nil
	return self
}

// heartbeat adds the inline rate itself, since a change in that is no reason for an early heartbeat.
func (p *poller) heartbeat(ctx context.Context, self Node) error {
	self.InlineRate = p.engine.InlineRate()
	return p.config.Store.Heartbeat(ctx, self, p.incarnation, p.config.Activity())
}

// run writes a heartbeat each interval, and sooner if the node's state changes. It polls after each heartbeat,
// and whenever it is woken. It returns when ctx ends, or with the reason why the node cannot stay in the cluster.
func (p *poller) run(ctx context.Context) error {
	c := p.config
	var sent Node
	var sentAt, steadySince time.Time
	for failing := false; ; {
		attempt, cancel := context.WithTimeout(ctx, c.Timeout)
		var err error
		if self := p.self(); self != sent || time.Since(sentAt) >= c.Interval {
			began := time.Now()
			err = p.heartbeat(attempt, self)
			if err == nil {
				// Whatever delayed this node's heartbeat may have delayed the other nodes' too.
				if failing || time.Since(sentAt) > (c.Interval+c.Timeout)/2 {
					steadySince = time.Now()
				}
				if self.State != sent.State || self.LostStore != sent.LostStore || self.Log != sent.Log {
					p.hints.add(PollHint())
				}
				sent, sentAt = self, began
			}
		}
		if err == nil {
			err = p.poll(attempt, !failing && time.Since(steadySince) >= c.Timeout)
		}
		cancel()
		if err != nil {
			p.engine.CopyLog() // the database may be lost for good
		}
		switch {
		case errors.Is(err, ErrReplaced), errors.Is(err, core.ErrForeignCatalog), ctx.Err() != nil:
			return err
		case err != nil && !failing:
			c.Logger.Warn("The database does not answer; retrying until it is back", "error", err)
		case err == nil && failing:
			c.Logger.Info("The database is back")
		}
		wait := min(time.Until(sentAt.Add(c.Interval)), p.latest.Load().untilTimeout(c.Timeout))
		failing = err != nil
		if failing {
			wait, sentAt = c.Interval/4, time.Time{}
		}
		if err := retry.Sleep(ctx, minPollGap); err != nil {
			return err
		}
		select {
		case <-time.After(wait - minPollGap):
		case <-p.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// untilTimeout returns the soonest time in which any node can reach the timeout.
func (s *snapshot) untilTimeout(timeout time.Duration) time.Duration {
	soonest := timeout
	for _, n := range s.Nodes {
		if n.Silence < timeout {
			soonest = min(soonest, timeout-n.Silence)
		}
	}
	return soonest
}

func (p *poller) poll(ctx context.Context, steady bool) error {
	last, began := p.latest.Load(), time.Now()
	survey, err := p.config.Store.Survey(ctx)
	layout := last.Layout
	if err == nil && survey.Layout != last.Survey.Layout {
		layout, err = p.config.Store.Layout(ctx)
	}
	if err != nil {
		return err
	}
	p.monitor.markDead(survey.Nodes, began)
	p.engine.ShareBudget(p.inlineRatesOfOthers(survey.Nodes))
	p.latest.Store(&snapshot{
		View: View{survey.Nodes, layout}, Survey: survey, began: began, steady: steady && time.Since(began) < p.config.Interval,
		liveLogs: renewLogContexts(last.liveLogs, layout.Logs), superseded: make(chan struct{}),
	})
	p.afterPoll()
	close(last.superseded)
	return nil
}

func (p *poller) inlineRatesOfOthers(nodes []Node) (rates []int64) {
	for _, n := range nodes {
		if n.ID != p.config.Self.ID && n.State != Left && !n.Dead && n.Silence < p.config.Timeout {
			rates = append(rates, n.InlineRate)
		}
	}
	return rates
}

// renewLogContexts returns a context for each live log, and cancels the contexts of the logs that have stopped being live.
func renewLogContexts(earlier map[int64]logContext, logs []catalog.Log) map[int64]logContext {
	live := map[int64]logContext{}
	for _, l := range logs {
		if c, known := earlier[l.Number]; l.State == catalog.LogLive {
			if !known {
				c.ctx, c.cancel = context.WithCancel(context.Background())
			}
			live[l.Number] = c
		}
	}
	for number, c := range earlier {
		if _, still := live[number]; !still {
			c.cancel()
		}
	}
	return live
}

// eachSnapshot calls act with the latest snapshot, and again whenever there is a newer snapshot, until ctx ends.
func (p *poller) eachSnapshot(ctx context.Context, what string, act func(context.Context, *snapshot) error) {
	for failing := false; ; {
		s := p.latest.Load()
		err := act(ctx, s)
		if err != nil && !failing && ctx.Err() == nil {
			p.config.Logger.Warn("Cannot "+what+"; retrying", "error", err)
		}
		failing = err != nil
		if failing {
			_ = retry.Sleep(ctx, p.config.Interval/4) // ctx is checked below
		}
		select {
		case <-s.superseded:
		case <-ctx.Done():
			return
		}
	}
}

// await asks for polls, less and less often, until done is true of the latest snapshot. It returns false if ctx ends first.
func (p *poller) await(ctx context.Context, done func(*snapshot) bool) bool {
	for gap := time.Duration(0); ; {
		s := p.latest.Load()
		if done(s) {
			return true
		}
		select {
		case <-s.superseded:
		case <-time.After(time.Until(s.began.Add(gap))):
			wake.Notify(p.wake)
			gap = max(2*gap, time.Since(s.began)+minPollGap)
		case <-ctx.Done():
			return false
		case <-p.stopped:
			return false
		}
	}
}

// announce makes every node poll now.
func (p *poller) announce() {
	p.hints.add(PollHint())
	wake.Notify(p.wake)
}

func (p *poller) place(ctx context.Context, plan func(*View) error) error {
	if p.config.Store == nil {
		return ErrAlone
	}
	defer p.announce()
	return p.config.Store.Place(ctx, plan)
}

// listen receives hints until ctx ends. It ignores errors, because run reports a database that does not answer.
//
// The listener is the first to notice that the node's connections are lost. It connects again at once, so that
// the monitors do not take the node for dead.
func (p *poller) listen(ctx context.Context, received func(Hint)) {
	for pause := time.Duration(0); ctx.Err() == nil; pause = min(2*pause+minPollGap, p.config.Interval) {
		began := time.Now()
		_ = p.config.Store.Listen(ctx, func(h Hint) {
			if h == PollHint() {
				wake.Notify(p.wake)
			} else if h.To == NoNode || h.To == p.config.Self.ID {
				received(h)
			}
		})
		if time.Since(began) >= p.config.Interval {
			pause = 0
		}
		_ = retry.Sleep(ctx, pause)
	}
}
