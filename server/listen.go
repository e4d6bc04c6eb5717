package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"syscall"
)

// freePortAttempts bounds the search for a port that is free on both loopbacks.
const freePortAttempts = 5

type listeners struct{ kafka, internalKafka, http, durable, admin net.Listener }

func (l *listeners) bind(ctx context.Context, config Config) error {
	for _, want := range []struct {
		flag, address string
		listener      *net.Listener
	}{
		{"--kafka-listen", config.KafkaListen, &l.kafka},
		{"--kafka-internal-listen", config.InternalKafkaListen, &l.internalKafka},
		{"--listen", config.HTTPListen, &l.http},
		{"--ds-listen", config.DurableListen, &l.durable},
		{"--admin-listen", config.AdminListen, &l.admin},
	} {
		if want.address == "" {
			continue
		}
		address, err := resolve(want.address, config.Security.Required || config.Security.AllowRemote)
		if err != nil {
			return fmt.Errorf("%s: %w", want.flag, err)
		}
		if *want.listener, err = listen(ctx, address, config.Logger); err != nil {
			return fmt.Errorf("%w; stop the program that has the port, or choose another address with %s", err, want.flag)
		}
	}
	return nil
}

func (l *listeners) close() {
	for _, listener := range []net.Listener{l.kafka, l.internalKafka, l.http, l.durable, l.admin} {
		if listener != nil {
			_ = listener.Close() // a front end that ran has closed it already
		}
	}
}

// resolve settles what will be bound before it is, so that a refused address is
// never open even for a moment.
func resolve(address string, allowRemote bool) (*net.TCPAddr, error) {
	if host, port, _ := net.SplitHostPort(address); strings.EqualFold(host, "localhost") {
		address = "127.0.0.1:" + port
	}
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; give an address of this machine", err)
	}
	if !resolved.IP.IsLoopback() && !allowRemote {
		return nil, fmt.Errorf("%s is beyond loopback, and Pico asks for no credentials; "+
			"use 127.0.0.1, or add --auth required, or --insecure-allow-remote to let in whoever can reach it", address)
	}
	return resolved, nil
}

// listen binds address. With 127.0.0.1 it also binds [::1] where the machine has
// that, since some clients take localhost to mean only the latter.
func listen(ctx context.Context, address *net.TCPAddr, logger *slog.Logger) (net.Listener, error) {
	var network net.ListenConfig
	for attempt := 1; ; attempt++ {
		first, err := network.Listen(ctx, "tcp", address.String())
		if err != nil || !address.IP.Equal(net.IPv4(127, 0, 0, 1)) {
			return first, err
		}
		_, port, _ := net.SplitHostPort(first.Addr().String())
		second, err := network.Listen(ctx, "tcp", "[::1]:"+port)
		switch {
		case err == nil:
			return join(first, second), nil
		case !errors.Is(err, syscall.EADDRINUSE):
			return first, nil
		case address.Port != 0 || attempt == freePortAttempts:
			logger.Warn("another program has this port on [::1], so localhost may lead clients there", "port", port)
			return first, nil
		}
		_ = first.Close()
	}
}

// joined accepts from two listeners as one, under the first one's address.
type joined struct {
	net.Listener
	second    net.Listener
	accepted  chan accepted
	closed    chan struct{}
	closeOnce sync.Once
}

type accepted struct {
	conn net.Conn
	err  error
}

func join(first, second net.Listener) *joined {
	j := &joined{Listener: first, second: second, accepted: make(chan accepted), closed: make(chan struct{})}
	go j.forward(first)
	go j.forward(second)
	return j
}

// forward passes errors on too, and so goes at the pace of the caller's retries.
func (j *joined) forward(from net.Listener) {
	for {
		conn, err := from.Accept()
		select {
		case j.accepted <- accepted{conn, err}:
		case <-j.closed:
			if err == nil {
				_ = conn.Close()
			}
			return
		}
	}
}

func (j *joined) Accept() (net.Conn, error) {
	select {
	case next := <-j.accepted:
		return next.conn, next.err
	case <-j.closed:
		return nil, net.ErrClosed
	}
}

func (j *joined) Close() error {
	j.closeOnce.Do(func() { close(j.closed) })
	return errors.Join(j.Listener.Close(), j.second.Close())
}
