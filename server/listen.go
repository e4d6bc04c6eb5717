package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/pico/pico/broker/cluster"
)

// freePortAttempts limits the search for a port that is free on both loopbacks.
const freePortAttempts = 5

// The names of the listeners, as [Security.Plain] gives them.
const (
	kafkaListener         = "kafka"
	internalKafkaListener = "kafka-internal"
	httpListener          = "http"
	adminListener         = "admin"
)

// ListenerNames lists the names that [Security.Plain] can have.
func ListenerNames() []string {
	return []string{kafkaListener, internalKafkaListener, httpListener, adminListener}
}

// listeners are a node's sockets, with the addresses and the TLS under which they are reached. A socket may be nil.
type listeners struct {
	config                                     Config
	certificates                               *certificates // nil without TLS
	kafka, internalKafka, http, durable, admin net.Listener
}

func (l *listeners) bind(ctx context.Context) error {
	c := l.config
	for _, want := range []struct {
		name, flag, address string
		listener            *net.Listener
	}{
		{kafkaListener, "--kafka-listen", c.KafkaListen, &l.kafka},
		{internalKafkaListener, "--kafka-internal-listen", c.InternalKafkaListen, &l.internalKafka},
		{httpListener, "--listen", c.HTTPListen, &l.http},
		{httpListener, "--ds-listen", c.DurableListen, &l.durable},
		{adminListener, "--admin-listen", c.AdminListen, &l.admin},
	} {
		if want.address == "" {
			continue
		}
		address, err := resolve(want.address, c.Security.Required || c.Security.AllowRemote)
		if err != nil {
			return flagError(want.flag, err)
		}
		*want.listener, err = listen(ctx, address, c.Logger)
		if err != nil {
			return fmt.Errorf("%w; stop the program that has the port, or choose another address with %s", err, want.flag)
		}
		if c.Security.Required && l.tlsOf(want.name) == nil && !address.IP.IsLoopback() {
			c.Logger.Warn("Credentials will cross the network with no TLS; see --tls-certificate", "listener", want.name)
		}
	}
	return nil
}

func (l *listeners) close() {
	for _, listener := range []net.Listener{l.kafka, l.internalKafka, l.http, l.durable, l.admin} {
		if listener != nil {
			_ = listener.Close() // a protocol server that ran has closed it already
		}
	}
}

// tlsOf returns nil for a listener without TLS. Only the Kafka listeners ask for client certificates.
func (l *listeners) tlsOf(name string) *tls.Config {
	switch {
	case l.certificates == nil || slices.Contains(l.config.Security.Plain, name):
		return nil
	case l.config.Security.ClientCA != "" && (name == kafkaListener || name == internalKafkaListener):
		return l.certificates.withClients()
	}
	return l.certificates.withoutClients()
}

// resolve checks an address before it is bound, so that a rejected address is never open even for a moment.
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

// listen binds address. For 127.0.0.1 it also binds [::1] if the machine has that address, because some clients resolve
// localhost only to [::1].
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

// joined accepts from two listeners, and reports the first listener's address.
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

// forward passes errors on too, so a failing listener is retried only as fast as the caller retries Accept.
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

func (l *listeners) urlOf(listener net.Listener, name string) string {
	if listener == nil {
		return ""
	}
	return l.schemeOf(name) + "://" + listener.Addr().String()
}

func (l *listeners) schemeOf(name string) string {
	if l.tlsOf(name) != nil {
		return "https"
	}
	return "http"
}

// addresses returns the addresses that other nodes give clients for this node. A second HTTP listener has the same host
// as the first.
func (l *listeners) addresses() cluster.Addresses {
	c, scheme := l.config, l.schemeOf(httpListener)
	a := cluster.Addresses{Kafka: cmp.Or(c.KafkaAdvertise, reachable(l.kafka))}
	if l.internalKafka != nil {
		a.InternalKafka = cmp.Or(c.InternalKafkaAdvertise, reachable(l.internalKafka))
	}
	first := url.URL{Scheme: scheme, Host: reachable(cmp.Or(l.http, l.durable))}
	if c.HTTPAddress.Host != "" {
		first.Scheme, first.Host = cmp.Or(c.HTTPAddress.Scheme, first.Scheme), c.HTTPAddress.Host
	}
	switch {
	case l.http == nil:
		a.Durable = first.String()
	case l.durable == nil:
		a.HTTP = first.String()
	default:
		a.HTTP, a.Durable = first.String(), scheme+"://"+reachable(l.durable)
		if c.HTTPAddress.Host != "" {
			_, port, _ := net.SplitHostPort(l.durable.Addr().String())
			a.Durable = scheme + "://" + net.JoinHostPort(first.Hostname(), port)
		}
	}
	return a
}

// tlsHosts returns the hosts at which the node is reached with TLS, and those of them that it advertises. A node that
// is alone advertises only the hosts that its flags give.
func (l *listeners) tlsHosts(alone bool) (all, advertised []string) {
	c, a := l.config, l.addresses()
	_, web, _ := strings.Cut(cmp.Or(a.HTTP, a.Durable), "://")
	for _, at := range []struct{ name, address, flag string }{
		{httpListener, web, c.HTTPAddress.Host},
		{kafkaListener, a.Kafka, c.KafkaAdvertise},
		{internalKafkaListener, a.InternalKafka, c.InternalKafkaAdvertise},
	} {
		if at.address == "" || l.tlsOf(at.name) == nil {
			continue
		}
		host := (&url.URL{Host: at.address}).Hostname()
		all = append(all, host)
		if !alone || at.flag != "" {
			advertised = append(advertised, host)
		}
	}
	return all, advertised
}

// reachable returns a listener's address, with the machine's host name in place of a wildcard such as 0.0.0.0.
func reachable(listener net.Listener) string {
	host, port, _ := net.SplitHostPort(listener.Addr().String())
	if name, err := os.Hostname(); err == nil && net.ParseIP(host).IsUnspecified() {
		host = name
	}
	return net.JoinHostPort(host, port)
}
