package consumer

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/pico/pico/broker/group/classic"
)

// TestScripts runs the scenarios in testdata. Each line of input is a command:
//
//	topic NAME=PARTITIONS                 creates or grows it; 0 deletes it
//	beat CLIENT [epoch=E] [silent] [lost] a heartbeat, perhaps with no fields, or whose answer is lost
//	join CLIENT, sync CLIENT, heartbeat CLIENT, leave CLIENT    the classic protocol
//	commit CLIENT epoch=E partition=TOPIC:INDEX
//	upgrade CLIENT=(TOPIC:INDEX,...) ...  starts from a stable classic group, at generation 7
//	advance by=DURATION
//	restart
//
// A client remembers topics=(NAME,...), pattern=, assignor= and instance=, and does as
// it is told. The output is the last command's alone: the answer, what was saved, and
// each member's epoch and partitions, with those that it must give up after a minus.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := &script{world: newWorld(), clients: map[string]*client{}}
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			s.run(t, d)
			for line := range strings.Lines(d.Input) {
				next := datadriven.TestData{Pos: d.Pos}
				var err error
				if next.Cmd, next.CmdArgs, err = datadriven.ParseLine(strings.TrimSpace(line)); err != nil {
					d.Fatalf(t, "%v", err)
				}
				s.run(t, &next)
			}
			return s.out.String()
		})
	})
}

type script struct {
	*world
	clients map[string]*client
	out     strings.Builder
}

func argument[T any](t *testing.T, d *datadriven.TestData, key string, value T) T {
	d.MaybeScanArgs(t, key, &value)
	return value
}

func (s *script) run(t *testing.T, d *datadriven.TestData) {
	s.out.Reset()
	switch d.Cmd {
	case "topic":
		s.setTopic(d.CmdArgs[0].Key, int32(argument(t, d, d.CmdArgs[0].Key, 0)))
	case "advance":
		s.advance(argument(t, d, "by", time.Duration(0)))
	case "restart":
		s.restart()
	case "upgrade":
		s.upgrade(t, d)
	default:
		answer, err := s.request(t, d)
		if err != nil {
			answer = err.Error()
		}
		fmt.Fprintf(&s.out, "%s: %s\n", d.CmdArgs[0].Key, answer)
	}
	if snapshot, due := s.Downgrade(); due && d.Cmd != "upgrade" {
		fmt.Fprintf(&s.out, "downgrade to %s %d, led by %s\n", snapshot.State, snapshot.Generation, snapshot.Leader)
	}
	s.report(s.save())
}

func (s *script) client(name string) *client {
	s.clients[name] = cmp.Or(s.clients[name], &client{Identity: classic.Identity{MemberID: classic.MemberID(name)}})
	return s.clients[name]
}

func (s *script) request(t *testing.T, d *datadriven.TestData) (string, error) {
	c := s.client(d.CmdArgs[0].Key)
	c.InstanceID, c.assignor = argument(t, d, "instance", c.InstanceID), Assignor(argument(t, d, "assignor", string(c.assignor)))
	c.Names, c.Pattern = argument(t, d, "topics", c.Names), argument(t, d, "pattern", c.Pattern)
	epoch := int32(argument(t, d, "epoch", int(c.epoch)))
	switch d.Cmd {
	case "beat":
		req := c.request()
		req.Epoch = epoch
		if d.HasArg("silent") {
			req = HeartbeatRequest{Identity: c.Identity, Epoch: epoch, SessionTimeout: testSession}
		}
		result, err := s.heartbeat(req)
		if err == nil && !d.HasArg("lost") {
			c.apply(result)
		}
		if result.Assigned == nil {
			return fmt.Sprint("epoch ", result.Epoch), err
		}
		return fmt.Sprintf("epoch %d, %s", result.Epoch, show(*result.Assigned)), err
	case "join":
		err := s.join(c)
		return fmt.Sprint("generation ", c.epoch), err
	case "sync":
		err := s.sync(c)
		return show(c.owned), err
	case "heartbeat":
		return "ok", s.Classic.Heartbeat(s.now, c.Identity, epoch)
	case "leave":
		return "ok", s.Classic.Leave([]classic.Identity{c.Identity})[0]
	case "commit":
		return "ok", s.AdmitCommit(c.MemberID, epoch, true, []Partition{s.partition(argument(t, d, "partition", ""))})
	}
	d.Fatalf(t, "unknown command %q", d.Cmd)
	return "", nil
}

func (s *script) partition(text string) Partition {
	name, number, _ := strings.Cut(text, ":")
	index, _ := strconv.ParseInt(number, 10, 32)
	return s.known[name].partition(int32(index))
}

func (s *script) upgrade(t *testing.T, d *datadriven.TestData) {
	group := classic.Snapshot{State: classic.Stable, Generation: 7, ProtocolType: ProtocolType}
	for _, arg := range d.CmdArgs {
		c := s.client(arg.Key)
		for _, text := range arg.Vals {
			p := s.partition(text)
			c.owned, c.Names, c.epoch = append(c.owned, p), NormalizeNames(append(c.Names, p.Topic)), group.Generation
		}
		group.Members = append(group.Members, classic.Member{
			ID: c.MemberID, SessionTimeout: testSession, RebalanceTimeout: testRebalance,
			Protocols: c.protocols(), Assignment: c.owned.encode(nil),
		})
	}
	u, err := ReadUpgrade(group)
	if err != nil {
		d.Fatalf(t, "%v", err)
	}
	s.Group = u.Group(s.Classic.config, s.now, s.topicsOf(u.Subscription))
}

func (s *script) report(saved *Update) {
	if saved != nil {
		s.out.WriteString("save")
		for _, m := range saved.Changed {
			fmt.Fprintf(&s.out, " %s", m.ID)
		}
		for _, id := range saved.Removed {
			fmt.Fprintf(&s.out, " -%s", id)
		}
		s.out.WriteString("\n")
	}
	fmt.Fprintf(&s.out, "%s %d", s.State(), s.rebalancer.epoch)
	for _, m := range s.Describe().Members {
		fmt.Fprintf(&s.out, " | %s@%d %s", m.ID, m.Epoch, show(m.Assigned))
		if len(m.Revoking) > 0 {
			fmt.Fprintf(&s.out, " -%s", show(m.Revoking))
		}
	}
	s.out.WriteString("\n")
}

func show(a Assignment) string {
	var topics []string
	for partitions := range a.ByTopic {
		topics = append(topics, fmt.Sprint(partitions[0].Topic, partitions.Indexes()))
	}
	return cmp.Or(strings.Join(topics, ""), "nothing")
}
