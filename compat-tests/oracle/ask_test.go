package oracle

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// request is one whose response is an R.
type request[R kmsg.Response] interface {
	kmsg.Request
	RequestWith(context.Context, kmsg.Requestor) (R, error)
}

// ask sends a request, and notes the answer. That is empty if the connection closes.
func ask[R kmsg.Response](s *side, version int16, req request[R]) R {
	return askAbout(s, version, req, func(R) {})
}

// askAbout lets narrow remove from the answer what belongs to other scenarios.
func askAbout[R kmsg.Response](s *side, version int16, req request[R], narrow func(R)) R {
	response, answered := s.exchange(version, req)
	narrow(response.(R))
	s.noteAnswer(req, response, answered)
	switch kmsg.Key(req.Key()) {
	case kmsg.CreateTopics, kmsg.DeleteTopics, kmsg.CreatePartitions, kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs,
		kmsg.CreateACLs, kmsg.DeleteACLs, kmsg.AlterUserSCRAMCredentials, kmsg.AlterClientQuotas:
		s.awaitMetadata()
	default:
	}
	return response.(R)
}

// peek is ask for an answer that is not compared.
func peek[R kmsg.Response](s *side, version int16, req request[R]) R {
	response, answered := s.exchange(version, req)
	if !answered {
		s.Fatalf("%s closed the connection on %s", s.address, kmsg.NameForKey(req.Key()))
	}
	return response.(R)
}

// begin is ask for a request that waits for others. It has a connection of its own.
func begin[R kmsg.Response](s *side, version int16, req request[R]) (finish func() R) {
	return beginAbout(s, version, req, func(R) {})
}

// beginAbout lets narrow remove from the answer what depends on timing.
func beginAbout[R kmsg.Response](s *side, version int16, req request[R], narrow func(R)) (finish func() R) {
	c := s.dial()
	s.Cleanup(func() { c.Close() })
	s.send(c, version, req)
	return func() R {
		response, answered := s.receive(c, req)
		narrow(response.(R))
		s.noteAnswer(req, response, answered)
		return response.(R)
	}
}

func (s *side) noteAnswer(req kmsg.Request, response kmsg.Response, answered bool) {
	brokers.Lock()
	brokers.asked[apiVersion{req.Key(), req.GetVersion()}] = true
	brokers.Unlock()
	name := kmsg.NameForKey(req.Key())
	fields := map[string]string{name: "the connection closed"}
	if answered {
		fields = flatten(s, name, response)
	}
	shown, _ := json.Marshal(req)
	s.steps = append(s.steps, step{fmt.Sprintf("%s v%d at %s", name, req.GetVersion(), caller()), string(shown), fields, s.differing})
}

type connection struct{ net.Conn }

func (s *side) dial() *connection {
	socket, err := net.Dial("tcp", s.address)
	checktest.NoError(s, err)
	c := &connection{socket}
	if s.login != nil {
		s.logIn(c)
	}
	return c
}

func (s *side) hangUp() {
	if s.connection != nil {
		s.connection.Close()
		s.connection = nil
	}
}

func (s *side) exchange(version int16, req kmsg.Request) (response kmsg.Response, answered bool) {
	s.tell(version, req)
	if response, answered = s.receive(s.connection, req); !answered {
		s.hangUp()
	}
	return response, answered
}

// tell sends a request that gets no answer.
func (s *side) tell(version int16, req kmsg.Request) {
	if s.connection == nil {
		s.connection = s.dial()
	}
	s.send(s.connection, version, req)
}

func (s *side) send(c *connection, version int16, req kmsg.Request) {
	req.SetVersion(version)
	checktest.NoError(s, c.SetDeadline(time.Now().Add(harness.Timeout)))
	// If the broker has closed the connection, reading says so.
	_, _ = c.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("oracle")).AppendRequest(nil, req, 1))
}

func (s *side) receive(c *connection, req kmsg.Request) (response kmsg.Response, answered bool) {
	response = req.ResponseKind()
	var size int32
	err := binary.Read(c, binary.BigEndian, &size)
	frame := make([]byte, size)
	if err == nil {
		_, err = io.ReadFull(c, frame)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		s.Fatalf("%s did not answer %s %+v", s.address, kmsg.NameForKey(req.Key()), req)
	} else if err != nil {
		return response, false
	}
	body := frame[4:] // after the correlation id
	if req.Key() == kmsg.ApiVersions.Int16() {
		if int16(binary.BigEndian.Uint16(body)) == kerr.UnsupportedVersion.Code {
			response.SetVersion(0)
		}
	} else if req.IsFlexible() {
		body = body[1:] // no tagged fields
	}
	checktest.NoError(s, response.ReadFrom(body))
	return response, true
}

// await polls until something has come about.
func (s *side) await(what string, done func() bool) {
	harness.Eventually(s, func() error {
		if done() {
			return nil
		}
		return fmt.Errorf("%s is still waiting for %s", s.address, what)
	})
}

// wakeCoordinators has Kafka create and load its internal topics.
func (s *side) wakeCoordinators() {
	s.await("a group coordinator", func() bool {
		return peek(s, 0, &kmsg.FindCoordinatorRequest{CoordinatorKey: "any"}).ErrorCode == 0 &&
			peek(s, 2, &kmsg.OffsetFetchRequest{Group: "any"}).ErrorCode == 0
	})
	s.await("a transaction coordinator", func() bool {
		return peek(s, 1, &kmsg.FindCoordinatorRequest{CoordinatorKey: "any", CoordinatorType: 1}).ErrorCode == 0 &&
			peek(s, 0, &kmsg.InitProducerIDRequest{TransactionalID: new("any"), TransactionTimeoutMillis: 1}).ErrorCode == 0
	})
	s.await("producer ids", func() bool { return peek(s, 0, kmsg.NewPtrInitProducerIDRequest()).ErrorCode == 0 })
	peek(s, 4, &kmsg.CreateTopicsRequest{TimeoutMillis: timeoutMs, Topics: []kmsg.CreateTopicsRequestTopic{newTopic(barrierTopic, 1)}})
}

const timeoutMs = int32(harness.Timeout / time.Millisecond)

var (
	barrierTopic = runName + "-barrier"
	barrier      struct {
		sync.Mutex
		count int
	}
)

// awaitMetadata returns once Kafka's broker has applied all that its controller has done.
// It shows a change before it has acted on it, so that takes two changes more.
func (s *side) awaitMetadata() {
	if !s.isKafka {
		return
	}
	if s.root != nil {
		s = &side{TB: s.TB, address: s.address, login: s.root}
		defer s.hangUp()
	}
	barrier.Lock()
	defer barrier.Unlock()
	for range 2 {
		barrier.count++
		value := strconv.Itoa(barrier.count)
		peek(s, 0, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: barrierTopic,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "flush.ms", Value: &value}},
		}}})
		s.await("its metadata", func() bool {
			configs := peek(s, 1, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{
				ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: barrierTopic, ConfigNames: []string{"flush.ms"},
			}}}).Resources[0].Configs
			return len(configs) == 1 && *configs[0].Value == value
		})
	}
}
