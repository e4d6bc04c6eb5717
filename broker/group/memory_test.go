package group

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/engine/core"
)

const testStateBytes = 100_000

func (h *harness) restartWithMemory(bytes int) {
	h.Close()
	h.Coordinator = New(Config{Store: h.world, Broker: h.world.broker(), MaxStateBytes: bytes})
}

func (h *harness) joinWith(group string, id classic.MemberID, metadataBytes int) *Pending[classic.JoinResult] {
	synctest.Wait()
	req := joinRequest(id)
	req.Protocols[0].Metadata = make([]byte, metadataBytes)
	return h.Join(h.who, group, req)
}

func (h *harness) wantAllMemoryFree(bytes int) {
	h.Helper()
	if h.groupsInMemory() != 0 || h.groups.env.stateMemory.Free() != bytes || h.groups.queueMemory.Free() != bytes {
		h.Fatalf("%d bytes are free for state and %d for queues, want %d", h.groups.env.stateMemory.Free(), h.groups.queueMemory.Free(), bytes)
	}
}

func TestGroupsShareOneBudgetForMetadata(t *testing.T) {
	run(t, func(h *harness) {
		h.restartWithMemory(testStateBytes)
		m := succeed(h, h.joinWith(groupID, "", 60_000))
		succeed(h, h.sync(m))
		expect(h, h.joinWith(groupID, "", 60_000), core.ErrUnavailable)
		succeed(h, h.heartbeat(m))
		expect(h, h.joinWith(groupID, m.MemberID, 99_000), core.ErrUnavailable)
		succeed(h, h.joinWith(groupID, m.MemberID, 60_000))

		h.world.snapshot = nil // the store has room for one group
		expect(h, h.joinWith("other", "", 60_000), core.ErrUnavailable)
		time.Sleep(2 * session)
		h.wantAllMemoryFree(testStateBytes)
		succeed(h, h.joinWith("other", "", 60_000))
	})
}

func TestAssignmentsCountInTheBudget(t *testing.T) {
	run(t, func(h *harness) {
		h.restartWithMemory(testStateBytes)
		m := succeed(h, h.joinWith(groupID, "", 30_000))
		assign := func(bytes int) *Pending[classic.SyncResult] {
			return h.Sync(h.who, groupID, classic.SyncRequest{
				Identity: classic.Identity{MemberID: m.MemberID}, Generation: m.Generation,
				Assignments: map[classic.MemberID][]byte{m.MemberID: make([]byte, bytes)},
			})
		}
		expect(h, assign(80_000), core.ErrUnavailable)
		succeed(h, assign(50_000))
		succeed(h, assign(50_000))
		expect(h, h.joinWith(groupID, "", 30_000), core.ErrUnavailable)
	})
}

func TestAStoredGroupIsLoadedUnlessTheBudgetIsSpent(t *testing.T) {
	run(t, func(h *harness) {
		m := succeed(h, h.joinWith(groupID, "", 2*testStateBytes))
		succeed(h, h.sync(m))
		h.restartWithMemory(testStateBytes)
		h.groups.env.stateMemory.TryAcquire(testStateBytes)
		expect(h, h.heartbeat(m), core.ErrUnavailable)
		h.groups.env.stateMemory.Release(testStateBytes)
		h.wantAllMemoryFree(testStateBytes)

		succeed(h, h.heartbeat(m))
		expect(h, h.joinWith(groupID, "", 1), core.ErrUnavailable)
		time.Sleep(2 * session)
		h.wantAllMemoryFree(testStateBytes)
	})
}

func TestACallIsChargedDuringItsWrite(t *testing.T) {
	run(t, func(h *harness) {
		h.restartWithMemory(testStateBytes)
		h.world.set(faults{writeTime: time.Second})
		saving := h.joinWith(groupID, "", 60_000)
		if !answered(h.joinWith(groupID, "", 60_000)) {
			h.Fatal("the queue took a join that it has no room for")
		}
		succeed(h, saving)
	})
}

func TestACallIsNoLongerChargedWhenItIsAnswered(t *testing.T) {
	run(t, func(h *harness) {
		freeAtTheAnswer := func() int {
			free := make(chan int, 1)
			answer := func(error) { free <- h.groups.queueMemory.Free() }
			run := func(t *turn) { t.reject(answer, errNoMemory) }
			h.groups.enqueue(call{who: h.who, operation: auth.Read, id: groupID, bytes: 100, fail: answer, run: run})
			return <-free
		}
		succeed(h, h.sync(succeed(h, h.joinWith(groupID, "", testStateBytes))))
		// With its state's memory taken there is no room to load the group, so the call fails without running.
		const bytes = 2 * testStateBytes
		for _, taken := range []int{bytes, 0} {
			h.restartWithMemory(bytes)
			h.groups.env.stateMemory.TryAcquire(taken)
			if free := freeAtTheAnswer(); free != bytes {
				h.Fatalf("%d bytes are free for queues, want %d", free, bytes)
			}
		}
	})
}

func TestARejectionDoesNotHideAFailedSaveInItsTurn(t *testing.T) {
	run(t, func(h *harness) {
		var logged strings.Builder
		h.Close()
		h.Coordinator = New(Config{Store: h.world, Broker: h.world.broker(), Logger: slog.New(slog.NewTextHandler(&logged, nil))})
		h.world.set(faults{writeErr: errDatabase})
		pending := newPending[struct{}]()
		h.groups.enqueue(call{who: h.who, operation: auth.Read, id: groupID, fail: pending.fail, run: func(t *turn) {
			t.change.Snapshot = &classic.Snapshot{State: classic.Empty}
			t.reject(pending.fail, errNoMemory)
		}})
		expect(h, pending, errNoMemory)
		if !strings.Contains(logged.String(), errDatabase.Error()) {
			h.Fatalf("the log has %q, want the database's error", logged.String())
		}
	})
}

func TestQueuedCallsAreBoundedAndAFailedSaveFreesAll(t *testing.T) {
	run(t, func(h *harness) {
		h.restartWithMemory(testStateBytes)
		h.world.set(faults{writeTime: time.Second, writeErr: errDatabase})
		saving, queued := h.joinWith(groupID, "", 10), h.joinWith(groupID, "", 60_000)
		if refused := h.joinWith(groupID, "", 60_000); !answered(refused) || answered(queued) {
			h.Fatal("the queue did not take just what it has room for")
		}
		expect(h, saving, core.ErrUnavailable)
		expect(h, queued, core.ErrUnavailable)
		h.wantAllMemoryFree(testStateBytes)
	})
}
