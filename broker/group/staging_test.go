package group

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/engine/catalog"
)

// slowStaging takes a while to make a transaction's offsets pending.
type slowStaging struct{ *world }

func (slowStaging) Stage(context.Context, catalog.Lease, Staged) error {
	time.Sleep(time.Second)
	return nil
}

func TestNobodyHearsOfTheNextGenerationUntilATransactionsOffsetsArePending(t *testing.T) {
	run(t, func(h *harness) {
		h.Close()
		h.Coordinator = New(Config{Store: slowStaging{h.world}, Broker: h.world.broker()})
		m := h.stableMember()

		// The next two calls queue behind a slow write, and so share a turn.
		h.world.set(faults{writeTime: time.Second})
		earlier := h.commit(m, Offset{Stream: 1})
		synctest.Wait()
		h.world.set(faults{})
		staged := h.CommitOffsets(h.who, groupID, Commit{
			Identity: classic.Identity{MemberID: m.MemberID}, Generation: m.Generation,
			Offsets: []PartitionOffset{{Offset: Offset{Stream: 1}}}, In: &Transaction{ID: "app", Number: 1},
		})
		joined := h.join(m.MemberID)
		succeed(h, earlier)

		if next := succeed(h, joined); next.Generation != m.Generation+1 {
			h.Fatalf("generation %d came after %d", next.Generation, m.Generation)
		}
		if !answered(staged) {
			h.Fatal("the next generation began before the last one's offsets were pending")
		}
		succeed(h, staged)
	})
}
