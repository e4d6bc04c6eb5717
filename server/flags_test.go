package server

import (
	"testing"
	"time"

	"github.com/pico/pico/broker/config"
)

func TestFlagsShowAsKafkasConfigs(t *testing.T) {
	flags := Config{
		KafkaListen: "127.0.0.1:9092", KafkaAdvertise: "localhost:19092", InternalKafkaListen: "127.0.0.1:9093",
		MaxConnections: 7, DefaultRetention: time.Hour, TransactionalIDRetention: 365 * 24 * time.Hour,
		Security: Security{Required: true, MaxSession: time.Minute, Certificate: "node.pem", Plain: []string{internalKafkaListener}},
	}
	view := config.View{Table: config.Brokers, Brokers: []config.Layer{{Source: config.FromFlag, Values: flags.asKafkaConfigs()}}}
	for name, want := range map[string]string{
		"connections.max.reauth.ms":      "60000",
		"max.connections":                "7",
		"log.retention.ms":               "3600000",
		"transactional.id.expiration.ms": "2147483647",
		"advertised.listeners":           "PUBLIC://localhost:19092,INTERNAL://127.0.0.1:9093",
		"listener.security.protocol.map": "PUBLIC:SASL_SSL,INTERNAL:SASL_PLAINTEXT",
	} {
		if _, known := config.Brokers[name]; !known {
			t.Errorf("a broker has no %s", name)
		} else if got := view.Text(name); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}
