package config

import (
	"errors"
	"strings"
	"testing"
)

func TestTopicConfigs(t *testing.T) {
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
		err := CheckTopic(Values{name: value})
		if (err == nil) != valid || err != nil && (!errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), name)) {
			t.Errorf("%q: got %v", setting, err)
		}
	}
}

func TestEachDefaultIsAsKafkaShowsIt(t *testing.T) {
	for _, table := range []Table{Topics, Brokers, Groups} {
		for name, s := range table {
			if name == MirrorSource || name == TopicID { // they are shown only when set
				continue
			}
			if shown, err := s.parse(s.Default); err != nil || shown != s.Default {
				t.Errorf("the default of %s is %q, and is shown as %q, %v", name, s.Default, shown, err)
			}
		}
	}
}

func TestATopicsValueComesBeforeTheClusters(t *testing.T) {
	v := OfTopic(Values{RetentionMs: " 5 "}, []Layer{{FromCluster, Values{"log.retention.ms": "6", "log.retention.bytes": "7"}}})
	if got, want := [3]int64{v.Int(RetentionMs), v.Int(RetentionBytes), v.Int(MaxMessageBytes)}, [3]int64{5, 7, 1048588}; got != want {
		t.Errorf("got %d, want %d", got, want)
	}
}
