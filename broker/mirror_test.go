package broker_test

import (
	"errors"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/brokertest"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/checktest"
)

func TestTheRulesOfATopicThatIsBeingCopied(t *testing.T) {
	root, _ := auth.GenerateToken("root")
	ctx, b, admin := t.Context(), brokertest.Start(t, brokertest.Options{Bootstrap: root}).Broker, auth.Trusted()
	token, _, err := b.Guard().Tokens().Issue(ctx, admin, "owner", auth.Scope{Prefixes: []string{""}, Rights: []string{"read"}}, time.Time{})
	if err != nil {
		t.Fatal(err)
	}
	checktest.Must(b.Guard().ACLs().Create(ctx, admin, []auth.ACL{
		{Resource: auth.Topic(auth.Wildcard), Pattern: auth.Literal, Principal: "User:owner", Host: auth.Wildcard, Operation: auth.All, Permission: auth.Allow},
	}))
	owner, id := checktest.Must(b.Guard().Bearer(token, netip.IPv6Loopback())), topic.ID{7}
	marks := config.Values{config.MirrorSource: "kafka", config.TopicID: id.Text(), config.EpochBase: "5", config.RetentionMs: "1"}
	mirror, plain := checktest.Must(b.Topics().Create(ctx, admin, broker.KafkaSpec("t", 1, marks))), checktest.Must(b.Topics().Create(ctx, owner, broker.KafkaSpec("plain", 1, nil)))
	if mirror.ID != id || broker.Policy(mirror.Configs, nil) != (core.Policy{}) {
		t.Errorf("it has the id %v and the policy %+v", mirror.ID, broker.Policy(mirror.Configs, nil))
	}

	one := batch.Build([]batch.Record{{Offset: 5}}, batch.Options{KeepOffsets: true})
	write := func(who auth.Principal, to *broker.Topic, end int64, data []byte) error {
		batches, err := checktest.Must(b.Partition(who, to, 0)).CheckMirrored(end, data)
		if err != nil {
			return err
		}
		var pending core.Pending
		for _, checked := range batches {
			pending = checked.Submit(ctx, core.Append{})
		}
		return checktest.ErrorOf(pending.Wait(ctx))
	}
	set := func(who auth.Principal, on *broker.Topic, name, value string) error {
		return checktest.ErrorOf(b.Topics().Alter(ctx, who, on, false, func(spec *topic.Spec) (err error) {
			edit := config.Edit{Name: name, Value: value}
			if value == "" {
				edit.Operation = config.Delete
			}
			spec.Configs, err = config.Topics.Edit(spec.Configs, []config.Edit{edit})
			return err
		}))
	}
	for i, c := range []struct{ got, want error }{
		{checktest.ErrorOf(b.Topics().Create(ctx, owner, broker.KafkaSpec("u", 1, config.Values{config.EpochBase: "1"}))), auth.ErrDenied},
		{checktest.ErrorOf(b.Topics().Create(ctx, admin, broker.KafkaSpec("u", 1, marks))), config.ErrInvalid},
		{checktest.ErrorOf(b.Topics().Create(ctx, admin, broker.KafkaSpec("u", 1, config.Values{config.TopicID: topic.ID{}.Text()}))), config.ErrInvalid},
		{write(owner, mirror, 0, one), auth.ErrDenied},
		{write(admin, plain, 0, one), broker.ErrNotMirroring},
		{write(admin, mirror, 1, one), core.ErrMismatch},
		{write(admin, mirror, 0, slices.Concat(one, one)), batch.ErrInvalid},
		{write(admin, mirror, 0, append(slices.Clone(one[:len(one)-1]), 1)), batch.ErrCorrupt},
		{write(admin, mirror, 0, nil), batch.ErrCorrupt},
		{write(admin, mirror, 0, one), nil},
		{write(admin, mirror, 0, one), core.ErrMismatch},
		{checktest.ErrorOf(checktest.Must(b.Partition(admin, mirror, 0)).Append(ctx, core.Append{Close: true})), broker.ErrMirroring},
		{checktest.Must(b.Partition(owner, mirror, 0)).Trim(ctx, 1), broker.ErrMirroring},
		{checktest.ErrorOf(b.Topics().Alter(ctx, owner, mirror, false, func(spec *topic.Spec) error { spec.Partitions++; return nil })), broker.ErrMirroring},
		{set(owner, mirror, config.MirrorSource, ""), auth.ErrDenied},
		{set(owner, mirror, config.RetentionMs, "2"), nil},
		{set(admin, plain, config.MirrorSource, "kafka"), config.ErrInvalid},
		{set(admin, plain, config.TopicID, topic.ID{8}.Text()), config.ErrInvalid},
		{set(admin, mirror, config.EpochBase, "4"), config.ErrInvalid},
		{set(admin, mirror, config.EpochBase, "6"), nil},
		{set(admin, mirror, config.MirrorSource, ""), nil},
		{set(admin, mirror, config.EpochBase, "7"), config.ErrInvalid},
	} {
		if !errors.Is(c.got, c.want) {
			t.Errorf("call %d: got %v, want %v", i, c.got, c.want)
		}
	}
}

func TestABatchThatPicoBuildsHasTheLeaderEpochOfAMigratedTopic(t *testing.T) {
	ctx, b := t.Context(), brokertest.Start(t, brokertest.Options{}).Broker
	migrated := checktest.Must(b.Topics().Create(ctx, who, broker.KafkaSpec("t", 1, config.Values{config.EpochBase: "40"})))
	p := checktest.Must(b.Partition(who, migrated, 0))
	checktest.Must(p.Append(ctx, core.Append{Batch: core.NewBatch(core.Record{})}))
	page := checktest.Must(p.Read(ctx, core.Read{AtLeastOne: true}))
	if got := batch.Batch(page.Batches[0]).LeaderEpoch(); got != 40 {
		t.Errorf("it has the epoch %d, want 40", got)
	}
}
