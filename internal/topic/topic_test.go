package topic

import (
	"errors"
	"strings"
	"testing"
)

func TestNames(t *testing.T) {
	for _, c := range []struct {
		path, name string // no name: refused
		kafka      bool
	}{
		{"/orders/eu", "orders.eu", true},
		{"/_schemas", "_schemas", true},
		{"/a//b/", "a..b.", true},
		{"/..", "..", false},
		{"/заказы", "заказы", false},
		{"/" + strings.Repeat("a", 249), strings.Repeat("a", 249), true},
		{"/" + strings.Repeat("a", 250), strings.Repeat("a", 250), false},
		{"/" + strings.Repeat("a", 1025), "", false},
		{"/", "", false},
		{"/a\x00b", "", false},
		{"/\xff", "", false},
	} {
		name, err := NameOfPath(c.path)
		if name != c.name || errors.Is(err, ErrInvalidName) != (c.name == "") || (CheckKafkaName(name) == nil) != c.kafka {
			t.Errorf("%.20q: got %.20q, %v, and for Kafka %v", c.path, name, err, CheckKafkaName(name))
		}
	}
}

func TestConfigs(t *testing.T) {
	for setting, valid := range map[string]bool{
		"retention.ms=9223372036854775807": true,
		"retention.ms= 5\r\n":              true,
		"retention.ms=-2":                  false,
		"retention.ms=1h":                  false,
		"cleanup.policy=compact, delete":   true,
		"cleanup.policy=shred":             false,
		"preallocate=TRUE":                 true,
		"min.cleanable.dirty.ratio=NaN":    false,
		"min.insync.replicas=3":            true,
		"max.message.bytes=2147483648":     false,
		"no.such.config=1":                 false,
	} {
		name, value, _ := strings.Cut(setting, "=")
		err := Configs{name: value}.Check()
		if (err == nil) != valid || err != nil && (!errors.Is(err, ErrInvalidConfig) || !strings.Contains(err.Error(), name)) {
			t.Errorf("%q: got %v", setting, err)
		}
	}
	for name, s := range settings {
		if err := s.check(s.fallback); err != nil {
			t.Errorf("the default of %s: %v", name, err)
		}
	}
	if value, set := (Configs{}).Int(MaxMessageBytes); value != 1048588 || set {
		t.Errorf("got %d, %v", value, set)
	}
}
