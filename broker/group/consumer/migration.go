package consumer

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pico/pico/broker/group/classic"
)

// ErrCannotUpgrade means that a classic group's members cannot be served by this protocol.
var ErrCannotUpgrade = errors.New("the classic group cannot become a consumer group")

// Upgrade is a classic group with members, read so that it can become a consumer group.
type Upgrade struct {
	group  classic.Snapshot
	offers []offer // by member, with what it may be reading as owned
}

// ReadUpgrade reads what the members of a classic group have told each other.
func ReadUpgrade(group classic.Snapshot) (Upgrade, error) {
	if group.ProtocolType != ProtocolType {
		return Upgrade{}, fmt.Errorf("%w: its protocol type is %q", ErrCannotUpgrade, group.ProtocolType)
	}
	u := Upgrade{group: group}
	for _, m := range group.Members {
		o, ok := readOffer(m.Metadata(group.Protocol))
		// A cooperative member that has no assignment may still read what it said it owned.
		if ok && len(m.Assignment) > 0 {
			o.owned, ok = readAssignment(m.Assignment)
		}
		if !ok {
			return Upgrade{}, fmt.Errorf("%w: %s has malformed metadata, or a custom assignor", ErrCannotUpgrade, m.ID)
		}
		u.offers = append(u.offers, o)
	}
	return u, nil
}

// Subscription names every topic that a member asks for or has.
func (u Upgrade) Subscription() (all Subscription) {
	names := map[string]bool{}
	for _, o := range u.offers {
		for _, name := range o.Subscription.Names {
			names[name] = true
		}
		for p := range o.owned {
			names[p.topic] = true
		}
	}
	for name := range names {
		all.Names = append(all.Names, name)
	}
	slices.Sort(all.Names)
	return all
}

// Group returns the consumer group, given the topics of [Upgrade.Subscription]. Its
// epoch is the classic group's generation, and its members keep their partitions.
func (u Upgrade) Group(config classic.Config, now time.Time, topics []Topic) *Group {
	byName := map[string]Topic{}
	for _, t := range topics {
		byName[t.Name] = t
	}
	g, epoch := New(config), u.group.Generation
	for i, was := range u.group.Members {
		var subscribed []Topic
		for _, name := range u.offers[i].Subscription.Names {
			if t, exists := byName[name]; exists {
				subscribed = append(subscribed, t)
			}
		}
		var partitions []Partition
		for p := range u.offers[i].owned {
			// A leader can assign anything, even twice.
			if t := byName[p.topic]; 0 <= p.index && p.index < t.Partitions && !g.held[t.partition(p.index).key()] {
				partitions = append(partitions, t.partition(p.index))
			}
		}
		m, target := &member{}, NewAssignment(partitions)
		g.update(m, Member{
			ID: was.ID, InstanceID: was.InstanceID, RackID: u.offers[i].rackID, ClientID: was.ClientID, ClientHost: was.ClientHost,
			SessionTimeout: was.SessionTimeout, RebalanceTimeout: was.RebalanceTimeout, Protocols: was.Protocols,
			Subscription: g.subscribe(m, u.offers[i].Subscription, subscribed),
			Epoch:        epoch, PreviousEpoch: epoch, Progress: settled, Target: target, Assigned: target.since(epoch),
		})
		g.renewSession(now, m)
	}
	g.epoch, g.assignmentEpoch = epoch, epoch
	// Unless its assignments were whole and current, the hash is left wrong, which
	// makes the first heartbeat compute new ones.
	if u.group.State == classic.Stable {
		g.topicsHash = g.topics.hash
	}
	return g
}

// Downgrade returns the classic group that this one is to become, once all its members
// speak that protocol. They must rebalance unless they have every partition
// between them, as when a static member comes back in that protocol.
func (g *Group) Downgrade() (_ classic.Snapshot, due bool) {
	if !g.onlyClassic() {
		return classic.Snapshot{}, false
	}
	members := g.Describe().Members
	protocol := members[0].Protocols[slices.IndexFunc(members[0].Protocols, g.allSupport)].Name
	group := classic.Snapshot{
		State: classic.Stable, Generation: g.epoch, ProtocolType: ProtocolType, Protocol: protocol, Leader: members[0].ID,
	}
	if g.State() != Stable || g.deserted {
		group.State = classic.CompletingRebalance // from which a restored group starts again
	}
	for _, m := range members {
		next := classic.Member{
			ID: m.ID, InstanceID: m.InstanceID, ClientID: m.ClientID, ClientHost: m.ClientHost,
			SessionTimeout: m.SessionTimeout, RebalanceTimeout: m.RebalanceTimeout, Protocols: m.Protocols,
		}
		next.Assignment = m.Holdings().encode(next.Metadata(protocol))
		group.Members = append(group.Members, next)
	}
	return group, true
}
