package auth

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
)

const maxSaltBytes = 1024

// The errors of a [UserEdit] that have their own codes in Kafka's protocol.
var (
	ErrMechanism     = errors.New("no such mechanism")
	ErrUnacceptable  = errors.New("unacceptable credential")
	ErrDuplicateUser = errors.New("the request names the user more than once")
)

// User is one user's password for one mechanism.
type User struct {
	Name      string
	Mechanism Scram
	Verifier
}

// credential does not depend on the password, so that connections survive a change of password, as they do in Kafka.
func (u User) credential() credential { return credential{user, u.Name, ""} }

// Users lists and edits the users that log in with a password.
type Users struct {
	registry *registry
	secrets  nodeSecrets
}

// List returns each user's verifiers, by name.
func (m *Users) List(who Principal) (map[string][]User, error) {
	if err := who.Check(Describe, Cluster()); err != nil {
		return nil, err
	}
	return maps.Clone(m.registry.state.Load().users), nil
}

// UserEdit sets or deletes a password. The client has done the salting.
type UserEdit struct {
	Name                 string
	Mechanism            Scram
	Delete               bool
	Iterations           int
	Salt, SaltedPassword []byte
}

// Edit applies the edits that are valid. Unless the whole call fails, the result has an error or nil for each name. As
// in Kafka, users can be created while auth is still off.
func (m *Users) Edit(ctx context.Context, who Principal, edits []UserEdit) (map[string]error, error) {
	if err := who.Check(Alter, Cluster()); err != nil {
		return nil, err
	}
	errs := map[string]error{}
	return errs, m.registry.changeAfterExpiry(ctx, func(s *state, drop, add *Tables) error {
		clear(errs)
		for _, e := range edits {
			if earlier, repeated := errs[e.Name]; !repeated {
				errs[e.Name] = m.checkEdit(s, e)
			} else if earlier == nil {
				errs[e.Name] = ErrDuplicateUser
			}
		}
		for _, e := range edits {
			if errs[e.Name] != nil {
				continue
			}
			u := User{Name: e.Name, Mechanism: e.Mechanism}
			drop.Users = append(drop.Users, u)
			if !e.Delete {
				u.Verifier = e.Mechanism.verifierOf(e.SaltedPassword, e.Salt, e.Iterations)
				add.Users = append(add.Users, u)
			}
		}
		return nil
	})
}

func (m *Users) checkEdit(s *state, e UserEdit) error {
	token, isToken := s.tokens[e.Name]
	switch {
	case e.Name == "" || !isName(e.Name):
		return fmt.Errorf("%w: a user's name is from 1 to %d bytes of UTF-8 text", ErrUnacceptable, MaxNameBytes)
	case e.Mechanism != SHA256 && e.Mechanism != SHA512:
		return ErrMechanism
	case e.Delete && !slices.ContainsFunc(s.users[e.Name], func(u User) bool { return u.Mechanism == e.Mechanism }):
		return fmt.Errorf("%w: the user has no such password", ErrNotFound)
	case e.Delete:
		return nil
	case isToken && !s.isDelegated(token) || m.secrets.isReserved(e.Name):
		return fmt.Errorf("%w: the name is a token's, or is reserved", ErrUnacceptable)
	case e.Iterations < minIterations || e.Iterations > maxIterations:
		return fmt.Errorf("%w: the iterations must be from %d to %d", ErrUnacceptable, minIterations, maxIterations)
	case len(e.Salt) > maxSaltBytes:
		return fmt.Errorf("%w: a salt can have %d bytes", ErrUnacceptable, maxSaltBytes)
	}
	return nil
}
