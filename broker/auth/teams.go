package auth

import (
	"fmt"
	"slices"
	"strings"
)

// A team is a token that an administrator has issued, and that is not an administrator itself. The tokens issued under
// a team are called delegated. A team chooses their names and how many there are, so delegated tokens take nothing away
// from a user or a certificate of the same name, and have limits of their own.

// The most that all teams together can issue, on top of [MaxACLs] and maxTokens.
const (
	maxDelegatedACLs   = 50_000
	maxDelegatedTokens = 10_000
	// A delegated ACL counts once more for every bytesPerACL bytes of its name.
	bytesPerACL = 128
)

// usage is what a team has issued.
type usage struct{ tokens, acls, weight int }

func (u usage) withToken(acls []ACL) usage {
	u.tokens++
	for _, a := range acls {
		if a.Permission == Allow && a.Origin != ByOperator {
			u.acls, u.weight = u.acls+1, u.weight+1+len(a.Name)/bytesPerACL
		}
	}
	return u
}

// teamOf returns the team that a token is, or was issued under. It returns "" for an administrator's token.
func (s *state) teamOf(id string) string {
	for _, above := range slices.Backward(s.issuerChain(id)) {
		if !s.administrators[above] {
			return above
		}
	}
	return ""
}

func (s *state) isDelegated(t Token) bool { return s.teamOf(t.Issuer) != "" }

// checkTeamLimits lets a team have half of what the other teams have left, so that no team can take all that remains.
func (s *state) checkTeamLimits(team string, acls []ACL) error {
	tokensLeft, weightLeft := maxDelegatedTokens, maxDelegatedACLs
	for other, used := range s.teams {
		if other != team { // a team can have over half only if an earlier release, which had no limit, let it
			tokensLeft -= min(used.tokens, maxDelegatedTokens/2)
			weightLeft -= min(used.weight, maxDelegatedACLs/2)
		}
	}
	if wanted := s.teams[team].withToken(acls); wanted.tokens > tokensLeft/2 || wanted.weight > weightLeft/2 {
		return fmt.Errorf("%w: there is room under the token %s for %d tokens with %d ACLs in all; revoke some, or give them fewer prefixes",
			ErrLimit, team, max(tokensLeft/2, 0), max(weightLeft/2, 0))
	}
	return nil
}

// checkTeamName reserves for each team the ids that begin with the team's id and a slash.
func (s *state) checkTeamName(t Token) error {
	own := s.teamOf(t.Issuer)
	if own == "" || strings.HasPrefix(t.ID, own+"/") {
		return nil
	}
	for end, letter := range t.ID {
		if other, found := s.tokens[t.ID[:end]]; letter == '/' && found && s.teamOf(other.ID) == other.ID {
			return fmt.Errorf("%w: ids that begin with %s/ are another team's; yours can begin with %s/", ErrNameTaken, other.ID, own)
		}
	}
	return nil
}
