package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// IsURL reports whether a URL names a Postgres database.
func IsURL(url string) bool {
	scheme, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(url)), ":")
	return scheme == "postgres" || scheme == "postgresql"
}

const (
	// DefaultConnections is the size of a pool, unless the URL has pool_max_conns.
	DefaultConnections = 8
	connectTimeout     = 5 * time.Second
	// connectTimeoutOfSeveral is for each of several hosts, as a failover waits for the host that has gone.
	connectTimeoutOfSeveral = 2 * time.Second
)

// libpqVariables maps parameters to the environment variables that libpq reads and pgx does not.
var libpqVariables = map[string]string{
	"hostaddr": "PGHOSTADDR", "gssencmode": "PGGSSENCMODE", "requirepeer": "PGREQUIREPEER", "requiressl": "PGREQUIRESSL",
	"sslcrl": "PGSSLCRL", "sslcrldir": "PGSSLCRLDIR",
	"ssl_min_protocol_version": "PGSSLMINPROTOCOLVERSION", "ssl_max_protocol_version": "PGSSLMAXPROTOCOLVERSION",
}

// ignoredParameters are accepted but ignored, because none affects security. The watchdog does the job of
// tcp_user_timeout. The second line has parameters that providers add for other drivers.
var ignoredParameters = []string{
	"authtype", "gssdelegation", "gsslib", "load_balance_hosts", "sslcompression", "sslkeylogfile", "tcp_user_timeout", "tty",
	"connection_limit", "pgbouncer", "pool_timeout", "supa", "workaround",
}

// unsupportedLogins are libpq's parameters for ways to log in that Pico lacks.
var unsupportedLogins = []string{"oauth_client_id", "oauth_client_secret", "oauth_issuer", "oauth_scope", "scram_client_key", "scram_server_key"}

var (
	// settingOption is a server setting in libpq's options, where a backslash escapes a space.
	settingOption = regexp.MustCompile(`(?:^|\s+)(?:-c\s*|--)([\w.-]+)=((?:\\.|[^\s\\])*)`)
	escapedLetter = regexp.MustCompile(`\\(.)`)
	neonPooler    = regexp.MustCompile(`^(ep-[^.]+)-pooler(\..+\.neon\.tech)$`)
)

// Target is a parsed URL, with the contents of the files that it names.
type Target struct {
	url string
	// Location is the URL without its password. Logs are looked up by it, so its spelling must never change.
	Location    string
	Config      *pgx.ConnConfig
	Connections int
	// settings are server settings. They are applied after login, because a pooler rejects or drops them at login.
	settings map[string]string
	usesIAM  bool
}

// parameters holds the URL's parameters that pgx does not know, and would send to the server.
type parameters map[string]string

// take removes a parameter, and returns its value or else that of its environment variable.
func (p parameters) take(name string) string {
	value, given := p[name]
	delete(p, name)
	if given {
		return value
	}
	return os.Getenv(libpqVariables[name])
}

// takeNumber is [parameters.take] for a whole number, which is 0 if it is not given.
func (p parameters) takeNumber(name string) (int, error) {
	number, err := strconv.Atoi(cmp.Or(p.take(name), "0"))
	if err != nil {
		return 0, fmt.Errorf("%s in the Postgres URL must be a whole number", name)
	}
	return number, nil
}

func isOn(value string) bool {
	return !slices.Contains([]string{"", "0", "false", "off", "no", "disable"}, strings.ToLower(value))
}

// Parse parses a URL. Its errors never quote the URL, which may hold a password.
func Parse(text string) (Target, error) {
	config, err := parseConfig(text)
	if err != nil {
		return Target{}, err
	}
	given := parameters(config.RuntimeParams)
	if schema := cmp.Or(given.take("schema"), given.take("currentSchema")); schema != "" && given["search_path"] == "" {
		given["search_path"] = schema
	}
	target := Target{url: text, Location: locationOf(config), Config: config, Connections: DefaultConnections, settings: given}
	if _, sized := given["pool_max_conns"]; sized {
		if target.Connections, err = given.takeNumber("pool_max_conns"); err != nil || target.Connections < 1 || target.Connections > 1000 {
			return Target{}, errors.New("pool_max_conns in the Postgres URL must be from 1 to 1000")
		}
	}
	target.usesIAM = isOn(given.take("rds_iam")) || config.Password == "" && rdsHost.MatchString(config.Host)
	avoidTransactionPoolers(config)
	if err := cmp.Or(rejectUnsupported(config, given), configureDialing(config, given), configureTLS(config, given, target.usesIAM)); err != nil {
		return Target{}, err
	}
	config.RuntimeParams = takeLoginParameters(given)
	return target, nil
}

