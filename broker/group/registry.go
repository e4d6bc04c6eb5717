package group

import (
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/budget"
)

// registry holds the groups that are in memory. It queues their calls, runs one goroutine for each group that has work,
// wakes a group at its next deadline, and drops a group that has become vacant.
type registry struct {
	env         *environment
	queueMemory *budget.Budget
	running     sync.WaitGroup

	mutex  sync.Mutex
	queues map[string]*queue // by group id
	closed bool
}

// queue is one group's place in the registry. The registry's mutex guards all but state.
type queue struct {
	calls   []call
	running bool // a goroutine is serving the group
	due     bool // the group needs another turn
	timer   *time.Timer
	state   *groupState
}

// call is a request on a group. Exactly one of run and fail is called.
type call struct {
	who       auth.Principal
	operation auth.Operation // that who must be allowed
	id        string
	needsID   bool // reject the empty id, which is valid only because old clients commit offsets under it
	// bytes is the memory that the call holds until its turn has written. If it is not zero, run must leave the answer
	// to the end of the turn. Otherwise the caller's next call could be rejected for memory that this call still holds.
	bytes int
	run   func(*turn)
	fail  func(error)
}

func (c call) check() error {
	switch err := c.who.Check(c.operation, auth.Group(c.id)); {
	case err != nil:
		return err
	case c.id == "" && c.needsID:
		return fmt.Errorf("%w: it is empty", ErrInvalidID)
	case len(c.id) > MaxIDBytes:
		return fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrInvalidID, len(c.id), MaxIDBytes)
	case !isText(c.id):
		return fmt.Errorf("%w: %q is not UTF-8 text", ErrInvalidID, c.id)
	}
	return nil
}

// isText reports whether every database can store s as text.
func isText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

// submit queues a call that run will answer.
func submit[T any](r *registry, c call, run func(*turn, *Pending[T])) *Pending[T] {
	pending := newPending[T]()
	c.run, c.fail = func(t *turn) { run(t, pending) }, pending.fail
	r.enqueue(c)
	return pending
}

// enqueue puts a call in its group's queue, or fails it. It is the only way to a group, so it checks authorization.
func (r *registry) enqueue(c call) {
	if err := c.check(); err != nil {
		c.fail(err)
		return
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	q := r.queues[c.id]
	if r.closed {
		c.fail(errClosed)
		return
	}
	if q != nil && len(q.calls) >= queuedCallsPerMember*r.env.limits.MaxMembers {
		c.fail(fmt.Errorf("%w: the group has %d calls waiting", core.ErrUnavailable, len(q.calls)))
		return
	}
	if !r.queueMemory.TryAcquire(c.bytes) {
		c.fail(errNoMemory)
		return
	}
	if q == nil {
		q = &queue{state: &groupState{environment: r.env, id: c.id}}
		r.queues[c.id] = q
	}
	q.calls = append(q.calls, c)
	r.wake(q)
}

// wake schedules a turn. The caller holds the mutex.
func (r *registry) wake(q *queue) {
	q.due = true
	if !q.running {
		q.running = true
		r.running.Go(func() { r.serve(q) })
	}
}

// serve runs turns until none is due. It then drops the group from memory, or sets its timer.
func (r *registry) serve(q *queue) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for q.due {
		calls, closed := q.calls, r.closed
		q.calls, q.due = nil, false
		r.mutex.Unlock()
		r.runTurn(q.state, calls, closed)
		r.mutex.Lock()
	}
	q.running = false
	next, vacant := q.state.deadline, q.state.members == nil || q.state.members.Vacant()
	if vacant {
		next = q.state.streak.until
	}
	wait := time.Until(next)
	if q.timer != nil {
		q.timer.Stop()
	}
	switch {
	case vacant && (wait <= 0 || r.closed):
		delete(r.queues, q.state.id)
	case q.timer != nil:
		q.timer.Reset(wait)
	default:
		q.timer = r.wakeAfter(wait, q)
	}
}

func (r *registry) wakeAfter(wait time.Duration, q *queue) *time.Timer {
	return time.AfterFunc(wait, func() {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		if r.queues[q.state.id] == q {
			r.wake(q)
		}
	})
}

func (r *registry) runTurn(g *groupState, calls []call, closed bool) {
	bytes, err := 0, errClosed
	for _, c := range calls {
		bytes += c.bytes
	}
	if !closed {
		err = g.load()
	}
	if err != nil {
		r.queueMemory.Release(bytes)
		g.unload(err)
		for _, c := range calls {
			c.fail(err)
		}
		return
	}
	t := runCalls(g, calls)
	err = t.write()
	r.queueMemory.Release(bytes)
	t.finish(err)
}

// wakeAll gives every group a turn, in which the group checks its lease.
func (r *registry) wakeAll() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, q := range r.queues {
		r.wake(q)
	}
}

func (r *registry) close() {
	r.mutex.Lock()
	r.closed = true
	r.mutex.Unlock()
	r.wakeAll()
	r.running.Wait()
}

// status reports whether a group has members in memory or is being served, and whether the registry is open and has no call to run on the group.
func (r *registry) status(id string) (inUse, idle bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	q := r.queues[id]
	return q != nil && (q.running || q.state.summary.Load() != nil), !r.closed && (q == nil || !q.running)
}

// summaries returns, by id, the groups for which memory is more current than the database.
func (r *registry) summaries() (map[string]Summary, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.closed {
		return nil, errClosed
	}
	all := make(map[string]Summary, len(r.queues))
	for id, q := range r.queues {
		if summary := q.state.summary.Load(); summary != nil {
			all[id] = *summary
		}
	}
	return all, nil
}
