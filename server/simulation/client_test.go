package simulation

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/server/historytest"
)

// A client speaks the protocols directly, so that the history has the response to every attempt. A client library
// would hide those behind its retries. A client makes one call at a time.
type client struct {
	*world
	name    string
	dice    dice
	timeout time.Duration
	conns   map[int32]net.Conn
	// routes has the node for each partition, group and transactional id.
	routes map[string]int32
	// unanswered counts the requests that may yet arrive.
	unanswered int
}

// noAnswer is the error code for a request that got no response.
const noAnswer = -100

func (w *world) newClient(name string, d dice) *client {
	return &client{world: w, name: name, dice: d, timeout: time.Duration(pick(d, 2, 7)) * time.Second, conns: map[int32]net.Conn{}, routes: map[string]int32{}}
}

func (c *client) close() {
	for _, conn := range c.conns {
		_ = conn.Close()
	}
	clear(c.conns)
}

// think pauses between calls. It pauses longer during a long outage, when further calls would test nothing new.
func (c *client) think() {
	var left time.Duration
	c.faults.change(func() { left = time.Until(c.faults.until) })
	time.Sleep(c.dice.upTo(600*time.Millisecond + max(left, 20*time.Second) - 20*time.Second))
}

func (c *client) record(began int64, e historytest.Event) {
	e.Began, e.Client = began, c.name
	c.history.Add(e)
}

// pipeline sends requests without waiting for answers. It sometimes pauses between two of them, so that the later one
// arrives while the earlier one is being stored.
func (c *client) pipeline(conn net.Conn, requests []kmsg.Request) error {
	var frames []byte
	for _, r := range requests {
		if len(frames) > 0 && c.dice.chance(0.7) {
			if _, err := conn.Write(frames); err != nil {
				return err
			}
			frames = nil
			time.Sleep(c.dice.upTo(20 * time.Millisecond))
		}
		frames = append(frames, kmsg.NewRequestFormatter().AppendRequest(nil, r, 0)...)
	}
	_, err := conn.Write(frames)
	return err
}

// exchange pipelines the requests, and returns the answers that come in time.
func (c *client) exchange(node int32, requests ...kmsg.Request) (answers []kmsg.Response) {
	if c.conns[node] == nil {
		c.conns[node] = c.dial(node, kafkaProtocol)
		if c.config.Security.Required {
			login := []kmsg.Request{
				&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00root\x00" + rootToken)},
			}
			if len(c.exchange(node, login...)) < len(login) {
				return nil
			}
		}
	}
	conn := c.conns[node]
	_ = conn.SetDeadline(time.Now().Add(c.timeout))
	err := c.pipeline(conn, requests)
	for _, r := range requests {
		var size uint32
		if err == nil {
			err = binary.Read(conn, binary.BigEndian, &size)
		}
		frame := make([]byte, size)
		if err == nil {
			_, err = io.ReadFull(conn, frame)
		}
		if err != nil {
			_ = conn.Close()
			delete(c.conns, node)
			c.unanswered++
			break
		}
		if frame = frame[4:]; r.IsFlexible() {
			frame = frame[1:]
		}
		answers = append(answers, r.ResponseKind())
		if err := answers[len(answers)-1].ReadFrom(frame); err != nil {
			panic(err)
		}
	}
	return answers
}

// ask returns nil for no answer.
func ask[R kmsg.Response](c *client, node int32, request kmsg.Request) (answer R) {
	if answers := c.exchange(node, request); len(answers) > 0 {
		answer = answers[0].(R)
	}
	return answer
}

// A target is a partition, a group or a transactional id.
type target interface {
	fmt.Stringer
	// find asks a node which node serves the target. It returns less than 1 if it gets no answer.
	find(c *client, node int32) int32
}

func (c *client) anyNode() int32 { return pick(c.dice, c.machines...).id }