func parseConfig(text string) (*pgx.ConnConfig, error) {
	_, rest, _ := strings.Cut(strings.TrimSpace(text), ":")
	// Heroku's guides have this spelling, which is node-postgres's.
	config, err := pgx.ParseConfig("postgres:" + strings.Replace(rest, "sslmode=no-verify", "sslmode=require", 1))
	if err != nil || !strings.HasPrefix(rest, "//") {
		return nil, explainBadURL(err)
	}
	// A URL may have hostaddr and no host. pgx then has a default host, which libpq would not use.
	addresses := cmp.Or(config.RuntimeParams["hostaddr"], os.Getenv("PGHOSTADDR"))
	if addresses != "" && (isSocket(config.Host) || config.Host == "localhost" && !strings.Contains(rest, "localhost")) {
		separator := "?"
		if strings.Contains(rest, "?") {
			separator = "&"
		}
		if config, err = pgx.ParseConfig(config.ConnString() + separator + "host=" + url.QueryEscape(addresses)); err != nil {
			return nil, explainBadURL(err)
		}
	}
	return config, nil
}

// explainBadURL quotes pgx's error only if it is about a parameter or a file. Other errors can hold part of a
// password.
func explainBadURL(err error) error {
	if failure, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		failure.ConnString = ""
		if _, cause, _ := strings.Cut(failure.Error(), ": "); !strings.HasPrefix(cause, "failed to parse as") && !strings.HasPrefix(cause, "invalid port") {
			return fmt.Errorf("the Postgres URL cannot be used: %s", cause)
		}
	}
	return errors.New("the Postgres URL is malformed; " +
		"use postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any @ : / or % in the password written as %40 %3A %2F or %25")
}

func isSocket(host string) bool { return strings.HasPrefix(host, "/") }

func locationOf(c *pgx.ConnConfig) string {
	query := url.Values{}
	u := url.URL{Scheme: "postgres", User: url.User(c.User), Host: net.JoinHostPort(c.Host, strconv.Itoa(int(c.Port))), Path: "/" + c.Database}
	if isSocket(c.Host) {
		u.Host, query = "", url.Values{"host": {c.Host}, "port": {strconv.Itoa(int(c.Port))}}
	}
	if path := c.RuntimeParams["search_path"]; path != "" {
		query.Set("search_path", path)
	}
	u.RawQuery = query.Encode()
	return u.String()
}

// attemptsOf lists the ways to connect, in order: each host, with TLS or without.
func attemptsOf(c *pgx.ConnConfig) []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: c.Host, Port: c.Port, TLSConfig: c.TLSConfig}}, c.Fallbacks...)
}

func setAttempts(c *pgx.ConnConfig, attempts []*pgconn.FallbackConfig) {
	c.Host, c.Port, c.TLSConfig, c.Fallbacks = attempts[0].Host, attempts[0].Port, attempts[0].TLSConfig, attempts[1:]
}

// avoidTransactionPoolers redirects the default URLs of Neon and Supabase, which name a pooler in transaction mode, to
// the address that the provider documents for session mode.
func avoidTransactionPoolers(c *pgx.ConnConfig) {
	attempts := attemptsOf(c)
	for _, a := range attempts {
		a.Host = neonPooler.ReplaceAllString(a.Host, "$1$2")
		if a.TLSConfig != nil {
			a.TLSConfig.ServerName = neonPooler.ReplaceAllString(a.TLSConfig.ServerName, "$1$2")
		}
		if a.Port == 6543 && (strings.HasSuffix(a.Host, ".pooler.supabase.com") || strings.HasSuffix(a.Host, ".supabase.co")) {
			a.Port = 5432
		}
	}
	setAttempts(c, attempts)
}

