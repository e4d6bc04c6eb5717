package consumer

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pico/pico/broker/group/classic"
)

// ErrCannotUpgrade means that a classic group's members cannot be served by this protocol.
var ErrCannotUpgrade = errors.New("the classic group cannot become a consumer group")

// Upgrade is a classic group with members, decoded so that it can become a consumer group.
type Upgrade struct {
	Subscription Subscription // names every topic that a member subscribes to or owns
	group        classic.Snapshot
	metadata     []consumerMetadata // by member; owned has the partitions that the member may be reading
}

// ReadUpgrade decodes the metadata and the assignments of a classic group's members.
func ReadUpgrade(group classic.Snapshot) (Upgrade, error) {
	if group.ProtocolType != ProtocolType {
		return Upgrade{}, fmt.Errorf("%w: its protocol type is %q", ErrCannotUpgrade, group.ProtocolType)
	}
	u, names := Upgrade{group: group}, map[string]bool{}
	for _, m := range group.Members {
		metadata, ok := readMetadata(m.Metadata(group.Protocol))
		// A cooperative member that has no assignment may still read what it said it owned.
		if ok && len(m.Assignment) > 0 {
			metadata.owned, ok = readAssignment(m.Assignment)
		}
		if !ok {
			return Upgrade{}, fmt.Errorf("%w: %s has malformed metadata, or a custom assignor", ErrCannotUpgrade, m.ID)
		}
		u.metadata = append(u.metadata, metadata)
		for _, name := range metadata.Subscription.Names {
			names[name] = true
		}
		for p := range metadata.owned {
			names[p.topic] = true
		}
	}
	u.Subscription.Names = slices.Sorted(maps.Keys(names))
	return u, nil
}

// Group returns the consumer group, given the topics of [Upgrade.Subscription]. Its epoch is the classic group's
// generation, and its members keep their partitions.
func (u Upgrade) Group(config classic.Config, now time.Time, topics []Topic) *Group {
	byName := map[string]Topic{}
	for _, t := range topics {
		byName[t.Name] = t
	}
	g, epoch := New(config), u.group.Generation
	for i, was := range u.group.Members {
		var subscribed []Topic
		for _, name := range u.metadata[i].Subscription.Names {
			if t, exists := byName[name]; exists {
				subscribed = append(subscribed, t)
			}
		}
		var partitions []Partition
		for p := range u.metadata[i].owned {
			// A leader can assign anything, even twice.
			if t := byName[p.topic]; 0 <= p.index && p.index < t.Partitions && !g.members.held[t.partition(p.index).key()] {
				partitions = append(partitions, t.partition(p.index))
			}
		}
		m, target := &member{}, NewAssignment(partitions)
		g.members.update(m, Member{
			ID: was.ID, InstanceID: was.InstanceID, RackID: u.metadata[i].rackID, ClientID: was.ClientID, ClientHost: was.ClientHost,
			SessionTimeout: was.SessionTimeout, RebalanceTimeout: was.RebalanceTimeout, Protocols: was.Protocols,
			Subscription: g.Subscriptions.subscribe(m, u.metadata[i].Subscription, subscribed),
			Epoch:        epoch, PreviousEpoch: epoch, Progress: reconciled, Target: target, Assigned: target.since(epoch),
		})
		g.members.renewSession(now, m)
	}
	header := Header{Epoch: epoch, AssignmentEpoch: epoch}
	// Only a stable group's assignments are complete and current. For any other, the hash is left wrong on purpose, so
	// that the first heartbeat computes new targets.
	if u.group.State == classic.Stable {
		header.TopicsHash = g.Subscriptions.hash
	}
	g.rebalancer.restore(header)
	return g
}

// Downgrade returns the classic group that is to replace this group, once all its members use the classic protocol. The
// members must rebalance unless they already hold every partition, as they do when a static member has come back with
// the classic protocol.
func (g *Group) Downgrade() (_ classic.Snapshot, due bool) {
	if !g.members.onlyClassic() {
		return classic.Snapshot{}, false
	}
	members := g.Describe().Members
	protocol := members[0].Protocols[slices.IndexFunc(members[0].Protocols, g.members.AllSupport)].Name
	group := classic.Snapshot{
		State: classic.Stable, Generation: g.rebalancer.epoch, ProtocolType: ProtocolType, Protocol: protocol, Leader: members[0].ID,
	}
	if g.State() != Stable || g.rebalancer.onlyClassicLeft {
		group.State = classic.CompletingRebalance // a group that is restored in this state rebalances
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
