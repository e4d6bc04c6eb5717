package migrate

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const hiddenTopics = "%s, with all their records, as the source's ACLs do not let this user describe them"

// auditAccess finds what the source's ACLs hide. Lists leave out what a user may not describe, with no
// error. But Describe on the cluster shows every group, and every topic in the log dirs.
func (m *Migration) auditAccess(ctx context.Context, a *audit, listed kadm.TopicDetails) error {
	acls, err := m.acls(ctx, m.source)
	switch {
	case errors.Is(err, kerr.SecurityDisabled):
		return nil
	case err != nil && passing(err):
		return err
	case err != nil:
		what := "groups and transactional ids"
		if len(m.config.Topics.patterns) > 0 {
			what = "topics, " + what
		}
		a.leaveUnnamed(leftHidden, "any "+what+" that the source's ACLs hide from this user. Give the user Describe on the cluster to have them named")
		return nil
	}
	if !m.sourceIsPico { // whose inventory has named them
		if err := m.auditHiddenTopics(ctx, a, listed); err != nil {
			return err
		}
	}
	// Only the cutover needs the groups that cannot be had for now, and it insists on them.
	found, _ := m.source.offsetsIn(ctx, nil)
	a.leave(leftHidden, "any offsets of the groups %s, as the source's ACLs do not let this user describe them", found.hidden)
	if m.source.hidesTransactions(ctx, acls) {
		m.sayOnce("The source's ACLs hide transactional ids from this user. An open transaction still stops the cutover, and is named by its producer's number.")
	}
	return nil
}

func (m *Migration) auditHiddenTopics(ctx context.Context, a *audit, listed kadm.TopicDetails) error {
	dirs, err := m.source.DescribeAllLogDirs(ctx, nil)
	var suspects []string
	var answering int32
	dirs.Each(func(dir kadm.DescribedLogDir) {
		answering = dir.Broker
		for name := range dir.Topics {
			internal := name == "__consumer_offsets" || name == "__transaction_state" || name == "__share_group_state"
			suspects = appendIf(suspects, !listed.Has(name) && !internal, name)
		}
	})
	if err != nil && len(m.config.Topics.patterns) > 0 {
		a.leaveUnnamed(leftHidden, fmt.Sprint("any topics that the source's ACLs hide from this user, as its log dirs cannot be read: ", err))
	}
	// A topic that is being made or deleted is also in the log dirs alone.
	var hidden []string
	for chunk := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(suspects))), topicsPerRequest) {
		request := kmsg.NewPtrMetadataRequest()
		for _, name := range chunk {
			request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
		}
		// Asked of no particular broker, the client would cache the refusals, and its next list of all topics could fail with them.
		answer, err := request.RequestWith(ctx, m.source.raw.Broker(int(answering)))
		if err != nil {
			return m.source.failed("describe the topics", err)
		}
		for _, t := range answer.Topics {
			if t.ErrorCode == kerr.TopicAuthorizationFailed.Code && t.Topic != nil {
				a.unlisted, hidden = append(a.unlisted, *t.Topic), appendIf(hidden, m.config.Topics.has(*t.Topic), *t.Topic)
			}
		}
	}
	a.leave(leftHidden, hiddenTopics, hidden)
	return nil
}

// hidesTransactions asks about each id that an ACL names, and one that none does. Any broker checks
// the right before it looks for the id, and asking for the coordinator would make Kafka create a topic.
func (s side) hidesTransactions(ctx context.Context, acls []kmsg.CreateACLsRequestCreation) bool {
	ids := []string{rand.Text()}
	for _, acl := range acls {
		ids = appendIf(ids, acl.ResourceType == kmsg.ACLResourceTypeTransactionalId, acl.ResourceName)
	}
	for chunk := range inRequests(slices.Compact(ids), func(id string) int { return len(id) }) {
		answer, err := (&kmsg.DescribeTransactionsRequest{TransactionalIDs: chunk}).RequestWith(ctx, s.raw.SeedBrokers()[0])
		if err == nil && slices.ContainsFunc(answer.TransactionStates, func(t kmsg.DescribeTransactionsResponseTransactionState) bool {
			return t.ErrorCode == kerr.TransactionalIDAuthorizationFailed.Code
		}) {
			return true
		}
	}
	return false
}
