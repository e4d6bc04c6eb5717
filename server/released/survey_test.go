package released

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/pico/pico/internal/checktest"
)

// A survey is all that clients can learn from a node, a fact to a line. It names each field that it
// prints, so that one which is added to an answer later changes nothing.
type survey struct {
	*node
	io.Writer
}

func (s survey) say(facts ...any) { checktest.Must(fmt.Fprintln(s.Writer, facts...)) }

func (n *node) survey(token string) string {
	var text strings.Builder
	s := survey{n, &text}
	s.groups()
	s.topics()
	s.records("codecs", "compacted", "long", "transactions")
	s.transactions()
	s.streams()
	s.access(token)
	return text.String()
}

func (s survey) topics() {
	ctx, admin := s.Context(), s.rootAdmin
	metadata := checktest.Must(admin.Metadata(ctx))
	s.say("cluster", metadata.Cluster)
	metadata.Topics.FilterInternal()
	names := metadata.Topics.Names()
	starts, stable, ends := checktest.Must(admin.ListStartOffsets(ctx, names...)), checktest.Must(admin.ListCommittedOffsets(ctx, names...)), checktest.Must(admin.ListEndOffsets(ctx, names...))
	for _, name := range names {
		for _, p := range metadata.Topics[name].Partitions.Sorted() {
			s.say("topic", name, metadata.Topics[name].ID, "partition", p.Partition, "from", starts[name][p.Partition].Offset,
				"stable to", stable[name][p.Partition].Offset, "ends", ends[name][p.Partition].Offset, "epoch in thousands", p.LeaderEpoch/1000)
		}
	}
	for _, resource := range append(checktest.Must(admin.DescribeBrokerConfigs(ctx)), checktest.Must(admin.DescribeTopicConfigs(ctx, names...))...) {
		for _, c := range resource.Configs {
			if c.Source == kmsg.ConfigSourceDynamicTopicConfig || resource.Name == "" || strings.HasPrefix(c.Key, "pico.") {
				s.say("config", resource.Name, c.Key, c.MaybeValue())
			}
		}
	}
	for _, p := range checktest.Must(admin.DescribeProducers(ctx, metadata.Topics.TopicsSet())).SortedProducers() {
		s.say("producer", p.ProducerID, "of", p.Topic, p.Partition, "epoch", p.ProducerEpoch, "sequence", p.LastSequence, "open from", p.CurrentTxnStartOffset)
	}
}

// A decompressor has a zstd decoder from outside any bubble. The client's own would be closed by a finalizer, which is fatal.
type decompressor struct{}

var zstdDecoder = checktest.Must(zstd.NewReader(nil))

func (decompressor) Decompress(data []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if codec == kgo.CodecZstd {
		return zstdDecoder.DecodeAll(data, nil)
	}
	return kgo.DefaultDecompressor().Decompress(data, codec)
}

func quote(data []byte) string {
	if data == nil {
		return "null"
	}
	if len(data) > 1000 {
		return fmt.Sprintf("%d bytes with the checksum %08x", len(data), crc32.ChecksumIEEE(data))
	}
	return fmt.Sprintf("%q", data)
}

func (s survey) records(topics ...string) {
	reader := s.connect(kgo.ConsumeTopics(topics...), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.WithDecompressor(decompressor{}))
	ctx, cancel := context.WithTimeout(s.Context(), time.Second)
	defer cancel()
	var lines []string
	for ctx.Err() == nil {
		for _, r := range reader.PollFetches(ctx).Records() {
			line := fmt.Sprintf("%s %d @%02d %s/%d codec %d %s=%s", r.Topic, r.Partition, r.Offset,
				r.Timestamp.UTC().Format("15:04:05.000"), r.Attrs.TimestampType(), r.Attrs.CompressionType(), quote(r.Key), quote(r.Value))
			for _, h := range r.Headers {
				line += " " + h.Key + ":" + quote(h.Value)
			}
			lines = append(lines, line)
		}
	}
	for _, line := range slices.Sorted(slices.Values(lines)) {
		s.say("record", line)
	}
}

func (s survey) groups() {
	ctx, admin := s.Context(), s.rootAdmin
	for _, g := range checktest.Must(admin.ListGroups(ctx)).Sorted() {
		s.say("group", g.Group, g.State)
		s.offsets(g.Group)
	}
	for _, m := range checktest.Must(admin.DescribeGroups(ctx, "classic"))["classic"].Members {
		assigned, _ := m.Assigned.AsConsumer()
		s.say("classic member", m.MemberID, *m.InstanceID, m.ClientID, "has", assigned.Topics[0].Topic, assigned.Topics[0].Partitions)
	}
	for _, m := range checktest.Must(admin.DescribeConsumerGroups(ctx, "mixed"))["mixed"].Members {
		s.say("mixed member", m.MemberID, "epoch", m.MemberEpoch, "wants", m.SubscribedTopics, "has", m.Assignment)
	}
}

func (s survey) offsets(group string) {
	for _, o := range checktest.Must(s.rootAdmin.FetchOffsets(s.Context(), group)).Sorted() {
		s.say("offset of", group, "in", o.Topic, o.Partition, "is", o.At, o.Metadata)
	}
}

// transactions ends by committing the one that is open.
func (s survey) transactions() {
	all := checktest.Must(s.rootAdmin.DescribeTransactions(s.Context(), "committed", "aborted", "open"))
	for _, t := range all.Sorted() {
		s.say("transaction", t.TxnID, t.State, "producer", t.ProducerID, t.ProducerEpoch, "timeout", t.TimeoutMillis, t.Topics)
	}
	end := &kmsg.EndTxnRequest{TransactionalID: "open", ProducerID: all["open"].ProducerID, ProducerEpoch: all["open"].ProducerEpoch, Commit: true}
	s.say("a commit of the open one gets the code", ask[*kmsg.EndTxnResponse](s.node, end).ErrorCode)
	s.records("transactions")
	s.offsets("pending")
}

func (s survey) streams() {
	show := func(line, body string, headers ...string) {
		status, header, answer := s.call(s.web, line, body, headers...)
		facts := []any{line, status}
		for _, name := range []string{"Content-Type", "Pico-Stream-Id", "Pico-Start-Seq", "Pico-Next-Seq", "Pico-Closed", "Pico-TTL", "Pico-Expires-At"} {
			if value := header.Get(name); value != "" {
				facts = append(facts, name+":", value)
			}
		}
		s.say(append(facts, fmt.Sprintf("%q", answer))...)
	}
	show("POST /till", "once", tillSeq0...)
	status, _, _ := s.call(s.durable, "POST /ordered", "first", "Content-Type: text/plain", "Stream-Seq: a")
	s.say("an earlier Stream-Seq gets", status)
	for _, path := range []string{"/till", "/closed/café", "/ordered"} {
		show("HEAD "+path, "")
		show("GET "+path+"?format=raw", "")
	}
}

func (s survey) access(token string) {
	ctx := s.Context()
	for _, login := range []scram.Auth{{User: "reader", Pass: "a password"}, {User: "till", Pass: token}} {
		s.say(login.User, "sees", checktest.Must(kadm.NewClient(s.logIn(login.AsSha512Mechanism())).ListTopics(ctx)).Names())
	}
	for _, q := range checktest.Must(s.rootAdmin.DescribeClientQuotas(ctx, false, nil)) {
		s.say("quota of", *q.Entity[0].Name, q.Values[0].Key, q.Values[0].Value)
	}
}
