package cli

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/pico/pico/server"
)

func parse(t *testing.T, flags ...string) serveCommand {
	t.Helper()
	var parsed commands
	if _, err := newParser(&parsed).Parse(append([]string{"serve"}, flags...)); err != nil {
		t.Fatal(err)
	}
	return parsed.Serve
}

func TestDocsListTheRealFlags(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/reference/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	documented := map[string][2]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `--(.+?)` \\| `(.+?)` \\|(.*?)\\|").FindAllStringSubmatch(string(page), -1) {
		documented[row[1]] = [2]string{row[2], strings.Trim(row[3], " `")}
	}
	// These depend on other flags, so the parser has no default for them.
	const fromMemory = "[From `--memory`](#memory)"
	late := map[string]string{
		"meta-url": server.DefaultMetaURL, "storage": server.DefaultStorageURL, "memory": "[From the container or the machine](#memory)",
		"wal-cache-size": fromMemory, "block-cache-size": fromMemory, "key-map-size": fromMemory,
	}
	actual := map[string][2]string{}
	for _, flag := range newParser(&commands{}).Model.Children[0].Flags {
		actual[flag.Name] = [2]string{strings.Join(flag.Envs, " "), flag.Default + late[flag.Name]}
	}
	if diff := cmp.Diff(actual, documented); diff != "" {
		t.Errorf("(-flags +docs)\n%s", diff)
	}
}

func TestEachClientCommandHasExamplesAndDocs(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/reference/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	model := newParser(&commands{}).Model
	flags := model.Flags
	for _, command := range model.Children[1:] {
		if flags = append(flags, command.Flags...); !strings.Contains(command.Detail, "  pico ") && command.Name != "version" {
			t.Errorf("the help of %s has no example", command.Name)
		}
	}
	for _, flag := range flags {
		if !regexp.MustCompile("--" + flag.Name + "[` ]").Match(page) {
			t.Errorf("the docs lack --%s", flag.Name)
		}
	}
}

func TestVariablesAndFlags(t *testing.T) {
	isolate(t)
	values := map[string]string{
		"meta-url": "sqlite:m.db", "storage": "-2@file://./o", "wal": "file://./w", "wal-budget": "32 MiB/S",
		"listen": "localhost:1", "kafka-listen": "[::1]:2", "admin-listen": ":3", "kafka-advertise": "pico.example:4",
		"no-admin": "true", "insecure-allow-remote": "1", "auto-create-topics": "FALSE",
		"node-id": "5", "default-partitions": "6", "group-initial-rebalance-delay": "3s", "shutdown-timeout-sec": "7",
		"max-request-size": "1000", "memory": "4 GB", "wal-cache-size": "256MiB", "block-cache-size": "1.5 gib",
		"cors-origin": "HTTPS://A.example:443/,http://localhost:3000", "long-poll-timeout-sec": "8", "sse-max-duration-sec": "9",
		"upkeep-interval": "1s", "purge-after": "1h", "delete-grace": "1ms", "offsets-retention": "1m", "key-map-size": "1MiB",
		"cluster-id": "eu-1", "slots": "4", "http-address": "HTTPS://Pico.example/", "routing": "Redirect", "heartbeat-interval-sec": "2", "node-timeout-sec": "6",
		"kafka-internal-listen": ":5", "kafka-internal-advertise": "pico:5",
		"transaction-max-timeout": "15m", "transactional-id-retention": "2h", "max-connections": "10",
		"auth": "Required", "auth-bootstrap-token-file": "t", "sasl-max-session": "1h", "allowed-host": "Pico.example",
		"tls-certificate": "c", "tls-key": "k", "tls-client-ca": "a", "tls-client-name": "CN", "tls-except": "admin, kafka-internal",
	}
	want := serveCommand{
		MetaURL: "sqlite:m.db", Storage: "-2@file://./o", WAL: "file://./w", WALBudget: 32 << 20,
		Listen: "localhost:1", KafkaListen: "[::1]:2", AdminListen: ":3", KafkaAdvertise: "pico.example:4",
		NoAdmin: true, MaxConnections: 10, securityFlags: securityFlags{
			InsecureAllowRemote: true, Auth: "required", AuthBootstrapTokenFile: "t", SASLMaxSession: time.Hour, AllowedHost: []word{"pico.example"},
			TLSCertificate: "c", TLSKey: "k", TLSClientCA: "a", TLSClientName: "cn", TLSExcept: []word{"admin", "kafka-internal"},
		},
		NodeID: 5, DefaultPartitions: 6, GroupInitialRebalanceDelay: 3 * time.Second, ShutdownTimeoutSec: 7,
		MaxRequestSize: 1000, Memory: optionalSize{4e9, true}, WALCacheSize: optionalSize{256 << 20, true}, BlockCacheSize: optionalSize{1536 << 20, true},
		CORSOrigin: []origin{"https://a.example", "http://localhost:3000"}, LongPollTimeoutSec: 8, SSEMaxDurationSec: 9,
		UpkeepInterval: time.Second, PurgeAfter: time.Hour, DeleteGrace: time.Millisecond, OffsetsRetention: time.Minute, KeyMapSize: optionalSize{1 << 20, true},
		LogFormat: textLog,
		ClusterID: "eu-1", Slots: 4, HTTPAddress: baseURL{"https", "pico.example"}, Routing: redirect, HeartbeatIntervalSec: 2, NodeTimeoutSec: 6,
		KafkaInternalListen: ":5", KafkaInternalAdvertise: "pico:5",
		TransactionMaxTimeout: 15 * time.Minute, TransactionalIDRetention: 2 * time.Hour,
	}
	setAll := func(value func(name string) string) {
		for name := range values {
			t.Setenv("PICO_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_")), value(name))
		}
	}
	check := func(what string, got, want serveCommand) {
		t.Helper()
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmp.AllowUnexported(serveCommand{}, optionalSize{})); diff != "" {
			t.Errorf("%s: (-want +got)\n%s", what, diff)
		}
	}

	setAll(func(name string) string { return values[name] })
	check("variables", parse(t), want)

	setAll(func(string) string { return "wrong" })
	var flags []string
	for name, value := range values {
		flags = append(flags, "--"+name+"="+value)
	}
	check("flags over variables", parse(t, flags...), want)

	setAll(func(string) string { return "" })
	defaults := serveCommand{
		Listen: "127.0.0.1:4437", KafkaListen: "127.0.0.1:9092", AdminListen: "127.0.0.1:9090", WALBudget: 16 << 20,
		NodeID: 1, AutoCreateTopics: true, DefaultPartitions: 1, UpkeepInterval: time.Minute, PurgeAfter: 24 * time.Hour, DeleteGrace: 10 * time.Second, OffsetsRetention: 168 * time.Hour,
		LogFormat:      textLog,
		MaxConnections: 50_000, securityFlags: securityFlags{Auth: "off", TLSClientName: "dn"},
		Slots: 1, Routing: "proxy", HeartbeatIntervalSec: 1, NodeTimeoutSec: 5,
		TransactionMaxTimeout: time.Hour, TransactionalIDRetention: 168 * time.Hour,
		ShutdownTimeoutSec: 10, LongPollTimeoutSec: 25, SSEMaxDurationSec: 55,
		MaxRequestSize: 32 << 20,
	}
	check("empty variables", parse(t), defaults)

	defaults.Storage, defaults.AutoCreateTopics = "-2@file://./o", false
	check("other spellings", parse(t, "--storage", "-2@file://./o", "--no-auto-create-topics"), defaults)
}

