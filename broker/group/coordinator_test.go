package group

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/engine/core"
)

func TestShardNeverChanges(t *testing.T) {
	// 0xCBF43926 is the published check value of CRC-32.
	if got, want := cluster.ShardOf("123456789"), 0xCBF43926%1024; got != want {
		t.Errorf("got shard %d, want %d", got, want)
	}
}

func TestNobodyHearsOfWhatIsNotSaved(t *testing.T) {
	run(t, func(h *harness) {
		h.world.set(faults{writeTime: time.Second})
		joining := h.join("")
		if answered(joining) {
			h.Fatal("the join was answered before its generation was saved")
		}
		syncing := h.sync(succeed(h, joining))
		if answered(syncing) {
			h.Fatal("the sync was answered before its assignment was saved")
		}
		succeed(h, syncing)
	})
}

func TestInitialDelayGathersMembers(t *testing.T) {
	run(t, func(h *harness) {
		h.Coordinator = New(Config{Store: h.world, Broker: h.world.broker(), InitialRebalanceDelay: 3 * time.Second})
		start, first := time.Now(), h.join("")
		time.Sleep(time.Second)
		second := h.join("")
		if leader := succeed(h, first); len(leader.Members) != 2 || time.Since(start) != 6*time.Second {
			h.Errorf("got %d members after %v, want 2 after 6s", len(leader.Members), time.Since(start))
		}
		succeed(h, second)
	})
}

func TestStableGroupOutlivesRestart(t *testing.T) {
	run(t, func(h *harness) {
		m := h.stableMember()
		time.Sleep(session - time.Second)
		h.restart()
		time.Sleep(session - time.Second)
		succeed(h, h.heartbeat(m))
		succeed(h, h.commit(m, Offset{Stream: 1}))
		if got := succeed(h, h.sync(m)).Assignment; string(got) != "work" {
			h.Errorf("got assignment %q", got)
		}
	})
}

func TestMemberThatDiedInARestartDelaysNobody(t *testing.T) {
	run(t, func(h *harness) {
		dead := h.stableMember()
		h.restart()
		time.Sleep(session)
		start := time.Now()
		if m := succeed(h, h.join("")); m.Generation <= dead.Generation || time.Since(start) != 0 {
			h.Errorf("joined generation %d after %v", m.Generation, time.Since(start))
		}
	})
}

func TestEmptyGroupLeavesMemory(t *testing.T) {
	run(t, func(h *harness) {
		m := h.stableMember()
		time.Sleep(session - time.Nanosecond)
		if h.groupsInMemory() != 1 {
			h.Fatal("the member was evicted early")
		}
		time.Sleep(time.Nanosecond)
		if h.groupsInMemory() != 0 || h.world.snapshot.State != classic.Empty {
			h.Fatalf("%d groups are in memory, and %+v is stored", h.groupsInMemory(), h.world.snapshot)
		}
		next := h.stableMember()
		if next.Generation != m.Generation+2 {
			h.Errorf("generation %d follows %d and an empty one", next.Generation, m.Generation)
		}
		errs := succeed(h, h.Leave(h.who, groupID, []classic.Identity{{MemberID: m.MemberID}, {MemberID: next.MemberID}}))
		if !errors.Is(errs[0], classic.ErrUnknownMember) || errs[1] != nil || h.groupsInMemory() != 0 {
			h.Errorf("got %v, with %d groups in memory", errs, h.groupsInMemory())
		}
	})
}

func TestFailedSaveIsRetriedWithNoGenerationToldTwice(t *testing.T) {
	for _, lands := range []bool{false, true} {
		run(t, func(h *harness) {
			first := h.stableMember()
			newcomer := h.join("")
			synctest.Wait()
			h.world.set(faults{writeErr: errDatabase, writeLands: lands})
			if got := expect(h, h.join(first.MemberID), core.ErrUnavailable); got.Generation != 0 || got.MemberID != first.MemberID {
				h.Errorf("the failed join told %+v", got)
			}
			expect(h, newcomer, core.ErrUnavailable)
			stored := h.world.snapshot.Generation

			h.world.set(faults{})
			if again := succeed(h, h.join(first.MemberID)); again.Generation != stored+1 {
				h.Errorf("generation %d follows %d", again.Generation, stored)
			}
		})
	}
}

func TestSessionsOutlastAnOutage(t *testing.T) {
	run(t, func(h *harness) {
		m := h.stableMember()
		h.restart()
		h.world.set(faults{loadErr: errDatabase})
		for range 20 {
			expect(h, h.heartbeat(m), core.ErrUnavailable)
			time.Sleep(3 * time.Second)
		}
		h.world.set(faults{})
		succeed(h, h.heartbeat(m))
	})
}

