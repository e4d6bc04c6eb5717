package lookup

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
)

// Operations returns a bit for each operation that who may do on a resource.
func Operations(who auth.Principal, r auth.Resource) (bits int32) {
	if r == auth.Cluster() && !who.May(auth.Describe, r) {
		return 0
	}
	for _, operation := range r.Kind.Operations() {
		if who.May(operation, r) {
			bits |= 1 << operation
		}
	}
	return bits
}

// ConfigSource returns the source to show for a config, and whether to show it as read-only. A migration's configs
// are shown as static, so that tools which reconcile or copy a topic's configs leave them alone.
func ConfigSource(view config.View, name string) (_ kmsg.ConfigSource, readOnly bool) {
	if config.IsMigration(name) {
		return kmsg.ConfigSourceStaticBrokerConfig, true
	}
	_, source := view.Lookup(name)
	return kmsg.ConfigSource(source), view.Table[name].ReadOnly
}
