package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize"

	"github.com/pico/pico/server"
)

const (
	minCacheBytes  = 1 << 20
	minBudgetBytes = 64 << 10
)

var clusterID = regexp.MustCompile(`^(\w[\w-]{0,63})?$`)

type serveCommand struct {
	MetaURL   string `group:"Data" placeholder:"URL" help:"The metadata database: sqlite:PATH, sqlite::memory:, or for a cluster postgres://USER@HOST/DATABASE. Default: sqlite:./data/meta.db, or sqlite::memory: with --storage mem://."`
	Storage   string `group:"Data" placeholder:"URL" help:"The store that holds the records: file://PATH, s3://BUCKET/PREFIX or mem://. Default: file://./objects, or mem:// with a database in memory."`
	WAL       string `group:"Data" placeholder:"URL" help:"One store for the whole write-ahead log. It can also be a postgres:// URL. Default: two lanes with Postgres and a bucket, and otherwise --storage."`
	WALBudget rate   `group:"Data" default:"16MiB" help:"Bytes a second that all nodes together may write to Postgres, in a log with two lanes. The rest go by the bucket. It has no effect with --wal."`

	Listen                 address `group:"Network" default:"127.0.0.1:4437" help:"Address of the HTTP API. Port 0 picks a free one."`
	KafkaListen            address `group:"Network" default:"127.0.0.1:9092" help:"Address for Kafka clients."`
	AdminListen            address `group:"Network" default:"127.0.0.1:9090" help:"Address of the dashboard, the metrics, /health, /ready and the admin API."`
	NoAdmin                bool    `group:"Network" default:"false" help:"Do not listen on the admin address."`
	KafkaAdvertise         address `group:"Network" placeholder:"HOST:PORT" help:"The address advertised to Kafka clients. Default: the address that the client connected to."`
	KafkaInternalListen    address `group:"Network" placeholder:"HOST:PORT" help:"A second address for Kafka clients, on a network where the nodes have different names."`
	KafkaInternalAdvertise address `group:"Network" placeholder:"HOST:PORT" help:"The address advertised to clients of --kafka-internal-listen."`

	securityFlags

	DSListen           address  `group:"HTTP" name:"ds-listen" placeholder:"HOST:PORT" help:"A second HTTP address, which speaks Durable Streams."`
	CORSOrigin         []origin `group:"HTTP" placeholder:"ORIGIN" help:"Let web pages from this origin, such as https://example.com, use the API. * allows every origin."`
	LongPollTimeoutSec int      `group:"HTTP" default:"25" help:"Seconds that a long poll waits for a record."`
	SSEMaxDurationSec  int      `group:"HTTP" default:"55" help:"Seconds after which a response of server-sent events ends. The reader then reconnects and resumes."`

	NodeID               int32   `group:"Cluster" default:"1" help:"This node's id, which is Kafka's broker id. Each node needs its own."`
	ClusterID            string  `group:"Cluster" placeholder:"ID" help:"The cluster id. A new database takes it, and an existing database must match it. Default: a random id."`
	Slots                int     `group:"Cluster" default:"1" help:"This node's weight. Nodes get shards in proportion to their slots."`
	HTTPAddress          baseURL `group:"Cluster" placeholder:"URL" help:"The URL at which other nodes and redirected clients reach this node's HTTP API. Default: the address that it listens on."`
	Routing              routing `group:"Cluster" default:"proxy" help:"What to do with an HTTP request for another node's partition: proxy, or redirect with 307."`
	HeartbeatIntervalSec int     `group:"Cluster" default:"1" help:"Seconds between this node's heartbeats."`
	NodeTimeoutSec       int     `group:"Cluster" default:"5" help:"Seconds without a heartbeat after which other nodes take over a node's shards."`

	AutoCreateTopics           bool          `group:"Kafka" default:"true" negatable:"" help:"Create a topic when a Kafka client asks for it. On by default."`
	DefaultPartitions          int           `group:"Kafka" default:"1" help:"The number of partitions when a Kafka client creates a topic without giving one."`
	GroupInitialRebalanceDelay time.Duration `group:"Kafka" default:"0s" help:"How long a new consumer group waits for more members. Kafka's default is 3s."`
	TransactionMaxTimeout      time.Duration `group:"Kafka" default:"1h" help:"The longest transaction.timeout.ms that a producer may ask for."`
	TransactionalIDRetention   time.Duration `group:"Kafka" default:"168h" help:"How long an unused transactional id is remembered."`

	DefaultRetention time.Duration `group:"Upkeep" default:"0s" help:"The retention of a new topic that does not set its own, such as 168h. 0s keeps records forever."`
	OffsetsRetention time.Duration `group:"Upkeep" default:"168h" help:"How long an empty group keeps its offsets."`
	UpkeepInterval   time.Duration `group:"Upkeep" default:"1m" help:"How often to run retention, expiry, merging and compaction."`
	PurgeAfter       time.Duration `group:"Upkeep" default:"24h" help:"How long deleted records may remain in an object that also holds live records."`
	DeleteGrace      time.Duration `group:"Upkeep" default:"10s" help:"How long to wait before deleting an unused object, so that reads in progress can finish."`
	KeyMapSize       optionalSize  `group:"Upkeep" placeholder:"SIZE" help:"Memory for keys during compaction. If the keys do not fit, compaction takes more passes. Default: an eighth of --memory."`
	AbandonLog       int64         `group:"Upkeep" placeholder:"N" help:"Discard the unreadable part of this write-ahead log, even acknowledged records. Use it only when a failed start tells you to."`

	LogFormat logFormat  `group:"Logs" default:"text" help:"text, or json for one object per line."`
	LogLevel  slog.Level `group:"Logs" default:"info" help:"The lowest level to log: debug, info, warn or error."`

	MaxConnections     int          `group:"Limits" default:"50000" help:"The limit on Kafka connections, on HTTP connections and on concurrent HTTP reads. Each is counted separately."`
	MaxRequestSize     size         `group:"Limits" default:"32MiB" help:"Largest body of an HTTP append."`
	Memory             optionalSize `group:"Limits" placeholder:"SIZE" help:"Memory for the whole node, from which its caches and budgets are sized. Default: three quarters of the container's limit, or a quarter of the machine's memory, or GOMEMLIMIT if that is less."`
	WALCacheSize       optionalSize `group:"Limits" placeholder:"SIZE" help:"Memory for the newest records. Writers wait when it is full. Default: up to a quarter of --memory."`
	BlockCacheSize     optionalSize `group:"Limits" placeholder:"SIZE" help:"Memory for older records, read back from storage. Default: an eighth of --memory, up to 64MiB; with a bucket, at least a sixteenth."`
	ShutdownTimeoutSec int          `group:"Limits" default:"10" help:"Seconds to finish requests and checkpoint after SIGTERM."`
}

