package txn

import (
	"errors"
	"testing"
	"time"

	"github.com/pico/pico/engine/core"
)

func TestATransactionThatMayHaveLostRecordsCannotCommitBeforeItTimesOut(t *testing.T) {
	p, in := Producer{ID: 7}, stepInput{now: time.Now().UnixMilli(), spareID: -1}
	for name, end := range map[string]func(*Transaction, stepInput, Producer, State) error{
		"keeping its epoch": (*Transaction).end, "with a new epoch": (*Transaction).endEpoch,
	} {
		open := Transaction{Producer: p, Previous: NoProducer, State: Ongoing, Began: BeganBeforeLoss, Parts: Parts{Streams: []core.StreamID{1}}}
		if err := end(&open, in, p, PrepareCommit); !errors.Is(err, ErrFenced) || open.State != Ongoing {
			t.Errorf("%s, a commit got %v and left the state %s", name, err, open.State)
		}
		if err := end(&open, in, p, PrepareAbort); err != nil || open.State != PrepareAbort {
			t.Errorf("%s, an abort got %v and left the state %s", name, err, open.State)
		}
	}
}