func TestBadValues(t *testing.T) {
	isolate(t)
	for _, flag := range []string{
		"--listen=4437", "--listen=", "--listen=http://localhost:4437", "--kafka-listen=localhost:70000", "--admin-listen=localhost",
		"--kafka-advertise=0.0.0.0:9092", "--kafka-advertise=pico:0", "--kafka-advertise=PLAINTEXT://pico:9092",
		"--node-id=-1", "--node-id=one", "--default-partitions=0", "--default-partitions=10001",
		"--group-initial-rebalance-delay=3000", "--group-initial-rebalance-delay=-1s", "--shutdown-timeout-sec=0",
		"--max-request-size=1GiB", "--max-request-size=0", "--wal-budget=16", "--wal-budget=1MiB/h", "--wal-cache-size=256", "--wal-cache-size=1,5GiB",
		"--block-cache-size=-1", "--block-cache-size=lots", "--auto-create-topics=maybe", "--auth=on",
		"--auth-bootstrap-token=x", "--tls-except=all", "--tls-client-ca=ca.pem", "--tls-client-name=san", "--allowed-host=http://pico", "--max-connections=0",
		"--cors-origin=example.com", "--cors-origin=https://*.example.com", "--protocol=kafka", "--tls-key=k.pem", "--long-poll-timeout-sec=0",
		"--slots=-1", "--cluster-id=a/b", "--routing=both", "--node-timeout-sec=2", "--kafka-internal-advertise=pico:1",
		"--http-address=0.0.0.0:4437", "--http-address=ftp://pico", "--http-address=http://pico/path", "--http-address=me@pico",
		"--upkeep-interval=0s", "--upkeep-interval=5", "--delete-grace=-1s", "--purge-after=0s", "--default-retention=1y",
	} {
		name, _, _ := strings.Cut(flag, "=")
		wantRefusal(t, exitUsage, []string{flag}, name)
	}
	wantRefusal(t, exitUsage, []string{"--storage", "--no-admin"}, "--storage")
	t.Setenv("PICO_NODE_ID", "one\ntwo\x1b[2J")
	wantRefusal(t, exitUsage, nil, "PICO_NODE_ID")
	wantNoFiles(t)
}

func TestHelpAndVersion(t *testing.T) {
	isolate(t)
	for args, want := range map[string]string{
		"": `Usage: pico <command>`, "serve --help": `Kafka's\s+default\s+is\s+3s`, "version": `^pico \S+ go1\.`,
	} {
		p := launch(t, strings.Fields(args)...)
		<-p.exited
		if p.code != 0 || p.stderr.Len() != 0 || !regexp.MustCompile(want).MatchString(p.stdout.String()) {
			t.Errorf("%q exited with %d: %s%s", args, p.code, &p.stdout, &p.stderr)
		}
	}
	wantNoFiles(t)
}
