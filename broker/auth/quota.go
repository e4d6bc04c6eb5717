package auth

import (
	"context"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
)

// The quotas that Pico enforces, in bytes a second. Kafka's other quotas are accepted but ignored.
const (
	ProducerByteRate = "producer_byte_rate"
	ConsumerByteRate = "consumer_byte_rate"

	connectionRate = "connection_creation_rate"
)

// quotaKeys maps each known quota to its greatest value, or to 0 if the value need not be a whole number.
var quotaKeys = map[string]float64{
	ProducerByteRate: math.MaxInt64, ConsumerByteRate: math.MaxInt64, connectionRate: math.MaxInt32,
	"request_percentage": 0, "controller_mutation_rate": 0,
}

// EntityPart selects users, client ids or addresses in an [Entity]. It is zero if the entity lacks this part.
type EntityPart struct {
	// Default stands for each name that has no quota of its own.
	Default bool   `json:"default,omitzero"`
	Name    string `json:"name,omitzero"`
}

// Entity says which clients a quota applies to.
type Entity struct {
	User   EntityPart `json:"user,omitzero"`
	Client EntityPart `json:"client,omitzero"`
	IP     EntityPart `json:"ip,omitzero"`
}

// Quota is an entity's limits.
type Quota struct {
	Entity Entity
	Values map[string]float64
}

// Quotas lists, edits and looks up client quotas.
type Quotas struct{ registry *registry }

// List returns every quota.
func (m *Quotas) List(who Principal) ([]Quota, error) {
	if err := who.Check(DescribeConfigs, Cluster()); err != nil {
		return nil, err
	}
	return slices.Collect(maps.Values(m.registry.state.Load().quotas)), nil
}

// QuotaEdit sets some of an entity's values, and removes those that are nil.
type QuotaEdit struct {
	Entity Entity
	Values map[string]*float64
}

// Edit applies the edits that are valid. No two may be for the same entity. Unless the whole call fails, the result has
// an error or nil for each edit.
func (m *Quotas) Edit(ctx context.Context, who Principal, edits []QuotaEdit, dryRun bool) ([]error, error) {
	if err := who.Check(AlterConfigs, Cluster()); err != nil {
		return nil, err
	}
	errs := make([]error, len(edits))
	return errs, m.registry.change(ctx, func(s *state, drop, add *Tables) error {
		for i, e := range edits {
			errs[i] = e.check()
			if errs[i] != nil || dryRun {
				continue
			}
			q := Quota{e.Entity, map[string]float64{}}
			if old, found := s.quotas[e.Entity]; found {
				drop.Quotas = append(drop.Quotas, old)
				maps.Copy(q.Values, old.Values)
			}
			for key, value := range e.Values {
				delete(q.Values, key)
				if value != nil {
					q.Values[key] = *value
				}
			}
			if len(q.Values) > 0 {
				add.Quotas = append(add.Quotas, q)
			}
		}
		return nil
	})
}

func (e QuotaEdit) check() error {
	byAddress, byName := e.Entity.IP != EntityPart{}, e.Entity != Entity{IP: e.Entity.IP}
	switch _, err := netip.ParseAddr(e.Entity.IP.Name); {
	case byAddress == byName:
		return fmt.Errorf("%w: a quota is for an address, or else for a user, a client id or both", ErrInvalid)
	case e.Entity.IP.Name != "" && err != nil:
		return fmt.Errorf("%w: %.100q is not an IP address", ErrInvalid, e.Entity.IP.Name)
	case !isName(e.Entity.User.Name) || !isName(e.Entity.Client.Name):
		return errName
	}
	for key, value := range e.Values {
		switch most, known := quotaKeys[key]; {
		case value == nil:
		case !known || byAddress != (key == connectionRate):
			return fmt.Errorf("%w: this entity has no quota %.100q", ErrInvalid, key)
		case !(*value > 0) || math.IsInf(*value, 0):
			return fmt.Errorf("%w: %s must be above 0", ErrInvalid, key)
		case most > 0 && (*value > most || *value != math.Trunc(*value)):
			return fmt.Errorf("%w: %s must be a whole number, up to %.0f", ErrInvalid, key, most)
		}
	}
	return nil
}

// Rate returns the quota of a user's client by Kafka's order of precedence, or 0. It also returns the entity whose
// clients share that quota.
func (m *Quotas) Rate(key, user, client string) (perSecond float64, sharers Entity) {
	quotas := m.registry.state.Load().quotas
	if len(quotas) == 0 {
		return 0, sharers
	}
	clients := []EntityPart{{Name: client}, {Default: true}, {}}
	if client == "" {
		clients = clients[1:]
	}
	for _, u := range []EntityPart{{Name: user}, {Default: true}, {}} {
		for _, c := range clients {
			if limit := quotas[Entity{User: u, Client: c}].Values[key]; limit > 0 {
				return limit, Entity{User: u.of(user), Client: c.of(client)}
			}
		}
	}
	return 0, sharers
}

func (p EntityPart) of(name string) EntityPart {
	if p.Default {
		p.Name = name
	}
	return p
}
