package auth

import (
	"context"
	"fmt"
	"slices"
)

// maxFilters limits the filters of one deletion, because each filter is compared with every ACL.
const maxFilters = 1000

// ACLs lists, creates and deletes ACLs.
type ACLs struct{ registry *registry }

// List returns the ACLs that a filter selects, grouped by resource.
func (m *ACLs) List(who Principal, f Filter) ([]ACL, error) {
	if err := m.registry.checkAdmin(who, Describe); err != nil {
		return nil, err
	}
	return m.registry.state.Load().selected(f), nil
}

func (s *state) selected(f Filter) (acls []ACL) {
	for _, a := range s.acls {
		if f.matches(a) && (!f.SkipTokens || !s.belongsToToken(a)) {
			acls = append(acls, a)
		}
	}
	return acls
}

// Create adds the ACLs that are valid. Unless the whole call fails, the result has an error or nil for each ACL.
func (m *ACLs) Create(ctx context.Context, who Principal, acls []ACL) ([]error, error) {
	if err := m.registry.checkAdmin(who, Alter); err != nil {
		return nil, err
	}
	errs := make([]error, len(acls))
	return errs, m.registry.changeAfterExpiry(ctx, func(s *state, drop, add *Tables) error {
		for i, a := range acls {
			at, found := slices.BinarySearchFunc(s.acls, a, compareACLs)
			errs[i] = a.check()
			if errs[i] != nil || found && s.acls[at].Origin == ByOperator {
				continue
			}
			a.Origin = ByOperator
			if found {
				drop.ACLs = append(drop.ACLs, s.acls[at])
			}
			add.ACLs = append(add.ACLs, a)
		}
		drop.ACLs, add.ACLs = distinct(drop.ACLs), distinct(add.ACLs)
		return nil
	})
}

// Delete removes the ACLs that the filters select, and returns them for each filter.
func (m *ACLs) Delete(ctx context.Context, who Principal, filters []Filter) ([][]ACL, error) {
	if err := m.registry.checkAdmin(who, Alter); err != nil {
		return nil, err
	}
	if len(filters) > maxFilters {
		return nil, fmt.Errorf("%w: a deletion can have %d filters", ErrLimit, maxFilters)
	}
	deleted := make([][]ACL, len(filters))
	return deleted, m.registry.change(ctx, func(s *state, drop, _ *Tables) error {
		for i, f := range filters {
			deleted[i] = s.selected(f)
			drop.ACLs = append(drop.ACLs, deleted[i]...)
			if len(drop.ACLs) > max(MaxACLs, len(s.acls)) {
				return fmt.Errorf("%w: the filters overlap, and together select more than %d ACLs", ErrLimit, MaxACLs)
			}
		}
		drop.ACLs = distinct(drop.ACLs)
		return nil
	})
}

func distinct(acls []ACL) []ACL {
	slices.SortFunc(acls, compareACLs)
	return slices.CompactFunc(acls, func(a, b ACL) bool { return compareACLs(a, b) == 0 })
}

// Public lists the ACLs of clients that show no credential.
func (m *ACLs) Public(who Principal) ([]ACL, error) {
	if err := m.registry.checkAdmin(who, Describe); err != nil {
		return nil, err
	}
	return m.registry.state.Load().byName[anonymousName], nil
}

// SetPublic lets clients with no credential read the topics that have the prefixes, and removes their other Allow ACLs.
func (m *ACLs) SetPublic(ctx context.Context, who Principal, prefixes []string) error {
	if err := m.registry.checkAdmin(who, Alter); err != nil {
		return err
	}
	acls, err := grants(anonymousName, KindTopic, prefixes, Read)
	if err != nil {
		return err
	}
	return m.registry.change(ctx, func(s *state, drop, add *Tables) error {
		drop.ACLs = slices.DeleteFunc(slices.Clone(s.byName[anonymousName]), func(a ACL) bool { return a.Permission == Deny })
		add.ACLs = distinct(acls)
		return nil
	})
}
