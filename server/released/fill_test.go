package released

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/internal/checktest"
)

var tillSeq0 = []string{"Pico-Producer-Id: till", "Pico-Producer-Epoch: 3", "Pico-Producer-Seq: 0"}

func (n *node) send(to pipes, line, body string, headers ...string) string {
	status, _, answer := n.call(to, line, body, headers...)
	if status >= 300 {
		n.Fatalf("%s: %s", line, answer)
	}
	return answer
}

func (n *node) produce(client *kgo.Client, topic string, partition int32, pairs ...string) {
	var records []*kgo.Record
	for _, pair := range pairs {
		r := &kgo.Record{Topic: topic, Partition: partition, Headers: []kgo.RecordHeader{{Key: "null"}, {Key: "bytes", Value: []byte{0xff, 0}}}}
		key, value, valued := strings.Cut(pair, "=")
		if r.Key = []byte(key); valued {
			r.Value = []byte(value)
		}
		records = append(records, r)
	}
	check(client.ProduceSync(n.Context(), records...).FirstErr())
}

// fill stores one of everything, and returns a token that it has issued.
func (n *node) fill() (token string) {
	n.fillTopics()
	n.fillUntilFolded()
	n.fillStreams()
	n.transact("committed", kgo.TryCommit)
	n.transact("aborted", kgo.TryAbort)
	n.produce(n.root, "doomed", 0, "in=a deleted topic")
	for minute := range 6 { // a checkpoint each, to be merged and compacted
		n.produce(n.root, "compacted", 0, fmt.Sprint("changing=", minute), fmt.Sprint("only in ", minute, "=stays"), "deleted")
		n.produce(n.root, "codecs", 1, fmt.Sprint("minute=", minute))
		n.send(n.web, "POST /till", "+") // so that its silent producers are archived
		time.Sleep(61 * time.Second)
	}
	time.Sleep(time.Until(killedAt) - 10*time.Second) // long enough for a trailing copy, and too short for a checkpoint
	n.produce(n.connect(kgo.ProducerBatchCompression(kgo.NoCompression())), "codecs", 0, "staged="+strings.Repeat("x", inlineBudget))
	time.Sleep(time.Until(killedAt))
	checktest.Must(n.rootAdmin.DeleteTopic(n.Context(), "doomed"))
	check(checktest.Must(n.rootAdmin.DeleteRecords(n.Context(), kadm.OffsetsList{{Topic: "codecs", Partition: 1, At: 2}}.Offsets())).Error())
	n.fillGroups()
	n.leaveATransactionOpen()
	n.produce(n.root, "codecs", 1, "only in=the log")
	check(n.DB.SetNodeCertificates(n.Context(), 1, [][]byte{[]byte("in place of a certificate, as this node has no TLS")}))
	token = n.fillAccess()
	for at := range int64(4) { // on SQLite, the last of these stay deferred
		check(n.rootAdmin.CommitAllOffsets(n.Context(), "eager", kadm.OffsetsList{{Topic: "codecs", At: at, LeaderEpoch: -1}}.Offsets()))
	}
	return token
}

func (n *node) fillTopics() {
	for topic, configs := range map[string]map[string]*string{
		"codecs": nil, "doomed": nil, "long": nil, "transactions": {"message.timestamp.type": new("LogAppendTime"), "retention.ms": new("86400000")},
		"compacted": {"cleanup.policy": new("compact"), "max.compaction.lag.ms": new("1000")},
		"mirrored":  {"pico.mirror.source": new("another-cluster"), "pico.leader.epoch.base": new("1000")},
	} {
		checktest.Must(n.rootAdmin.CreateTopic(n.Context(), 2, 1, configs, topic))
	}
	altered := checktest.Must(n.rootAdmin.AlterBrokerConfigs(n.Context(), []kadm.AlterConfig{{Name: "message.max.bytes", Value: new("500000")}}))
	check(altered[0].Err)
	for i, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		n.produce(n.connect(kgo.ProducerBatchCompression(codec)), "codecs", 0, fmt.Sprint("codec ", i, "=", strings.Repeat("tea ", 30)), "empty=", "null")
	}
}

// fillUntilFolded has 17 checkpoints of a large extent each. To spare it hundreds more, the stream is told that it has had them.
func (n *node) fillUntilFolded() {
	client, db := n.connect(kgo.ProducerBatchCompression(kgo.NoCompression())), n.where.database()
	defer db.Close()
	time.Sleep(61 * time.Second)
	for minute := range 17 {
		if minute == 16 {
			checktest.Must(db.ExecContext(n.Context(), `UPDATE streams SET loose = 1000 WHERE end_offset = 32`))
		}
		for range 2 {
			n.produce(client, "long", 0, fmt.Sprint(minute, "=", strings.Repeat("x", 270_000)))
		}
		time.Sleep(61 * time.Second)
	}
}

