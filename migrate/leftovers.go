package migrate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/twmb/franz-go/pkg/kadm"
)

// A leftover is a kind of thing that the source has and a copy cannot take, as --leave-behind spells it.
type leftover string

const (
	leftTopics       leftover = "topics"
	leftExpiry       leftover = "expiry"
	leftContentTypes leftover = "content-types"
	leftClosures     leftover = "closures"
	leftSequences    leftover = "sequences"
	leftHidden       leftover = "hidden"
)

// Leftovers lists kinds of things that a copy cannot take.
type Leftovers []leftover

// UnmarshalText adds the kinds of a list.
func (l *Leftovers) UnmarshalText(text []byte) error {
	known := Leftovers{leftTopics, leftExpiry, leftContentTypes, leftClosures, leftSequences, leftHidden}
	for word := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == ',' || r == '|' || r <= ' ' }) {
		kind := leftover(strings.ToLower(word))
		if !slices.Contains(known, kind) {
			return fmt.Errorf("%q is not one of %s", word, english.WordSeries(known.words(), "and"))
		}
		*l = append(*l, kind)
	}
	return nil
}

func (l Leftovers) words() (words []string) {
	for _, kind := range l {
		words = append(words, string(kind))
	}
	return words
}

// An audit is what a copy of the chosen topics leaves on the source.
type audit struct {
	// unlisted has the topics that the source has and leaves out of its list, chosen or not.
	unlisted []string
	kinds    Leftovers
	lines    []string
}

// leave records a finding. Its format takes the names, of which there may be none.
func (a *audit) leave(kind leftover, format string, names []string) {
	if len(names) > 0 {
		a.leaveUnnamed(kind, fmt.Sprintf(format, many(slices.Compact(slices.Sorted(slices.Values(names))))))
	}
}

func (a *audit) leaveUnnamed(kind leftover, line string) {
	if a.lines = append(a.lines, fmt.Sprintf("Left behind (%s): %s.", kind, line)); !slices.Contains(a.kinds, kind) {
		a.kinds = append(a.kinds, kind)
	}
}

// audit says what is left behind, and refuses a flag that names something that does not exist.
func (m *Migration) audit(ctx context.Context, topics []*topic) (a audit, _ error) {
	var listed kadm.TopicDetails
	var groups []string
	err := m.persist(ctx, patience, func() (err error) {
		a = audit{}
		if listed, err = m.source.ListTopics(ctx); err != nil {
			return m.source.failed("list the topics", err)
		}
		if err := m.auditPico(ctx, &a, listed, sound(topics)); err != nil {
			return err
		}
		if groups, err = m.groupNames(ctx); err != nil {
			return err
		}
		return m.auditAccess(ctx, &a, listed)
	})
	if err != nil {
		return a, err
	}
	for _, line := range a.lines {
		m.sayOnce("%s", line)
	}
	const noTopic = "the source has no such topic, or hides it from this user"
	existing := slices.Concat(listed.Names(), a.unlisted, namesOf(topics))
	return a, cmp.Or(
		m.config.Topics.check("--topics", noTopic, existing),
		m.config.SkipExpired.check("--skip-expired", noTopic, existing),
		m.config.MovedGroups.check("--moved-groups", "neither side has such a group", groups),
	)
}

// groupNames lists those of both sides, if a flag names any.
func (m *Migration) groupNames(ctx context.Context) (all []string, _ error) {
	if len(m.config.MovedGroups.items) == 0 {
		return nil, nil
	}
	for _, s := range []side{m.source, m.target} {
		groups, err := s.ListGroups(ctx)
		if err != nil {
			return nil, s.failed("list the groups", err)
		}
		all = append(all, groups.Groups()...)
	}
	return all, nil
}

// unaccepted returns an error if anything is left behind that the operator has not accepted.
func (a audit) unaccepted(accepted Leftovers) error {
	if !slices.ContainsFunc(a.kinds, func(kind leftover) bool { return !slices.Contains(accepted, kind) }) {
		return nil
	}
	return fmt.Errorf("not all can be moved: leave those topics out of --topics, or accept what is left behind with --leave-behind %s", strings.Join(a.kinds.words(), ","))
}