func TestHeartbeatBehindASlowWriteStillCounts(t *testing.T) {
	run(t, func(h *harness) {
		m := h.stableMember()
		second := h.join("")
		m = succeed(h, h.join(m.MemberID))
		other := succeed(h, second)
		succeed(h, h.sync(m))
		succeed(h, h.sync(other))

		time.Sleep(session - time.Second)
		h.world.set(faults{writeTime: 4 * time.Second})
		h.commit(m, Offset{Stream: 1})
		synctest.Wait()
		succeed(h, h.heartbeat(other))
		succeed(h, h.heartbeat(m))
	})
}

func TestGroupIsReloadedUnderANewEpoch(t *testing.T) {
	run(t, func(h *harness) {
		m := h.stableMember()
		parked := h.join("")
		synctest.Wait()
		// Meanwhile another node owns the shard, and the group moves on.
		moved := *h.world.snapshot
		moved.Generation += 5
		h.world.snapshot = &moved
		h.world.set(faults{epoch: 2})

		expect(h, h.heartbeat(m), classic.ErrIllegalGeneration)
		expect(h, parked, ErrNotCoordinator)
		m.Generation += 5
		succeed(h, h.commit(m, Offset{Stream: 1}))
	})
}

func TestFormerOwnerSendsClientsElsewhere(t *testing.T) {
	for _, f := range []faults{{takenOver: true}, {leaseErr: core.ErrNotOwner}} {
		run(t, func(h *harness) {
			m := h.stableMember()
			parked := h.join("")
			synctest.Wait()
			h.world.set(f)
			expect(h, h.commit(m, Offset{Stream: 1}), ErrNotCoordinator)
			expect(h, parked, ErrNotCoordinator)
			if h.groupsInMemory() != 0 || len(h.world.offsets) != 0 {
				h.Errorf("%d groups are in memory, and %v is stored", h.groupsInMemory(), h.world.offsets)
			}
		})
	}
}

func TestCloseFinishesWritesAndReleasesTheParked(t *testing.T) {
	run(t, func(h *harness) {
		m := h.stableMember()
		h.world.set(faults{writeTime: time.Second})
		parked, writing := h.join(""), h.commit(m, Offset{Stream: 1})
		synctest.Wait()
		h.Close()
		if !answered(writing) {
			h.Fatal("Close left a write in flight")
		}
		succeed(h, writing)
		expect(h, parked, ErrNotCoordinator)
		expect(h, h.heartbeat(m), ErrNotCoordinator)
	})
}

func TestCallerCanStopWaiting(t *testing.T) {
	run(t, func(h *harness) {
		m := h.stableMember()
		ctx, cancel := context.WithTimeout(h.Context(), time.Second)
		defer cancel()
		if _, err := h.join("").Wait(ctx); !errors.Is(err, core.ErrUnavailable) {
			h.Fatalf("got %v", err)
		}
		if got := succeed(h, h.join(m.MemberID)).Members; len(got) != 2 {
			h.Errorf("got members %v", got)
		}
	})
}

func TestCallersBytesAreNotKept(t *testing.T) {
	run(t, func(h *harness) {
		req := joinRequest("")
		joining := h.Join(h.who, groupID, req)
		clear(req.Protocols[0].Metadata)
		m := succeed(h, joining)

		frame := []byte("work")
		syncing := h.Sync(h.who, groupID, classic.SyncRequest{
			Identity: classic.Identity{MemberID: m.MemberID}, Generation: m.Generation,
			Assignments: map[classic.MemberID][]byte{m.MemberID: frame},
		})
		clear(frame)
		if got := succeed(h, syncing).Assignment; string(got) != "work" || string(m.Members[0].Metadata) != "topics" {
			h.Errorf("got assignment %q and metadata %q", got, m.Members[0].Metadata)
		}
	})
}

func TestLimits(t *testing.T) {
	run(t, func(h *harness) {
		for _, id := range []string{"", "a\x00b", "\xff", strings.Repeat("g", MaxIDBytes+1)} {
			expect(h, h.Join(h.who, id, joinRequest("")), ErrInvalidID)
		}
		req := joinRequest("")
		req.Protocols = make([]classic.Protocol, maxProtocols+1)
		expect(h, h.Join(h.who, groupID, req), ErrOverLimit)
		req.Protocols = []classic.Protocol{{Name: strings.Repeat("p", maxNameBytes+1)}}
		expect(h, h.Join(h.who, groupID, req), ErrOverLimit)

		h.world.set(faults{writeTime: time.Second})
		last := h.commit(outsider(), Offset{Stream: 1})
		synctest.Wait()
		for range queuedCallsPerMember * h.groups.env.limits.MaxMembers {
			last = h.commit(outsider(), Offset{Stream: 1})
		}
		expect(h, h.commit(outsider(), Offset{Stream: 1}), core.ErrUnavailable)
		succeed(h, last)
	})
}
