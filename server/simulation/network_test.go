package simulation

import (
	"context"
	"net"
	"time"
)

// A protocol's number and a node's id add up to a port. No socket is ever opened on it.
type protocol int

const (
	kafkaProtocol protocol = 10 * iota
	httpProtocol
	adminProtocol
)

type listener struct {
	address  *net.TCPAddr
	accepted chan net.Conn
	open     context.Context
	close    context.CancelFunc
}

func (p *process) listen(of protocol) net.Listener {
	l := &listener{address: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(of) + int(p.id)}, accepted: make(chan net.Conn)}
	l.open, l.close = context.WithCancel(p.alive)
	p.listeners[of] = l
	return l
}

func (l *listener) Addr() net.Addr { return l.address }

func (l *listener) Close() error {
	l.close()
	return nil
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

// A socket is a node's end of a connection.
type socket struct {
	net.Conn
	address net.Addr
}

func (s socket) LocalAddr() net.Addr  { return s.address }
func (s socket) RemoteAddr() net.Addr { return s.address }

// dial always succeeds. The connection ends if nobody accepts it.
func (w *world) dial(node int32, of protocol) net.Conn {
	p := w.machines[node-1].process()
	l := p.listeners[of]
	clientEnd, near := net.Pipe()
	far, nodeEnd := net.Pipe()
	w.connections.Add(1)
	w.stragglers.Go(func() {
		defer w.connections.Add(-1)
		defer near.Close()
		select {
		case l.accepted <- socket{nodeEnd, l.address}:
		case <-l.open.Done():
			return
		}
		defer context.AfterFunc(p.alive, func() { _ = far.Close() })()
		w.stragglers.Go(func() { p.carry(far, near) })
		p.carry(near, far)
	})
	return clientEnd
}

// carry forwards bytes. It delivers what it has read even if the sender has gone since.
func (p *process) carry(from, to net.Conn) {
	defer to.Close()
	for buffer := make([]byte, 8<<10); ; {
		n, err := from.Read(buffer)
		if err != nil || p.happens(clientIsCut) {
			return
		}
		if p.happens(bytesAreLate) {
			time.Sleep(p.dice.upTo(longestDelay))
		}
		if time.Sleep(p.outageLeft(noClients)); p.step("carry") != nil {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			_ = from.Close()
			return
		}
	}
}
