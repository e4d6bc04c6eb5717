package migrate

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A leftover is a kind of thing that a copy cannot take from the source. The values are those of --leave-behind.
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

// UnmarshalText adds the kinds in a list.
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
	// unlisted has the topics, chosen or not, that the source has but leaves out of its list.
	unlisted []string
	// kinds has the kinds that were found, and accepted those that --leave-behind allows.
	kinds, accepted Leftovers
	lines           []string
	sourceIsPico    bool
}

// leave records a finding about the names, if there are any. format has one %s for them.
func (a *audit) leave(kind leftover, format string, names []string) {
	if len(names) > 0 {
		a.leaveUnnamed(kind, fmt.Sprintf(format, listMany(distinct(names))))
	}
}

func (a *audit) leaveUnnamed(kind leftover, line string) {
	a.lines = append(a.lines, fmt.Sprintf("Left behind (%s): %s.", kind, line))
	if !slices.Contains(a.kinds, kind) {
		a.kinds = append(a.kinds, kind)
	}
}

// An auditor finds what the source has that a copy cannot take, and checks the names in the flags.
type auditor struct {
	clusters
	chosen, skipExpired, movedGroups Names
	leaveBehind                      Leftovers
	surveyor                         *surveyor
	acls                             *aclCopier
}

// surveyChosen is surveyComplete followed by an audit. It fails if no topic is chosen.
func (au *auditor) surveyChosen(ctx context.Context) (topics []*topic, a audit, err error) {
	if topics, err = au.surveyor.surveyComplete(ctx); err == nil {
		a, err = au.audit(ctx, topics)
	}
	if err == nil && len(topics) == 0 {
		err = errNoTopics
	}
	return topics, a, err
}

// audit reports what is left behind, and rejects a flag that names a topic or group that does not exist.
func (au *auditor) audit(ctx context.Context, topics []*topic) (a audit, _ error) {
	var listed kadm.TopicDetails
	var groups []string
	err := au.retry(ctx, retryTimeout, func() (err error) {
		a = audit{accepted: au.leaveBehind}
		if listed, err = au.source.ListTopics(ctx); err != nil {
			return au.source.failed("list the topics", err)
		}
		if err := au.auditPico(ctx, &a, listed, movable(topics)); err != nil {
			return err
		}
		if groups, err = au.groupNames(ctx); err != nil {
			return err
		}
		return au.auditAccess(ctx, &a, listed)
	})
	if err != nil {
		return a, err
	}
	for _, line := range a.lines {
		au.sayOnce("%s", line)
	}
	const noTopic = "the source has no such topic, or hides it from this user"
	existing := slices.Concat(listed.Names(), a.unlisted, namesOf(topics))
	return a, cmp.Or(
		au.chosen.check("--topics", noTopic, existing),
		au.skipExpired.check("--skip-expired", noTopic, existing),
		au.movedGroups.check("--moved-groups", "neither side has such a group", groups),
	)
}

// groupNames lists the groups on both sides, if --moved-groups names any.
func (au *auditor) groupNames(ctx context.Context) (all []string, _ error) {
	if len(au.movedGroups.items) == 0 {
		return nil, nil
	}
	for _, s := range []side{au.source, au.target} {
		groups, err := s.ListGroups(ctx)
		if err != nil {
			return nil, s.failed("list the groups", err)
		}
		all = append(all, groups.Groups()...)
	}
	return all, nil
}

// unaccepted returns an error if anything is left behind that the operator has not accepted.
func (a audit) unaccepted() error {
	if !slices.ContainsFunc(a.kinds, func(kind leftover) bool { return !slices.Contains(a.accepted, kind) }) {
		return nil
	}
	return fmt.Errorf("not everything can be moved: leave those topics out of --topics, or accept what is left behind with --leave-behind %s",
		strings.Join(a.kinds.words(), ","))
}

const hiddenTopics = "%s, with all their records, as the source's ACLs do not let this user describe them"

