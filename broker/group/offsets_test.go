package group

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/engine/core"
)

func TestCommitsKeepTheirOrderAndShareAWrite(t *testing.T) {
	run(t, func(h *harness) {
		h.world.set(faults{writeTime: time.Second})
		h.commit(outsider(), Offset{Stream: 1, Offset: 100})
		synctest.Wait()
		for offset := int64(50); offset > 0; offset-- {
			h.commit(outsider(), Offset{Stream: 1, Offset: offset})
		}
		got, err := h.FetchOffsets(h.Context(), h.who, groupID, []core.StreamID{1, 2})
		if err != nil || len(got) != 1 || got[0].Offset != 1 || h.world.writes != 2 {
			h.Errorf("got %v, %v after %d writes, want offset 1 after 2", got, err, h.world.writes)
		}
	})
}

func TestFetchLoadsNoGroup(t *testing.T) {
	run(t, func(h *harness) {
		succeed(h, h.CommitOffsets(h.who, "", Commit{Generation: -1, Offsets: []PartitionOffset{{Offset: Offset{Stream: 1}}}}))
		time.Sleep(streakGap)
		synctest.Wait()
		got, err := h.FetchAllOffsets(h.Context(), h.who, "")
		if err != nil || len(got) != 1 || h.world.loads != 1 || h.groupsInMemory() != 0 {
			h.Errorf("got %v, %v, with %d loads and %d groups in memory", got, err, h.world.loads, h.groupsInMemory())
		}
	})
}

func TestFetchFailsRatherThanFindNothing(t *testing.T) {
	run(t, func(h *harness) {
		for want, f := range map[error]faults{
			core.ErrUnavailable: {loadErr: errDatabase},
			ErrNotCoordinator:   {leaseErr: core.ErrNotOwner},
		} {
			h.world.set(f)
			if _, err := h.FetchAllOffsets(h.Context(), h.who, groupID); !errors.Is(err, want) {
				h.Errorf("got %v, want %v", err, want)
			}
		}
	})
}

func TestFailedCommitDoesNotDisturbTheGroup(t *testing.T) {
	run(t, func(h *harness) {
		m := h.stableMember()
		for _, f := range []faults{{writeErr: errDatabase}, {writeTime: time.Hour}} {
			h.world.set(f)
			expect(h, h.commit(m, Offset{Stream: 1}), core.ErrUnavailable)
			succeed(h, h.heartbeat(m))
		}
		if h.world.loads != 1 {
			h.Errorf("the group was loaded %d times", h.world.loads)
		}
	})
}

func TestCommitByAStranger(t *testing.T) {
	run(t, func(h *harness) {
		stranger := classic.JoinResult{MemberID: "stranger", Generation: 1}
		expect(h, h.commit(stranger, Offset{Stream: 1}), ErrNoGroup)
		succeed(h, h.commit(outsider(), Offset{Stream: 1, Offset: 7}))
		expect(h, h.commit(stranger, Offset{Stream: 1}), classic.ErrUnknownMember)
		if got := h.world.offsets[1].Offset; got != 7 {
			h.Errorf("got offset %d", got)
		}
	})
}

func TestLargeMetadataFailsItsOffsetAlone(t *testing.T) {
	run(t, func(h *harness) {
		most := strings.Repeat("m", MaxMetadataBytes)
		errs := succeed(h, h.commit(outsider(), Offset{Stream: 1, Metadata: most + "m"}, Offset{Stream: 2, Metadata: most}))
		if !errors.Is(errs[0], ErrMetadataTooLarge) || errs[1] != nil || len(h.world.offsets) != 1 {
			h.Errorf("got %v, and %d offsets are stored", errs, len(h.world.offsets))
		}
	})
}