func (n *node) fillStreams() {
	n.send(n.web, "PUT /closed/café", "", "Content-Type: application/json", "Pico-Expires-At: 2001-01-01T00:00:00Z")
	n.send(n.web, "POST /closed/café", `{"last":true}`, "Pico-Closed: true")
	n.send(n.web, "PUT /till", "", "Pico-TTL: 86400", "Pico-Retention-Bytes: 1000000")
	n.send(n.web, "POST /till", "once", tillSeq0...)
	for i := range 60 {
		n.send(n.web, "POST /till", ".", fmt.Sprintf("Pico-Producer-Id: %040d", i), "Pico-Producer-Epoch: 0", "Pico-Producer-Seq: 0")
	}
	n.send(n.durable, "PUT /ordered", "", "Content-Type: text/plain")
	n.send(n.durable, "POST /ordered", "second", "Content-Type: text/plain", "Stream-Seq: b")
}

func (n *node) transact(id string, end kgo.TransactionEndTry) {
	client := n.connect(kgo.TransactionalID(id))
	check(client.BeginTransaction())
	n.produce(client, "transactions", 0, id+"=first", id+"=second")
	check(client.EndTransaction(n.Context(), end))
}

func (n *node) leaveATransactionOpen() {
	client := n.connect(kgo.TransactionalID("open"), kgo.TransactionTimeout(10*time.Minute))
	check(client.BeginTransaction())
	n.produce(client, "transactions", 0, "open=first")
	id, epoch, err := client.ProducerID(n.Context())
	check(err)
	ask[*kmsg.AddOffsetsToTxnResponse](n, &kmsg.AddOffsetsToTxnRequest{TransactionalID: "open", ProducerID: id, ProducerEpoch: epoch, Group: "pending"})
	ask[*kmsg.TxnOffsetCommitResponse](n, &kmsg.TxnOffsetCommitRequest{
		TransactionalID: "open", ProducerID: id, ProducerEpoch: epoch, Group: "pending", Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{
			Topic: "codecs", TopicID: checktest.Must(n.rootAdmin.ListTopics(n.Context()))["codecs"].ID, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 7, LeaderEpoch: -1}},
		}},
	})
}

// fillGroups speaks for the members itself, so that they never leave.
func (n *node) fillGroups() {
	check(n.rootAdmin.CommitAllOffsets(n.Context(), "empty", kadm.OffsetsList{{Topic: "codecs", At: 4, LeaderEpoch: -1, Metadata: "a note"}}.Offsets()))
	subscription := &kmsg.ConsumerMemberMetadata{Topics: []string{"codecs"}}
	assignment := &kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "codecs", Partitions: []int32{0, 1}}}}
	join := func(group string) *kmsg.JoinGroupResponse {
		return ask[*kmsg.JoinGroupResponse](n, &kmsg.JoinGroupRequest{
			Group: group, InstanceID: new("static"), SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "consumer",
			Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
		})
	}
	joined := join("classic")
	synced := ask[*kmsg.SyncGroupResponse](n, &kmsg.SyncGroupRequest{
		ProtocolType: new("consumer"), Protocol: new("range"),
		Group: "classic", Generation: joined.Generation, MemberID: joined.MemberID, InstanceID: new("static"),
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: assignment.AppendTo(nil)}},
	})
	check(kerr.ErrorForCode(synced.ErrorCode))
	ask[*kmsg.ConsumerGroupHeartbeatResponse](n, &kmsg.ConsumerGroupHeartbeatRequest{
		Group: "mixed", MemberID: "new", RebalanceTimeoutMillis: 60_000, SubscribedTopicNames: []string{"compacted"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	})
	join("mixed")
}

func (n *node) fillAccess() (token string) {
	ctx := n.Context()
	check(checktest.Must(n.rootAdmin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: "reader", Mechanism: kadm.ScramSha512, Iterations: 4096, Password: "a password"}})).Error())
	checktest.Must(n.rootAdmin.CreateACLs(ctx, kadm.NewACLs().Allow("User:reader").Topics("co").ResourcePatternType(kadm.ACLPatternPrefixed).Operations(kadm.OpRead)))
	checktest.Must(n.rootAdmin.CreateACLs(ctx, kadm.NewACLs().Deny("User:reader").Topics("compacted").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpAll)))
	checktest.Must(n.rootAdmin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user", Name: new("reader")}}, Ops: []kadm.AlterClientQuotaOp{{Key: "consumer_byte_rate", Value: 1e6}},
	}}))
	var issued struct{ Token string }
	answer := n.send(n.admin, "POST /admin/tokens", `{"id":"till","scope":{"operations":["read"],"prefixes":["/till"]},"ttlSeconds":86400}`, "Content-Type: application/json")
	check(json.Unmarshal([]byte(answer), &issued))
	return issued.Token
}