// auditAccess finds what the source's ACLs hide. Kafka silently leaves out of its lists whatever a user may not
// describe. But with Describe on the cluster the user sees every group, and every topic in the log dirs.
func (au *auditor) auditAccess(ctx context.Context, a *audit, listed kadm.TopicDetails) error {
	acls, err := au.acls.list(ctx, au.source)
	switch {
	case errors.Is(err, kerr.SecurityDisabled):
		return nil
	case err != nil && retriable(err):
		return err
	case err != nil:
		what := "groups and transactional ids"
		if len(au.chosen.patterns) > 0 {
			what = "topics, " + what
		}
		a.leaveUnnamed(leftHidden, "any "+what+" that the source's ACLs hide from this user. Give the user Describe on the cluster to have them listed")
		return nil
	}
	if !a.sourceIsPico { // a Pico's inventory has named them already
		if err := au.auditHiddenTopics(ctx, a, listed); err != nil {
			return err
		}
	}
	// An unavailable group is ignored here, because the cutover requires every group.
	found, _ := au.source.offsetsIn(ctx, nil)
	a.leave(leftHidden, "any offsets of the groups %s, as the source's ACLs do not let this user describe them", found.hidden)
	if au.source.hidesTransactions(ctx, acls) {
		au.sayOnce("The source's ACLs hide transactional ids from this user. An open transaction still stops the cutover, and is named by its producer id.")
	}
	return nil
}

func (au *auditor) auditHiddenTopics(ctx context.Context, a *audit, listed kadm.TopicDetails) error {
	dirs, err := au.source.DescribeAllLogDirs(ctx, nil)
	var suspects []string
	var answering int32
	dirs.Each(func(dir kadm.DescribedLogDir) {
		answering = dir.Broker
		for name := range dir.Topics {
			internal := name == "__consumer_offsets" || name == "__transaction_state" || name == "__share_group_state"
			suspects = appendIf(suspects, !listed.Has(name) && !internal, name)
		}
	})
	if err != nil && len(au.chosen.patterns) > 0 {
		a.leaveUnnamed(leftHidden, fmt.Sprint("any topics that the source's ACLs hide from this user, as its log dirs cannot be read: ", err))
	}
	// A topic that is being created or deleted also appears only in the log dirs, so check each one.
	var hidden []string
	for chunk := range slices.Chunk(distinct(suspects), topicsPerRequest) {
		request := kmsg.NewPtrMetadataRequest()
		for _, name := range chunk {
			request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
		}
		// Ask one broker directly. Otherwise the client would cache the denials, and could fail its next list of
		// topics.
		response, err := request.RequestWith(ctx, au.source.raw.Broker(int(answering)))
		if err != nil {
			return au.source.failed("describe the topics", err)
		}
		for _, t := range response.Topics {
			if t.ErrorCode == kerr.TopicAuthorizationFailed.Code && t.Topic != nil {
				a.unlisted, hidden = append(a.unlisted, *t.Topic), appendIf(hidden, au.chosen.has(*t.Topic), *t.Topic)
			}
		}
	}
	a.leave(leftHidden, hiddenTopics, hidden)
	return nil
}

// hidesTransactions asks about each transactional id in an ACL, and one random id. Any broker will do, because it
// checks authorization first. Looking up the coordinator would make Kafka create a topic.
func (s side) hidesTransactions(ctx context.Context, acls []acl) bool {
	ids := []string{rand.Text()}
	for _, a := range acls {
		ids = appendIf(ids, a.ResourceType == kmsg.ACLResourceTypeTransactionalId, a.ResourceName)
	}
	for chunk := range inRequests(slices.Compact(ids), func(id string) int { return len(id) }) {
		response, err := (&kmsg.DescribeTransactionsRequest{TransactionalIDs: chunk}).RequestWith(ctx, s.raw.SeedBrokers()[0])
		if err == nil && slices.ContainsFunc(response.TransactionStates, func(t kmsg.DescribeTransactionsResponseTransactionState) bool {
			return t.ErrorCode == kerr.TransactionalIDAuthorizationFailed.Code
		}) {
			return true
		}
	}
	return false
}
