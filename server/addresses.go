package server

import (
	"cmp"
	"crypto/tls"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/pico/pico/broker/cluster"
)

// Locations says where a node listens and keeps its data. One that it lacks is empty.
type Locations struct {
	Kafka, InternalKafka   string // host:port
	HTTP, Durable, Admin   string // URLs
	Storage, Log, Metadata string
}

func (s *server) places(n *node) Locations {
	l := s.listeners
	places := Locations{
		Kafka: l.kafka.Addr().String(), HTTP: urlOf(l.http, s.tlsOf(httpListener)), Durable: urlOf(l.durable, s.tlsOf(httpListener)), Admin: urlOf(l.admin, s.tlsOf(adminListener)),
		Storage: n.stores.data.Info().URL, Metadata: n.db.Location(),
	}
	if l.internalKafka != nil {
		places.InternalKafka = l.internalKafka.Addr().String()
	}
	if n.stores.log != nil {
		places.Log = n.stores.log.Info().URL
	}
	return places
}

func urlOf(listener net.Listener, security *tls.Config) string {
	if listener == nil {
		return ""
	}
	return schemeOf(security) + "://" + listener.Addr().String()
}

func schemeOf(security *tls.Config) string {
	if security != nil {
		return "https"
	}
	return "http"
}

// addresses is what the other nodes tell clients of this one. A second HTTP listener has the
// host of the first.
func (s *server) addresses() cluster.Addresses {
	c, l := s.config, s.listeners
	a := cluster.Addresses{Kafka: cmp.Or(c.KafkaAdvertise, reachable(l.kafka))}
	if l.internalKafka != nil {
		a.InternalKafka = cmp.Or(c.InternalKafkaAdvertise, reachable(l.internalKafka))
	}
	first := url.URL{Scheme: schemeOf(s.tlsOf(httpListener)), Host: reachable(cmp.Or(l.http, l.durable))}
	if c.HTTPAddress.Host != "" {
		first.Scheme, first.Host = cmp.Or(c.HTTPAddress.Scheme, first.Scheme), c.HTTPAddress.Host
	}
	switch {
	case l.http == nil:
		a.Durable = first.String()
	case l.durable == nil:
		a.HTTP = first.String()
	default:
		a.HTTP, a.Durable = first.String(), schemeOf(s.tlsOf(httpListener))+"://"+reachable(l.durable)
		if c.HTTPAddress.Host != "" {
			a.Durable = schemeOf(s.tlsOf(httpListener)) + "://" + net.JoinHostPort(first.Hostname(), strconv.Itoa(portOf(l.durable)))
		}
	}
	return a
}

// tlsHosts lists the hosts in the node's addresses that have TLS, and those of them that it advertises.
// A node that is alone advertises only what its flags give.
func (s *server) tlsHosts(alone bool) (all, advertised []string) {
	c, a := s.config, s.addresses()
	_, web, _ := strings.Cut(cmp.Or(a.HTTP, a.Durable), "://")
	for _, l := range []struct{ name, address, flag string }{
		{httpListener, web, c.HTTPAddress.Host},
		{kafkaListener, a.Kafka, c.KafkaAdvertise},
		{internalKafkaListener, a.InternalKafka, c.InternalKafkaAdvertise},
	} {
		if l.address == "" || s.tlsOf(l.name) == nil {
			continue
		}
		host := (&url.URL{Host: l.address}).Hostname()
		if all = append(all, host); !alone || l.flag != "" {
			advertised = append(advertised, host)
		}
	}
	return all, advertised
}

// reachable puts the machine's name in place of a wildcard.
func reachable(listener net.Listener) string {
	host, port, _ := net.SplitHostPort(listener.Addr().String())
	if name, err := os.Hostname(); err == nil && net.ParseIP(host).IsUnspecified() {
		host = name
	}
	return net.JoinHostPort(host, port)
}

// portOf is 0 for no listener.
func portOf(listener net.Listener) int {
	if listener != nil {
		if address, ok := listener.Addr().(*net.TCPAddr); ok {
			return address.Port
		}
	}
	return 0
}
