package kafka

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestTxnOffsetCommitErrorsAreCountedAndLoggedUnderItsOwnName(t *testing.T) {
	whenSecured(t, setup{}, func(t *testing.T, s *testServer, root *client) {
		req := &kmsg.TxnOffsetCommitRequest{
			Version: 5, TransactionalID: "tx", Group: "app", Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "absent", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{}}}},
		}
		commit := func(c *client) int16 {
			return ask[*kmsg.TxnOffsetCommitResponse](c, req).Topics[0].Partitions[0].ErrorCode
		}
		wantCode(t, commit(s.newUser("stranger")), kerr.TransactionalIDAuthorizationFailed)
		wantCode(t, commit(root), kerr.UnknownTopicOrPartition)

		scrape := httptest.NewRecorder()
		s.config.Metrics.Handler().ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		wantEqual(t, "the errors counted", regexp.MustCompile(`pico_kafka_errors_total\{.*`).FindAllString(scrape.Body.String(), -1), []string{
			`pico_kafka_errors_total{api="TxnOffsetCommit",code="TRANSACTIONAL_ID_AUTHORIZATION_FAILED"} 1`,
			`pico_kafka_errors_total{api="TxnOffsetCommit",code="UNKNOWN_TOPIC_OR_PARTITION"} 1`,
		})
		wantEqual(t, "the denials logged", regexp.MustCompile(`api=\w+`).FindAllString(s.log.String(), -1), []string{"api=TxnOffsetCommit"})
	})
}
