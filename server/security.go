package server

import (
	"crypto/tls"
	"net"
	"os"
	"slices"
	"time"
)

// The listeners, as [Security.Plain] names them.
const (
	kafkaListener         = "kafka"
	internalKafkaListener = "kafka-internal"
	httpListener          = "http"
	adminListener         = "admin"
)

// ListenerNames lists those.
func ListenerNames() []string {
	return []string{kafkaListener, internalKafkaListener, httpListener, adminListener}
}

// Security says who gets in.
type Security struct {
	Required  bool
	Bootstrap string // a token, or empty
	// MaxSession is how long a SASL login lasts, or 0.
	MaxSession time.Duration

	// These two matter only with auth off.
	AllowRemote  bool
	AllowedHosts []string

	// Certificate, Key and ClientCA are PEM files, or empty. The Plain listeners do without them.
	Certificate, Key, ClientCA string
	Plain                      []string
	// ByCommonName names a client by that part of its certificate's subject.
	ByCommonName bool
}

// tlsOf is nil for a listener that has none.
func (s *server) tlsOf(listener string) *tls.Config {
	switch {
	case s.certificates == nil || slices.Contains(s.config.Security.Plain, listener):
		return nil
	case listener == kafkaListener || listener == internalKafkaListener:
		return s.certificates.withClients()
	default:
		return s.certificates.withoutClients()
	}
}

// allowedHosts adds the names by which the other nodes know this one.
func (c Config) allowedHosts() []string {
	own, _ := os.Hostname() // with none, there is nothing to add
	return append([]string{own, c.HTTPAddress.Hostname()}, c.Security.AllowedHosts...)
}

// warnOfPlainListeners is for a node whose clients would send their secrets over a network in the clear.
func (s *server) warnOfPlainListeners() {
	l := s.listeners
	names := []string{kafkaListener, internalKafkaListener, httpListener, httpListener, adminListener}
	for i, listener := range []net.Listener{l.kafka, l.internalKafka, l.http, l.durable, l.admin} {
		if name := names[i]; listener != nil && s.config.Security.Required && s.tlsOf(name) == nil {
			if address, ok := listener.Addr().(*net.TCPAddr); ok && !address.IP.IsLoopback() {
				s.config.Logger.Warn("Credentials will cross the network with no TLS; see --tls-certificate", "listener", name)
			}
		}
	}
}