// A rule is a condition on flags, with the error message for when it does not hold.
type rule struct {
	holds bool
	text  string
}

func inRange(flag string, value, least, most int) rule {
	return rule{least <= value && value <= most, fmt.Sprintf("%s must be from %d to %d", flag, least, most)}
}

// Validate rejects values that parse but cannot work.
func (c *serveCommand) Validate() error {
	const day = 24 * 60 * 60
	const longestPollSec = 100 // below the client's request timeout of two minutes
	for _, rule := range append([]rule{
		// A value may begin with a hyphen, so a missing one swallows the next flag.
		{!strings.HasPrefix(c.MetaURL, "--"), "--meta-url needs a URL"},
		{!strings.HasPrefix(c.Storage, "--"), "--storage needs a URL"},
		{!strings.HasPrefix(c.WAL, "--"), "--wal needs a URL"},
		{c.Listen != "", "--listen needs HOST:PORT"},
		{c.KafkaListen != "", "--kafka-listen needs HOST:PORT"},
		{c.AdminListen != "" || c.NoAdmin, "--admin-listen needs HOST:PORT; to do without it, use --no-admin"},
		{c.KafkaAdvertise == "" || c.KafkaAdvertise.reachable(), "--kafka-advertise needs a host and a port that clients can connect to"},
		{
			c.KafkaInternalAdvertise == "" || c.KafkaInternalAdvertise.reachable() && c.KafkaInternalListen != "",
			"--kafka-internal-advertise needs a host and a port that clients can connect to, and --kafka-internal-listen",
		},
		{clusterID.MatchString(c.ClusterID), "--cluster-id may have up to 64 letters, digits, - and _"},
		inRange("--slots", c.Slots, 0, server.MaxSlots),
		inRange("--heartbeat-interval-sec", c.HeartbeatIntervalSec, 1, day),
		{
			c.NodeTimeoutSec >= 3*c.HeartbeatIntervalSec && c.NodeTimeoutSec <= 3*day,
			"--node-timeout-sec must be at least three times --heartbeat-interval-sec, and at most three days",
		},
		inRange("--long-poll-timeout-sec", c.LongPollTimeoutSec, 1, longestPollSec),
		inRange("--sse-max-duration-sec", c.SSEMaxDurationSec, 1, day),
		{c.DefaultRetention == 0 || c.DefaultRetention >= time.Millisecond, "--default-retention must be 0s, or at least 1ms"},
		{c.OffsetsRetention >= time.Millisecond, "--offsets-retention must be at least 1ms"},
		{c.UpkeepInterval >= 10*time.Millisecond && c.UpkeepInterval <= 365*24*time.Hour, "--upkeep-interval must be from 10ms to a year"},
		{c.PurgeAfter >= time.Millisecond, "--purge-after must be at least 1ms"},
		{c.DeleteGrace >= time.Millisecond, "--delete-grace must be at least 1ms"},
		{c.KeyMapSize.unsetOrAtLeast(1 << 10), "--key-map-size must be at least 1KiB"},
		{c.NodeID >= 0, "--node-id cannot be negative"},
		inRange("--default-partitions", c.DefaultPartitions, 1, server.MaxPartitions),
		{c.GroupInitialRebalanceDelay >= 0, "--group-initial-rebalance-delay cannot be negative"},
		{c.TransactionMaxTimeout >= time.Millisecond && c.TransactionMaxTimeout <= 24*24*time.Hour, "--transaction-max-timeout must be from 1ms to 576h"},
		{c.TransactionalIDRetention >= time.Millisecond, "--transactional-id-retention must be at least 1ms"},
		{
			c.MaxRequestSize >= 1 && c.MaxRequestSize <= server.MaxRequestBytes,
			fmt.Sprintf("--max-request-size must be from 1 byte to %dMiB", server.MaxRequestBytes>>20),
		},
		{
			c.Memory.unsetOrAtLeast(server.MinMemoryBytes),
			fmt.Sprintf("--memory or PICO_MEMORY must be at least 256MiB, and is %s bytes; write MiB or GiB, since M and G are powers of 1,000",
				humanize.Comma(int64(c.Memory.bytes))),
		},
		{c.WALCacheSize.unsetOrAtLeast(minCacheBytes), "--wal-cache-size must be at least 1MiB"},
		{
			c.WALBudget >= minBudgetBytes,
			"--wal-budget must be at least 64KiB, and needs its unit, as in 16MiB; to keep records out of Postgres, set --wal to the same URL as --storage",
		},
		{c.BlockCacheSize.unsetOrAtLeast(minCacheBytes), "--block-cache-size must be at least 1MiB"},
		inRange("--shutdown-timeout-sec", c.ShutdownTimeoutSec, 1, day),
		{c.MaxConnections >= 1, "--max-connections must be at least 1"},
	}, c.rules()...) {
		if !rule.holds {
			return errors.New(rule.text)
		}
	}
	return nil
}

