package config

import (
	"fmt"
	"strconv"
)

// The topic configs of a migration, which Kafka lacks. Only an administrator sets them.
const (
	// MirrorSource names the cluster that a topic is being copied from. It is given at creation,
	// and its removal opens the topic to producers.
	MirrorSource = "pico.mirror.source"
	// TopicID is the id that a new topic is to have. It is not stored.
	TopicID = "pico.topic.id"
	// EpochBase is added to every leader epoch of the topic. It only rises, and only while the topic is copied.
	EpochBase = "pico.leader.epoch.base"
)

var migration = Table{
	MirrorSource: {Kind: matching(`[!-~]{1,255}`, "a cluster's id")},
	TopicID:      {Kind: matching(`[\w-]{21}[AQgw]`, "a topic id as Kafka prints it")},
	EpochBase:    {Default: "0", Kind: whole(intType, 0, 1<<30)},
}

// IsMigration reports whether a topic config is one of a migration's.
func IsMigration(name string) bool {
	_, is := migration[name]
	return is
}

// Migration returns those of the values that are a migration's.
func (v Values) Migration() Values {
	own := Values{}
	for name := range migration {
		if value, set := v[name]; set {
			own[name] = value
		}
	}
	return own
}

// Mirroring reports whether the topic of these values is being copied from another cluster.
func (v Values) Mirroring() bool { return v[MirrorSource] != "" }

// EpochBase is that of the topic of these values.
func (v Values) EpochBase() int32 {
	if v[EpochBase] == "" {
		return 0
	}
	base, _ := strconv.Atoi(OfTopic(v, nil).Text(EpochBase)) // it has been checked
	return int32(base)                                       //nolint:gosec // and so has its range
}

// CheckTopicChange refuses what cannot be done to a topic that exists.
func CheckTopicChange(from, to Values) error {
	switch {
	case to[TopicID] != "":
		return fmt.Errorf("%w: %s is only for a new topic", ErrInvalid, TopicID)
	case to.Mirroring() && to[MirrorSource] != from[MirrorSource]:
		return fmt.Errorf("%w: %s can only be given to a new topic, or removed", ErrInvalid, MirrorSource)
	case to.EpochBase() < from.EpochBase():
		return fmt.Errorf("%w: %s can only rise", ErrInvalid, EpochBase)
	case to.EpochBase() != from.EpochBase() && !from.Mirroring(): // appends in flight would get the two out of order
		return fmt.Errorf("%w: %s changes only while the topic is being migrated", ErrInvalid, EpochBase)
	}
	return nil
}
