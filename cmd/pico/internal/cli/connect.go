package cli

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/pico/pico/client"
)

const (
	defaultEndpoint      = "http://127.0.0.1:4437"
	defaultAdminEndpoint = "http://127.0.0.1:9090"
)

// connection says how to reach a node. It is both a set of flags and a saved profile.
type connection struct {
	Endpoint      string   `json:"endpoint,omitempty" group:"Connection" placeholder:"URL" help:"The node's HTTP API. Default: http://127.0.0.1:4437."`
	AdminEndpoint string   `json:"admin_endpoint,omitempty" group:"Connection" placeholder:"URL" help:"The node's admin API. Default: http://127.0.0.1:9090."`
	Protocol      protocol `json:"protocol,omitempty" group:"Connection" placeholder:"pico|ds" help:"The endpoint's protocol: pico (the default) or ds for Durable Streams."`
	HTTP2         *bool    `json:"http2,omitempty" group:"Connection" name:"http2" help:"Use HTTP/2 even without TLS."`
	Token         string   `json:"token,omitempty" group:"Connection" placeholder:"TOKEN" help:"Send this as a bearer token."`
	TLSCA         string   `json:"tls_ca,omitempty" group:"Connection" name:"tls-ca" placeholder:"FILE" help:"Trust the PEM certificates in this file instead of the system's."`
}

type globals struct {
	connection
	Profile string `group:"Connection" placeholder:"NAME" help:"Take missing connection flags from this profile instead of the default profile."`
}

// over returns c with its empty fields filled in from saved.
func (c connection) over(saved connection) connection {
	return connection{
		Endpoint: cmp.Or(c.Endpoint, saved.Endpoint), AdminEndpoint: cmp.Or(c.AdminEndpoint, saved.AdminEndpoint),
		Protocol: cmp.Or(c.Protocol, saved.Protocol), HTTP2: cmp.Or(c.HTTP2, saved.HTTP2),
		Token: cmp.Or(c.Token, saved.Token), TLSCA: cmp.Or(c.TLSCA, saved.TLSCA),
	}
}

func (g *globals) clientConfig() (client.Config, error) {
	c, err := g.withProfile(func(c connection) string { return c.Endpoint })
	if err != nil {
		return client.Config{}, err
	}
	return c.clientConfig()
}

func (g *globals) adminConfig() (client.Config, error) {
	c, err := g.withProfile(func(c connection) string {
		if g.AdminEndpoint == "" {
			return c.Endpoint // then --endpoint says which node is meant
		}
		return c.AdminEndpoint
	})
	if err != nil {
		return client.Config{}, err
	}
	if node, err := c.clientConfig(); err == nil && c.AdminEndpoint == "" && !isLocal(node.Endpoint.Hostname()) {
		return client.Config{}, usage("--endpoint is on another machine, so give --admin-endpoint too")
	}
	return c.adminConfig()
}

func isLocal(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// withProfile merges the flags with a profile. The function endpoint picks the address that the command will use.
func (g *globals) withProfile(endpoint func(connection) string) (connection, error) {
	file, err := loadProfiles()
	if err != nil {
		return connection{}, err
	}
	var saved connection
	if name := cmp.Or(g.Profile, file.Current); name != "" {
		saved, err = file.find(name)
		if err != nil {
			return connection{}, err
		}
	}
	// The default profile belongs to one node, and its token must not be sent to a different node.
	if g.Profile == "" && endpoint(g.connection) != "" && endpoint(g.connection) != endpoint(saved) {
		saved = connection{}
	}
	return g.over(saved), nil
}

func (c connection) clientConfig() (client.Config, error) {
	return c.configFor("--endpoint", c.Endpoint, defaultEndpoint)
}

func (c connection) adminConfig() (client.Config, error) {
	return c.configFor("--admin-endpoint", c.AdminEndpoint, defaultAdminEndpoint)
}

func (c connection) configFor(flag, typed, byDefault string) (client.Config, error) {
	typed = cmp.Or(strings.TrimSpace(typed), byDefault)
	if !strings.Contains(typed, "://") {
		typed = "http://" + typed
	}
	endpoint, err := url.Parse(typed)
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.Host == "" ||
		endpoint.User != nil || endpoint.RawQuery != "" {
		return client.Config{}, usage("%s must be a URL such as %s, with no user or query", flag, byDefault)
	}
	config := client.Config{
		Endpoint: *endpoint, Durable: c.Protocol == durableStreams, HTTP2: c.HTTP2 != nil && *c.HTTP2, Token: strings.TrimSpace(c.Token),
	}
	if c.TLSCA != "" {
		certificates, err := os.ReadFile(c.TLSCA)
		if err != nil {
			return config, fmt.Errorf("--tls-ca: %w", err)
		}
		config.Roots = x509.NewCertPool()
		if !config.Roots.AppendCertsFromPEM(certificates) {
			return config, usage("--tls-ca: %s has no PEM certificate", c.TLSCA)
		}
	}
	return config, nil
}

// connect runs work with a new client, and then closes the client's connections.
func connect(configure func() (client.Config, error), work func(*client.Client) error) error {
	config, err := configure()
	if err != nil {
		return err
	}
	node := client.New(config)
	defer node.Disconnect()
	return work(node)
}

// withClient runs work with a client of the HTTP API, and prefixes work's error with the topic's name.
func (g *globals) withClient(topic topicPath, work func(*client.Client) error) error {
	return connect(g.clientConfig, func(node *client.Client) error {
		if err := work(node); err != nil {
			return fmt.Errorf("%s: %w", topic, err)
		}
		return nil
	})
}

// retryFor retries for the given time, and tells the user when an outage begins.
func retryFor(process Process, limit time.Duration) client.Retry {
	return client.Retry{For: limit, Notify: func(err error) { process.say("pico: %s; trying again", oneLine(err)) }}
}

type topicArgument struct {
	Topic topicPath `arg:"" help:"The topic, such as /orders/eu."`
}

type partitionArguments struct {
	topicArgument
	Partition *int `short:"p" placeholder:"N" help:"The partition, counting from 0."`
}

func (a partitionArguments) target() client.Target {
	return client.Target{Path: string(a.Topic), Partition: a.Partition}
}

// inspect describes the topic, after checking that it has the partition that --partition names.
func (a partitionArguments) inspect(ctx context.Context, c *client.Client) (client.Info, error) {
	if a.Partition != nil && !c.Durable() {
		info, err := c.Inspect(ctx, client.Target{Path: string(a.Topic)})
		if err != nil {
			return info, err
		}
		if *a.Partition < 0 || *a.Partition >= info.Partitions {
			return info, usage("--partition must be from 0 to %d", info.Partitions-1)
		}
	}
	return c.Inspect(ctx, a.target())
}

// inspectOne is inspect for a command that works on one partition.
func (a partitionArguments) inspectOne(ctx context.Context, c *client.Client) (client.Info, error) {
	info, err := a.inspect(ctx, c)
	if err == nil && a.Partition == nil && info.Partitions > 1 {
		err = usage("the topic has %d partitions; name one with --partition", info.Partitions)
	}
	return info, err
}
