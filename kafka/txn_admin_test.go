package kafka

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/txn"
)

func TestAnOperatorCannotAbortACommitThatAwaitsItsMarkers(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, s *testServer, orders testTopic, p *transactor) {
		p.write(orders, 0, "a")
		p.write(orders, 1, "b")
		// A closed coordinator decides and writes no marker, like a node that fails just then.
		other := txn.New(txn.Config{Store: s.hooks, Broker: s.node.Broker, Now: time.Now})
		other.Close()
		synctest.Wait() // the server's own sweeper now sleeps until the clock moves
		if _, err := other.End(t.Context(), auth.Trusted(), p.id, p.Producer, true, p.newer == 1); err != nil {
			t.Fatal(err)
		}
		wantEqual(t, "the state before", p.state(), txn.PrepareCommit)

		wantCode(t, ask[*kmsg.WriteTxnMarkersResponse](s.dial(), &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: p.ID, ProducerEpoch: p.Epoch, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: orders.name, Partitions: []int32{0}}},
		}}}).Markers[0].Topics[0].Partitions[0].ErrorCode, kerr.InvalidTxnState)
		time.Sleep(time.Second) // for the sweeper
		s.wantResolved(orders, "a", "b")
		wantEqual(t, "the state after", p.state(), txn.CompleteCommit)
	})
}
