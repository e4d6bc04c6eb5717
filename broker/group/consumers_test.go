package group_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/brokertest"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/bubbletest"
)

// rig is a coordinator on a real broker and real tables, whose use of them it counts.
type rig struct {
	*testing.T
	*group.Coordinator
	node                      *brokertest.Node
	writes, lookUps, listings atomic.Int64
	writesFail, lookUpsFail   atomic.Bool
}

var errDown = errors.New("the database is down")

type rigStore struct {
	group.Store
	rig *rig
}

func (s rigStore) Write(ctx context.Context, lease catalog.Lease, change group.Change) error {
	s.rig.writes.Add(1)
	if s.rig.writesFail.Load() {
		return errDown
	}
	return s.Store.Write(ctx, lease, change)
}

func (r *rig) broker() group.Broker {
	inner := group.BrokerOf(r.node.Broker)
	counted := inner
	counted.Topic = func(ctx context.Context, who auth.Principal, operation auth.Operation, name string) (*broker.Topic, error) {
		r.lookUps.Add(1)
		if r.lookUpsFail.Load() {
			return nil, errDown
		}
		return inner.Topic(ctx, who, operation, name)
	}
	counted.MatchingTopics = func(ctx context.Context, key string, matches func(string) bool) ([]broker.Match, error) {
		r.listings.Add(1)
		return inner.MatchingTopics(ctx, key, matches)
	}
	return counted
}

func withRig(t *testing.T, test func(*rig)) {
	bubbletest.Run(t, func(t *testing.T) {
		r := &rig{T: t, node: brokertest.Start(t, brokertest.Options{})}
		r.createTopic("orders", 4)
		r.start(0)
		defer func() { r.Close() }()
		test(r)
	})
}

func (r *rig) start(stateBytes int) {
	if r.Coordinator != nil {
		r.Close()
	}
	r.Coordinator = group.New(group.Config{Store: rigStore{r.node.DB.Groups(), r}, Broker: r.broker(), MaxStateBytes: stateBytes})
}

func (r *rig) want(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("got %v, want %v", err, want)
	}
}

func (r *rig) createTopic(name string, partitions int) {
	_, err := r.node.Broker.Topics().Create(r.Context(), auth.Trusted(), broker.KafkaSpec(name, partitions, nil))
	r.want(err, nil)
}

func joining(id classic.MemberID, names ...string) consumer.HeartbeatRequest {
	return consumer.HeartbeatRequest{
		Identity: classic.Identity{MemberID: id}, Names: names, RebalanceTimeout: new(time.Minute), Owned: &consumer.Assignment{},
	}
}

func after(beat group.Beat) consumer.HeartbeatRequest {
	return consumer.HeartbeatRequest{Identity: classic.Identity{MemberID: beat.MemberID}, Epoch: beat.Epoch}
}

func (r *rig) beat(req consumer.HeartbeatRequest, want error) group.Beat {
	r.Helper()
	beat, err := r.ConsumerHeartbeat(auth.Trusted(), "app", req).Wait(r.Context())
	r.want(err, want)
	return beat
}

func (r *rig) describe() group.Snapshot {
	r.Helper()
	found, err := r.Describe(auth.Trusted(), "app").Wait(r.Context())
	r.want(err, nil)
	return found
}

func TestASteadyHeartbeatTouchesNoTable(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.beat(joining("a", "missing", "orders"), nil)
		writes, lookUps := r.writes.Load(), r.lookUps.Load()
		for range 100 {
			time.Sleep(a.Interval)
			r.beat(after(a), nil)
		}
		if r.writes.Load() != writes || r.lookUps.Load() != lookUps {
			r.Errorf("there were %d writes and %d look-ups", r.writes.Load()-writes, r.lookUps.Load()-lookUps)
		}
		time.Sleep(45 * time.Second)
		synctest.Wait()
		if stored, err := r.node.DB.Groups().Load(r.Context(), "app"); err != nil || stored.Consumer.State != consumer.Empty {
			r.Errorf("after its session the store has %+v, %v", stored, err)
		}
	})
}

func TestAConsumerGroupComesBackAsItWas(t *testing.T) {
	withRig(t, func(r *rig) {
		const binary = "\x00\xff"
		odd := joining("a", "\x00\"", "later", "orders")
		odd.InstanceID, odd.RackID, odd.ClientID, odd.Pattern, odd.Assignor = binary, binary, binary, new("x\x00"), consumer.Range
		a := r.beat(odd, nil)
		r.createTopic("later", 2)
		a = r.beat(after(a), nil)
		r.beat(joining("b", "orders"), nil)
		r.beat(after(a), nil)
		before := r.describe()
		if len(before.Consumer.Members[0].Revoking) != 2 {
			r.Fatalf("the group is not in the middle of a move: %+v", before)
		}
		r.start(0)
		r.beat(after(a), nil)
		if diff := cmp.Diff(before, r.describe(), cmpopts.EquateEmpty()); diff != "" {
			r.Error(diff)
		}
	})
}

func TestNoConsumerHearsOfWhatIsNotSaved(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.beat(joining("a", "orders"), nil)
		r.writesFail.Store(true)
		if told := r.beat(joining("b", "orders"), core.ErrUnavailable); told.Epoch != 0 {
			r.Errorf("the failed heartbeat told %+v", told)
		}
		if again := r.beat(after(a), nil); again.Assigned != nil || len(r.describe().Consumer.Members) != 1 {
			r.Errorf("a was told %+v in %+v", again, r.describe())
		}
	})
}

func TestAFailedLookUpTakesNoPartitionAway(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.beat(joining("a", "orders"), nil)
		r.createTopic("other", 1)
		r.lookUpsFail.Store(true)
		r.beat(after(a), nil)
		r.beat(joining("b", "other"), core.ErrUnavailable)
		r.start(0)
		r.beat(after(a), core.ErrUnavailable)
		r.lookUpsFail.Store(false)
		if again := r.beat(after(a), nil); again.Epoch != a.Epoch || again.Assigned != nil {
			r.Errorf("a was told %+v", again)
		}
	})
}

func TestPatternsListTopicsAboutOnceASecond(t *testing.T) {
	withRig(t, func(r *rig) {
		req := joining("a")
		req.Pattern = new("new.*")
		a := r.beat(req, nil)
		for i := range 100 {
			r.createTopic(fmt.Sprint("new", i), 1)
			time.Sleep(30 * time.Millisecond)
			a = r.beat(after(a), nil)
		}
		time.Sleep(time.Second)
		r.beat(after(a), nil)
		if got := len(r.describe().Consumer.Members[0].Assigned); got != 100 || r.listings.Load() > 6 {
			r.Errorf("a has %d partitions, after %d listings", got, r.listings.Load())
		}
	})
}

func TestConsumersCountInTheBudget(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start(100_000)
		r.createTopic("wide", 1000)
		r.beat(joining("a", "wide"), core.ErrUnavailable)
		a := r.beat(joining("a", "orders", strings.Repeat("x", 60_000)), nil)
		other := joining("b", strings.Repeat("y", 60_000))
		r.beat(other, core.ErrUnavailable)
		r.beat(after(a), nil)
		time.Sleep(time.Minute)
		r.beat(other, nil)
		r.beat(joining("a\x00"), group.ErrOverLimit)
	})
}
