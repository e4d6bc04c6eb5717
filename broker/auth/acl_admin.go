package auth

import (
	"context"
	"fmt"
	"slices"
)

// maxFilters bounds those of one deletion, each of which is held to every ACL.
const maxFilters = 1000

// ACLs lists those that a filter selects, with each resource's together.
func (g *ACLs) List(who Principal, f Filter) ([]ACL, error) {
	if err := g.administer(who, Describe); err != nil {
		return nil, err
	}
	return g.state.Load().selected(f), nil
}

func (s *state) selected(f Filter) (acls []ACL) {
	for _, a := range s.acls {
		if f.matches(a) && (!f.SkipTokens || !s.belongsToToken(a)) {
			acls = append(acls, a)
		}
	}
	return acls
}

// Create adds those that are valid. Unless the whole call fails, the result has an error or nil for each.
func (g *ACLs) Create(ctx context.Context, who Principal, acls []ACL) ([]error, error) {
	if err := g.administer(who, Alter); err != nil {
		return nil, err
	}
	errs := make([]error, len(acls))
	return errs, g.changeAfterExpiry(ctx, func(s *state, drop, add *Tables) error {
		for i, a := range acls {
			stored, found := s.find(a)
			if errs[i] = a.check(); errs[i] != nil || stored.Origin == ByOperator {
				continue
			}
			if a.Origin = ByOperator; found {
				drop.ACLs = append(drop.ACLs, stored)
			}
			add.ACLs = append(add.ACLs, a)
		}
		drop.ACLs, add.ACLs = distinct(drop.ACLs), distinct(add.ACLs)
		return nil
	})
}

// Delete removes what the filters select, and returns that for each.
func (g *ACLs) Delete(ctx context.Context, who Principal, filters []Filter) ([][]ACL, error) {
	if err := g.administer(who, Alter); err != nil {
		return nil, err
	}
	if len(filters) > maxFilters {
		return nil, fmt.Errorf("%w: a deletion can have %d filters", ErrLimit, maxFilters)
	}
	deleted := make([][]ACL, len(filters))
	return deleted, g.change(ctx, func(s *state, drop, _ *Tables) error {
		for i, f := range filters {
			deleted[i] = s.selected(f)
			if drop.ACLs = append(drop.ACLs, deleted[i]...); len(drop.ACLs) > max(MaxACLs, len(s.acls)) {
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
func (g *ACLs) Public(who Principal) ([]ACL, error) {
	if err := g.administer(who, Describe); err != nil {
		return nil, err
	}
	return g.state.Load().byName[anonymousName], nil
}

// SetPublic lets them read the topics that have some prefixes, in place of all that they were allowed.
func (g *ACLs) SetPublic(ctx context.Context, who Principal, prefixes []string) error {
	if err := g.administer(who, Alter); err != nil {
		return err
	}
	acls, err := grants(anonymousName, KindTopic, prefixes, Read)
	if err != nil {
		return err
	}
	return g.change(ctx, func(s *state, drop, add *Tables) error {
		drop.ACLs = slices.DeleteFunc(slices.Clone(s.byName[anonymousName]), func(a ACL) bool { return a.Permission == Deny })
		add.ACLs = distinct(acls)
		return nil
	})
}
