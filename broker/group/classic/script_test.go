package classic

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
)

// TestScripts runs the scenarios in testdata. Each line of input is a command:
//
//	config [delay=0s] [max=10]
//	join CLIENT [instance=I] [protocols=(NAME:METADATA,...)] [type=consumer]
//	     [session=10s] [rebalance=60s] [version=3] [id=ID]
//	sync CLIENT [assign=(ID:BYTES,...)] [protocol=NAME] [type=TYPE]
//	heartbeat CLIENT
//	commit CLIENT
//	leave CLIENT
//	advance by=DURATION
//	restart
//
// A client sends the member id and the generation that it last heard of, unless
// id= or generation= says otherwise. The output is the last command's alone.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := &script{now: time.Unix(0, 0), clients: map[string]*client{}, parked: map[Ticket]parked{}}
		s.group = New(testConfig(0, 10))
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

func testConfig(delay time.Duration, maxMembers int) Config {
	return Config{
		InitialRebalanceDelay: delay, MaxMembers: maxMembers,
		MinSessionTimeout: 6 * time.Second, MaxSessionTimeout: 30 * time.Minute,
	}
}

type client struct {
	Identity
	name       string
	generation int32
}

type parked struct {
	client  *client
	command string
}

type script struct {
	group     *Group
	now, wake time.Time
	saved     Snapshot
	clients   map[string]*client
	parked    map[Ticket]parked
	tickets   Ticket
	newIDs    int
	out       strings.Builder
}

func argument[T any](t *testing.T, d *datadriven.TestData, key string, value T) T {
	d.MaybeScanArgs(t, key, &value)
	return value
}

func (s *script) run(t *testing.T, d *datadriven.TestData) {
	s.out.Reset()
	switch d.Cmd {
	case "config":
		s.group = New(testConfig(argument(t, d, "delay", time.Duration(0)), argument(t, d, "max", 10)))
	case "advance":
		s.advance(argument(t, d, "by", time.Duration(0)))
	case "restart":
		s.group = Restore(s.group.config, s.saved, s.now)
		s.apply(s.group.Expire(s.now))
	default:
		s.request(t, d)
		s.advance(0)
	}
	var ids []MemberID
	for _, m := range s.group.members.all {
		ids = append(ids, m.ID)
	}
	fmt.Fprintf(&s.out, "%s %d %v\n", s.group.state, s.group.generation, ids)
}

func (s *script) request(t *testing.T, d *datadriven.TestData) {
	name := d.CmdArgs[0].Key
	c := cmp.Or(s.clients[name], &client{name: name, generation: -1})
	s.clients[name] = c
	c.InstanceID = argument(t, d, "instance", c.InstanceID)
	who := Identity{MemberID(argument(t, d, "id", string(c.MemberID))), c.InstanceID}
	generation := int32(argument(t, d, "generation", int(c.generation)))
	report := func(err error) { fmt.Fprintf(&s.out, "%s: %s\n", name, cmp.Or(errorText(err), "ok")) }

	s.tickets++
	s.parked[s.tickets] = parked{c, d.Cmd}
	switch d.Cmd {
	case "join":
		if who.MemberID == "" {
			s.newIDs++
		}
		s.apply(s.group.Join(s.now, s.tickets, joinRequest(t, d, name, who), fmt.Sprint(s.newIDs)))
	case "sync":
		s.apply(s.group.Sync(s.now, s.tickets, syncRequest(t, d, who, generation)))
	case "heartbeat":
		report(s.group.Heartbeat(s.now, who, generation))
	case "commit":
		report(s.group.AdmitCommit(s.now, who, generation))
	case "leave":
		errs, effects := s.group.Leave(s.now, []Identity{who})
		report(errs[0])
		s.apply(effects)
	default:
		d.Fatalf(t, "unknown command %q", d.Cmd)
	}
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func joinRequest(t *testing.T, d *datadriven.TestData, name string, who Identity) JoinRequest {
	version := argument(t, d, "version", 3)
	req := JoinRequest{
		Identity: who, ClientID: name, ProtocolType: argument(t, d, "type", "consumer"),
		SessionTimeout:   argument(t, d, "session", 10*time.Second),
		RebalanceTimeout: argument(t, d, "rebalance", time.Minute),
		CanRetryWithID:   version >= 4, CanSkipAssignment: version >= 9,
	}
	for _, pair := range argument(t, d, "protocols", []string{"range"}) {
		if protocol, metadata, _ := strings.Cut(pair, ":"); protocol != "" {
			req.Protocols = append(req.Protocols, Protocol{protocol, []byte(metadata)})
		}
	}
	return req
}

func syncRequest(t *testing.T, d *datadriven.TestData, who Identity, generation int32) SyncRequest {
	req := SyncRequest{Identity: who, Generation: generation, Assignments: map[MemberID][]byte{}}
	if d.HasArg("protocol") {
		req.Protocol = new(argument(t, d, "protocol", ""))
	}
	if d.HasArg("type") {
		req.ProtocolType = new(argument(t, d, "type", ""))
	}
	for _, pair := range argument(t, d, "assign", []string(nil)) {
		id, assignment, _ := strings.Cut(pair, ":")
		req.Assignments[MemberID(id)] = []byte(assignment)
	}
	return req
}

// advance calls Expire only when the group has asked for it.
func (s *script) advance(by time.Duration) {
	end := s.now.Add(by)
	for due(s.wake, end) {
		s.now = s.wake
		s.apply(s.group.Expire(s.now))
	}
	s.now = end
}

func (s *script) apply(effects Effects) {
	s.wake = effects.Wake
	if effects.Save != nil {
		s.saved = *effects.Save
		fmt.Fprintf(&s.out, "save %s %d\n", s.saved.State, s.saved.Generation)
	}
	for _, reply := range effects.Replies {
		request := s.parked[reply.Ticket]
		c, result := request.client, reply.Join
		fmt.Fprintf(&s.out, "%s %s: ", c.name, request.command)
		if request.command == "join" {
			c.MemberID = result.MemberID
		}
		switch {
		case reply.Err != nil:
			fmt.Fprint(&s.out, reply.Err)
		case request.command == "sync":
			fmt.Fprintf(&s.out, "%q", reply.Sync.Assignment)
		default:
			c.generation = result.Generation
			fmt.Fprintf(&s.out, "%s in %d, %s, led by %s", result.MemberID, result.Generation, result.Protocol, result.Leader)
			for _, m := range result.Members {
				fmt.Fprintf(&s.out, " (%s %q)", m.MemberID, m.Metadata)
			}
			if result.SkipAssignment {
				s.out.WriteString(" skip assignment")
			}
		}
		s.out.WriteString("\n")
	}
}