// route returns the node for a target. It sometimes forgets the route and picks any node, which may wrongly believe
// that it is the owner.
func (c *client) route(to target) int32 {
	node := c.routes[to.String()]
	if node < 1 || c.dice.chance(0.05) {
		node = to.find(c, c.anyNode())
	}
	if c.routes[to.String()] = node; node < 1 {
		return c.anyNode()
	}
	return node
}

// send returns the response's error code. A code that is not retriable must be among those allowed.
func send[R interface {
	kmsg.Response
	comparable
}](c *client, to target, request kmsg.Request, codeOf func(R) int16, allowed ...*kerr.Error) (answer R, code int16) {
	var none R
	if answer, code = ask[R](c, c.route(to), request), noAnswer; answer != none {
		code = codeOf(answer)
	}
	c.judge(to, request, code, allowed...)
	return answer, code
}

func (c *client) judge(to target, request kmsg.Request, code int16, allowed ...*kerr.Error) {
	if retriable(code) {
		delete(c.routes, to.String())
	}
	// Clients would retry these two errors, but they are still wrong: no topic is missing and no batch is corrupt.
	if err := kerr.TypedErrorForCode(code); code != 0 && !retriable(code) && !slices.Contains(allowed, err) || err == kerr.UnknownTopicOrPartition || err == kerr.CorruptMessage {
		c.reportUnexpected("%s got %v for %s of %v", c.name, err, kmsg.NameForKey(request.Key()), to)
	}
}

func retriable(code int16) bool { return code == noAnswer || kerr.IsRetriable(kerr.ErrorForCode(code)) }

// outcomeOf maps a write's error code to its outcome. After any retriable error, the write may have happened.
func outcomeOf(code int16) historytest.Outcome {
	switch {
	case code == 0:
		return historytest.Done
	case retriable(code):
		return historytest.Unknown
	}
	return historytest.Rejected
}

type partition struct {
	topic string
	index int32
}

func (p partition) String() string { return fmt.Sprint(p.topic, "/", p.index) }

func (p partition) find(c *client, node int32) int32 {
	answer := ask[*kmsg.MetadataResponse](c, node, &kmsg.MetadataRequest{Version: 9, Topics: []kmsg.MetadataRequestTopic{{Topic: &p.topic}}})
	if answer == nil || answer.Topics[0].ErrorCode != 0 {
		return 0
	}
	return answer.Topics[0].Partitions[p.index].Leader
}

type coordinated struct {
	id string
	// kind is 0 for a group, and 1 for a transactional id.
	kind int8
}

func (k coordinated) String() string { return k.id }

func (k coordinated) find(c *client, node int32) int32 {
	answer := ask[*kmsg.FindCoordinatorResponse](c, node, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: k.id, CoordinatorType: k.kind})
	if answer == nil || answer.ErrorCode != 0 {
		return 0
	}
	return answer.NodeID
}

// A reply's status is 0 if none came.
type reply struct {
	status int
	header http.Header
	body   []byte
}

// request follows redirects, and treats too many redirects as a rejection.
func (c *client) request(node int32, of protocol, method, path string, header http.Header, body string) reply {
	for range 3 {
		r := c.requestAt(node, of, method, path, header, body)
		if r.status != http.StatusTemporaryRedirect {
			return r
		}
		_, _ = fmt.Sscanf(r.header.Get("Location"), "http://127.0.0.1:%d", &node)
		node -= int32(of)
	}
	return reply{status: http.StatusServiceUnavailable}
}

func (c *client) requestAt(node int32, of protocol, method, path string, header http.Header, body string) reply {
	conn := c.dial(node, of)
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(c.timeout))
	request, _ := http.NewRequest(method, "http://localhost"+path, strings.NewReader(body))
	maps.Copy(request.Header, header)
	if c.config.Security.Required {
		request.Header.Set("Authorization", "Bearer "+rootToken)
	}
	if request.Write(conn) != nil {
		return reply{}
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	if err != nil {
		return reply{}
	}
	defer response.Body.Close()
	read, err := io.ReadAll(response.Body)
	if err != nil {
		return reply{}
	}
	return reply{response.StatusCode, response.Header, read}
}
