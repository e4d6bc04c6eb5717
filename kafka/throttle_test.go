package kafka

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/kafka/internal/wire"
)

func TestQuotasHoldAClientToItsRate(t *testing.T) {
	const rate, batches, batchBytes = 100_000, 100, 100_000
	whenSecured(t, setup{}, func(t *testing.T, s *testServer, root *client) {
		orders := root.createTopic("orders", 1)
		for _, key := range []string{auth.ProducerByteRate, auth.ConsumerByteRate} {
			wantCode(t, ask[*kmsg.AlterClientQuotasResponse](root, quotaRequest("alice", key, rate)).Entries[0].ErrorCode, nil)
		}
		alice := s.newUser("alice", right{auth.All, auth.Topic("orders")})
		// wantPaced repeats a request that moves one batch, and returns its throttle time.
		wantPaced := func(what string, want time.Duration, move func(offset int64) int32) {
			began, told := time.Now(), int32(0)
			for offset := range int64(batches) {
				told = move(offset)
			}
			time.Sleep(wire.Millis(told))
			if took := time.Since(began); (took-want).Abs() > time.Second || (told > 0) != (want > 0) {
				t.Errorf("%s took %v with a last throttle time of %d ms, want %v", what, took, told, want)
			}
		}
		producing := func(c *client) func(int64) int32 {
			return func(int64) int32 {
				return ask[*kmsg.ProduceResponse](c, orders.produceRequest(batchOfSize(batchBytes))).ThrottleMillis
			}
		}
		const paced = batches*batchBytes/rate*time.Second - quotaBurst
		wantPaced("producing", paced, producing(alice))
		wantPaced("producing with no quota", 0, producing(root))
		wantPaced("consuming", paced, func(offset int64) int32 {
			req := orders.fetchRequest(offset)
			req.MaxBytes = 1
			return ask[*kmsg.FetchResponse](alice, req).ThrottleMillis
		})

		ask[*kmsg.FetchResponse](alice, orders.fetchRequest(0))
		again := s.dial()
		again.logIn("alice", password)
		if got := ask[*kmsg.FetchResponse](again, orders.fetchRequest(0)); got.ThrottleMillis == 0 || len(got.Topics[0].Partitions[0].RecordBatches) > 0 {
			t.Errorf("over its quota, a new connection got %d bytes and %d ms", len(got.Topics[0].Partitions[0].RecordBatches), got.ThrottleMillis)
		}
	})
}
