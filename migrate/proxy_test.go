package migrate

import (
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/internal/checktest"
)

// An edit changes the answer to a request before the client gets it.
type edit func(kmsg.Request, kmsg.Response)

// A proxy stands before the source, so that a test can make it answer as another broker would.
type proxy struct {
	edit         atomic.Pointer[edit]
	largestBytes atomic.Int64
}

func (p *proxy) set(e edit) { p.edit.Store(&e) }

func newProxiedRig(t *testing.T) (*rig, *proxy) {
	t.Parallel()
	listener, p := checktest.Must(net.Listen("tcp", "127.0.0.1:0")), &proxy{}
	t.Cleanup(func() { listener.Close() })
	source := startPico(t, listener.Addr().String())
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.serve(client, source.Seeds[0])
		}
	}()
	return newRigFrom(t, Cluster{Seeds: []string{listener.Addr().String()}}), p
}

func (p *proxy) serve(client net.Conn, address string) {
	defer client.Close()
	broker, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer broker.Close()
	for request := readFrame(client); request != nil; request = readFrame(client) {
		p.largestBytes.Store(max(p.largestBytes.Load(), int64(len(request))))
		writeFrame(broker, request)
		answer := readFrame(broker)
		if answer == nil {
			return
		}
		writeFrame(client, p.edited(request, answer))
	}
}

func (p *proxy) edited(requestFrame, answerFrame []byte) []byte {
	request, change := kmsg.RequestForKey(int16(binary.BigEndian.Uint16(requestFrame))), p.edit.Load()
	if change == nil || request.Key() == kmsg.ApiVersions.Int16() {
		return answerFrame
	}
	request.SetVersion(int16(binary.BigEndian.Uint16(requestFrame[2:])))
	requestHeader, answerHeader := 10+int(binary.BigEndian.Uint16(requestFrame[8:])), 4
	if request.IsFlexible() { // each has a count of no tags
		requestHeader, answerHeader = requestHeader+1, answerHeader+1
	}
	answer := request.ResponseKind()
	checktest.Must(0, request.ReadFrom(requestFrame[requestHeader:]))
	checktest.Must(0, answer.ReadFrom(answerFrame[answerHeader:]))
	(*change)(request, answer)
	return answer.AppendTo(answerFrame[:answerHeader:answerHeader])
}

// readFrame returns nil once the connection has ended.
func readFrame(from net.Conn) []byte {
	var size uint32
	if binary.Read(from, binary.BigEndian, &size) != nil {
		return nil
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(from, frame); err != nil {
		return nil
	}
	return frame
}

func writeFrame(to net.Conn, frame []byte) {
	_, _ = to.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)) // the next read meets a failure
}