func rejectUnsupported(c *pgx.ConnConfig, given parameters) error {
	for _, name := range ignoredParameters {
		given.take(name)
	}
	for _, name := range unsupportedLogins {
		if given.take(name) != "" {
			return fmt.Errorf("%s in the Postgres URL is not supported; log in with a password, a client certificate or rds_iam=true", name)
		}
	}
	usesSocket := slices.ContainsFunc(attemptsOf(c), func(a *pgconn.FallbackConfig) bool { return isSocket(a.Host) })
	switch {
	case !slices.Contains([]string{"", "disable", "prefer"}, given.take("gssencmode")):
		return errors.New("gssencmode in the Postgres URL must be disable or prefer, as Pico has no GSSAPI encryption; use sslmode=verify-full")
	case given.take("requirepeer") != "" && usesSocket: // libpq ignores it over TCP
		return errors.New("requirepeer in the Postgres URL is not supported; remove it, and guard the socket by its folder's permissions")
	case isOn(given.take("replication")):
		return errors.New("replication in the Postgres URL asks for a connection that cannot run Pico's queries; remove it")
	}
	return nil
}

func configureDialing(c *pgx.ConnConfig, given parameters) error {
	hosts := slices.CompactFunc(attemptsOf(c), func(a, b *pgconn.FallbackConfig) bool { return a.Host == b.Host && a.Port == b.Port })
	if len(hosts) > 1 {
		c.ConnectTimeout = cmp.Or(c.ConnectTimeout, connectTimeoutOfSeveral)
		if c.ValidateConnect == nil {
			c.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
		}
	}
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, connectTimeout)

	idle, idleErr := given.takeNumber("keepalives_idle")
	interval, intervalErr := given.takeNumber("keepalives_interval")
	count, countErr := given.takeNumber("keepalives_count")
	dialer := &net.Dialer{KeepAlive: -1, KeepAliveConfig: net.KeepAliveConfig{
		Enable: given.take("keepalives") != "0", Idle: time.Duration(idle) * time.Second, Interval: time.Duration(interval) * time.Second, Count: count,
	}}
	c.DialFunc = dialer.DialContext
	return cmp.Or(idleErr, intervalErr, countErr, useHostAddresses(c, hosts, given.take("hostaddr")))
}

// useHostAddresses dials the hosts at the addresses in list. TLS and the password file still use the host names.
func useHostAddresses(c *pgx.ConnConfig, hosts []*pgconn.FallbackConfig, list string) error {
	if list == "" {
		return nil
	}
	addresses, byName := strings.Split(list, ","), map[string][]string{}
	if len(hosts) > 1 && len(hosts) != len(addresses) {
		return errors.New("hostaddr in the Postgres URL must have an address for each host")
	}
	for i, address := range addresses {
		if name := hosts[min(i, len(hosts)-1)].Host; net.ParseIP(address) != nil {
			byName[name] = append(byName[name], address)
		} else if address != "" {
			return errors.New("hostaddr in the Postgres URL must be an IP address; a name goes in host")
		}
	}
	lookUp := c.LookupFunc
	c.LookupFunc = func(ctx context.Context, name string) ([]string, error) {
		if known := byName[name]; known != nil {
			return known, nil
		}
		return lookUp(ctx, name)
	}
	return nil
}

// takeLoginParameters removes and returns the parameters that must be sent at login. Only server settings remain.
func takeLoginParameters(given parameters) map[string]string {
	options := given.take("options")
	for _, match := range slices.Backward(settingOption.FindAllStringSubmatch(options, -1)) {
		name := strings.ReplaceAll(match[1], "-", "_")
		if _, overridden := given[name]; !overridden {
			given[name] = escapedLetter.ReplaceAllString(match[2], "$1")
		}
	}
	if given["client_encoding"] == "auto" { // which only libpq understands
		given.take("client_encoding")
	}
	login := map[string]string{"application_name": cmp.Or(given.take("application_name"), given.take("fallback_application_name"), "pico")}
	// A provider's proxy may route by the rest, as Neon's does by endpoint=NAME.
	if rest := strings.TrimSpace(settingOption.ReplaceAllString(options, "")); rest != "" {
		login["options"] = rest
	}
	return login
}