// Run serves until ctx ends.
func (c *serveCommand) Run(ctx context.Context, process Process, g *globals, line *kong.Context) error {
	// Reject these only when typed as flags: their environment variables may be set for the other commands.
	meant := map[string]string{ //nolint:gosec // names of flags
		"token": "--auth-bootstrap-token-file", "tls-ca": "--tls-client-ca", "endpoint": "--listen", "admin-endpoint": "--admin-listen",
	}
	for _, typed := range line.Path {
		if typed.Flag != nil && !typed.Resolved && meant[typed.Flag.Name] != "" {
			return usage("--%s is for the commands that connect to a node; pico serve has %s", typed.Flag.Name, meant[typed.Flag.Name])
		}
	}
	log := newNodeLog(process.Stderr, c.LogFormat, c.LogLevel)
	return log.end(c.serve(ctx, process, g, log))
}

func (c *serveCommand) serve(ctx context.Context, process Process, g *globals, log nodeLog) error {
	if g.Protocol == durableStreams && c.DSListen != "" {
		return usage("--ds-listen serves Durable Streams beside Pico's protocol, so it cannot be used with --protocol ds")
	}
	security, err := c.config()
	if err != nil {
		return err
	}
	data, err := server.ChooseData(c.MetaURL, c.Storage, c.WAL)
	if err != nil {
		return usageError{err}
	}
	memory, err := server.PlanMemory(server.Memory{
		Total: int64(c.Memory.bytes), LogCache: int64(c.WALCacheSize.bytes), BlockCache: int64(c.BlockCacheSize.bytes),
		KeyMap: int64(c.KeyMapSize.bytes),
	}, process.DefaultMemory, data)
	if err != nil {
		return usageError{err}
	}
	if available := process.AvailableMemory; available > 0 && memory.Total > available {
		log.Warn("The node may use more memory than there is; add memory, or lower --memory and the sizes of the caches",
			"memory", humanize.IBytes(uint64(memory.Total)), "available", humanize.IBytes(uint64(available)))
	}
	// An in-memory store grows with its records, so under a memory limit the collector would run constantly.
	limited := os.Getenv("GOMEMLIMIT") == "" && !data.InMemory()
	if limited {
		process.LimitMemory(memory.GoBytes())
	}
	if data.InBucket() && process.AddThreads != nil {
		process.AddThreads()
	}
	config := server.Config{
		Data:                  data,
		Security:              security,
		MaxConnections:        c.MaxConnections,
		CORSOrigins:           texts(c.CORSOrigin),
		HTTPListen:            string(c.Listen),
		KafkaListen:           string(c.KafkaListen),
		KafkaAdvertise:        string(c.KafkaAdvertise),
		DurableListen:         string(c.DSListen),
		DurableOnly:           g.Protocol == durableStreams,
		LongPollTimeout:       time.Duration(c.LongPollTimeoutSec) * time.Second,
		SSEMaxDuration:        time.Duration(c.SSEMaxDurationSec) * time.Second,
		NodeID:                c.NodeID,
		AutoCreateTopics:      c.AutoCreateTopics,
		DefaultPartitions:     c.DefaultPartitions,
		InitialRebalanceDelay: c.GroupInitialRebalanceDelay,
		MaxRequestBytes:       int64(c.MaxRequestSize),
		Memory:                memory,
		InlineBudget:          int64(c.WALBudget),
		UpkeepInterval:        c.UpkeepInterval,
		DeleteGrace:           c.DeleteGrace,
		PurgeAfter:            c.PurgeAfter,
		DefaultRetention:      c.DefaultRetention,
		OffsetsRetention:      c.OffsetsRetention,
		AbandonLog:            c.AbandonLog,
		ShutdownTimeout:       time.Duration(c.ShutdownTimeoutSec) * time.Second,
		Logger:                log.Logger,

		InternalKafkaListen:    string(c.KafkaInternalListen),
		InternalKafkaAdvertise: string(c.KafkaInternalAdvertise),
		ClusterID:              c.ClusterID,
		HTTPAddress:            url.URL{Scheme: c.HTTPAddress.Scheme, Host: c.HTTPAddress.Host},
		Slots:                  c.Slots,
		Redirect:               c.Routing == redirect,
		HeartbeatInterval:      time.Duration(c.HeartbeatIntervalSec) * time.Second,
		NodeTimeout:            time.Duration(c.NodeTimeoutSec) * time.Second,

		TransactionMaxTimeout:    c.TransactionMaxTimeout,
		TransactionalIDRetention: c.TransactionalIDRetention,

		OnReady: func(at server.Locations) {
			if limited && process.PaceCollector != nil {
				process.PaceCollector() // not earlier, or the garbage of the start would stay in an idle node's memory
			}
			log.announce(at)
		},
	}
	if !c.NoAdmin {
		config.AdminListen = string(c.AdminListen)
	}
	return server.Run(ctx, config)
}
