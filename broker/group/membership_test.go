package group

import (
	"log/slog"
	"testing"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
)

const soloType Type = "solo"

// soloGroup is a third kind of group, which the shared code has never heard of. It has one member, and stores nothing.
type soloGroup struct {
	sessionEnd time.Time // zero once the member has been evicted
}

func (g *soloGroup) Vacant() bool     { return g.sessionEnd.IsZero() }
func (*soloGroup) Bytes() int         { return 0 }
func (*soloGroup) snapshot() Snapshot { return Snapshot{Type: soloType} }
func (*soloGroup) summarize(id string) Summary {
	return Summary{ID: id, Type: soloType, State: "Stable"}
}
func (*soloGroup) failParked(error) int                     { return 0 }
func (*soloGroup) checkCommit(time.Time, Commit) error      { return nil }
func (*soloGroup) AdmitFetch(classic.MemberID, int32) error { return nil }

func (g *soloGroup) expire(t *turn) {
	if !t.now.Before(g.sessionEnd) {
		g.sessionEnd = time.Time{}
	}
}

func (g *soloGroup) flush(t *turn) []slog.Attr {
	t.deadline = g.sessionEnd
	return nil
}

func (*soloGroup) subscribed(*turn, auth.Principal) (func(string) bool, error) {
	return nil, ErrNotEmpty
}

func TestTheSharedCodeServesAThirdKindOfGroup(t *testing.T) {
	run(t, func(h *harness) {
		succeed(h, submit(h.groups, call{who: h.who, operation: auth.Read, id: groupID}, func(t *turn, pending *Pending[struct{}]) {
			t.convert(&soloGroup{sessionEnd: t.now.Add(session)})
			pending.resolveWhenSaved(t, struct{}{}, nil)
		}))
		if got := succeed(h, h.Describe(h.who, groupID)); got.Type != soloType {
			h.Errorf("the group is described as %q", got.Type)
		}
		var listed Summary
		err := h.List(h.Context(), h.who, func(s Summary) bool {
			listed = s
			return true
		})
		if err != nil || listed.Type != soloType {
			h.Errorf("the group is listed as %+v, %v", listed, err)
		}
		succeed(h, h.commit(classic.JoinResult{Generation: 1}, Offset{Stream: 1}))

		expect(h, h.join(""), classic.ErrInconsistentProtocol)
		expect(h, h.ConsumerHeartbeat(h.who, groupID, consumer.HeartbeatRequest{Epoch: consumer.JoinEpoch}), ErrOtherType)
		expect(h, h.Delete(h.who, groupID), ErrNotEmpty)
		expect(h, h.DeleteOffsets(h.who, groupID, nil), ErrNotEmpty)

		time.Sleep(session)
		if h.groupsInMemory() != 0 {
			h.Error("the group is still in memory after its member's session ended")
		}
	})
}
