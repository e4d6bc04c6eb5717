package http_test

import (
	"testing"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

func TestReadersSeeOnlyWhatWasCommitted(t *testing.T) {
	a := start(t)
	a.do("PUT /orders", "").want(201)
	stream := a.partition("orders", 0).Stream()
	write := func(producer int64, value string) {
		b := batch.Build([]batch.Record{{Value: []byte(value)}}, batch.Options{Producer: &batch.Producer{ID: producer, Transactional: true}})
		a.store("orders", core.Append{Batch: b, Transaction: 1})
	}
	end := func(producer int64, commit bool) {
		ending := core.Ending{ProducerID: producer, Number: 1, Commit: commit}
		if _, err := a.node.Engine.EndTransaction(t.Context(), stream, ending).Wait(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	write(1, "aborted")
	write(2, "committed")
	end(1, false)
	a.do("POST /orders", "plain", "Pico-Closed: true").want(200)
	a.do("GET /orders", "").want(200, "Pico-Next-Seq: 1", "Pico-Up-To-Date: true", "Pico-Closed: ").wantValues()
	a.do("GET /orders?last=1", "").want(200).wantValues()

	waiting := make(chan answer)
	go func() { waiting <- a.do("GET /orders?live=long-poll", "") }()
	end(2, true)
	(<-waiting).want(200, "Pico-Next-Seq: 5", "Pico-Closed: true").wantValues("committed", "plain")
	a.do("GET /orders?last=2", "").wantValues("committed", "plain")
	a.afterCrash().do("GET /orders", "").wantValues("committed", "plain")
}
