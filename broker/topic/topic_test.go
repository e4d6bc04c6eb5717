package topic

import (
	"errors"
	"strings"
	"testing"
)

func TestNames(t *testing.T) {
	for _, c := range []struct {
		path, name string // an empty name means that the path is rejected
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
