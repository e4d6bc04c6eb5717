package config

// The group configs that Pico uses.
const (
	HeartbeatIntervalMs = "consumer.heartbeat.interval.ms"
	SessionTimeoutMs    = "consumer.session.timeout.ms"
)

// The bounds are the defaults of Kafka's brokers.
var (
	assignmentInterval = whole(intType, 0, 15_000)
	heartbeatInterval  = whole(intType, 5000, 15_000)
	sessionTimeout     = whole(intType, 45_000, 60_000)
)

// Groups has every group config that Kafka knows.
var Groups = Table{
	HeartbeatIntervalMs: setting("5000", heartbeatInterval, "group."+HeartbeatIntervalMs),
	SessionTimeoutMs:    setting("45000", sessionTimeout, "group."+SessionTimeoutMs),

	// These are accepted but ignored.
	"consumer.assignment.interval.ms":           setting("1000", assignmentInterval, "group.consumer.assignment.interval.ms"),
	"errors.deadletterqueue.copy.record.enable": setting("false", boolean, "errors.deadletterqueue.copy.record.enable"),
	"errors.deadletterqueue.topic.name":         setting("", text, "errors.deadletterqueue.topic.name"),
	"share.assignment.interval.ms":              setting("1000", assignmentInterval, "group.share.assignment.interval.ms"),
	"share.auto.offset.reset":                   setting("latest", offsetReset, "share.auto.offset.reset"),
	"share.delivery.count.limit":                setting("5", whole(intType, 2, 10), "group.share.delivery.count.limit"),
	"share.heartbeat.interval.ms":               setting("5000", heartbeatInterval, "group.share.heartbeat.interval.ms"),
	"share.isolation.level":                     setting("read_uncommitted", oneOf("read_committed", "read_uncommitted"), "share.isolation.level"),
	"share.partition.max.record.locks":          setting("2000", whole(intType, 100, 4000), "group.share.partition.max.record.locks"),
	"share.record.lock.duration.ms":             setting("30000", whole(intType, 15_000, 60_000), "group.share.record.lock.duration.ms"),
	"share.renew.acknowledge.enable":            setting("true", boolean, "share.renew.acknowledge.enable"),
	"share.session.timeout.ms":                  setting("45000", sessionTimeout, "group.share.session.timeout.ms"),
	"streams.assignment.interval.ms":            setting("1000", assignmentInterval, "group.streams.assignment.interval.ms"),
	"streams.assignor.name":                     setting("sticky", oneOf("sticky"), "group.streams.assignors"),
	"streams.heartbeat.interval.ms":             setting("5000", heartbeatInterval, "group.streams.heartbeat.interval.ms"),
	"streams.initial.rebalance.delay.ms":        setting("3000", intFrom(0), "group.streams.initial.rebalance.delay.ms"),
	"streams.num.standby.replicas":              setting("0", whole(intType, 0, 2), "group.streams.num.standby.replicas"),
	"streams.rack.aware.assignment.tags":        setting("", distinctNames, "group.streams.rack.aware.assignment.tags"),
	"streams.session.timeout.ms":                setting("45000", sessionTimeout, "group.streams.session.timeout.ms"),
}

var offsetReset = matching(`latest|earliest|by_duration:P[0-9DTHMS.]+`, "latest, earliest or by_duration: and a duration such as PT1H")

// OfGroup returns the view of a group's settings.
func OfGroup(own Values) View { return View{Table: Groups, Own: Layer{FromGroup, own}} }
