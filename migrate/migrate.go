// Package migrate moves topics from a Kafka cluster to Pico with their offsets. It is an ordinary Kafka client of
// both, and touches no store or database. It is Pico's own, and not a promised API.
//
// A migration keeps no state outside Pico. Every step starts with a survey of both sides and then does whatever is
// missing, so resuming after a kill and retrying after an error need no special code.
package migrate

import (
	"context"
	"slices"
	"time"
)

// Cluster says how to reach a Kafka cluster or Pico.
type Cluster struct {
	Seeds []string
	// Properties, unless empty, is the path of a Kafka client's properties file.
	Properties string
}

// Config configures a [Migration].
type Config struct {
	// From may be zero for [Migration.Abandon].
	From, To Cluster
	Topics   Names
	// SkipExpired names the topics whose copy may skip records that expired on the source before they were copied.
	// MovedGroups names the groups whose offsets on Pico take precedence over the source's.
	SkipExpired, MovedGroups Names
	// LeaveBehind has what may stay on the source without failing a verify or a cutover.
	LeaveBehind Leftovers
	// BytesPerSecond limits the copy, unless it is 0.
	BytesPerSecond int64
	// Say prints a line for the operator.
	Say func(format string, args ...any)
}

// Migration runs one command at a time.
type Migration struct {
	clusters
	progress progress

	topics   *topicCopier
	records  *recordCopier
	acls     *aclCopier
	planner  *planner
	verifier *verifier
	cutover  *cutover
	rescuer  *rescuer
}

// Open connects to both clusters.
func Open(ctx context.Context, config Config) (_ *Migration, err error) {
	out := &reporter{say: config.Say, said: map[string]bool{}}
	m := &Migration{clusters: clusters{reporter: out}}
	if len(config.From.Seeds) > 0 {
		m.source, err = connect(ctx, "the source", config.From, out)
	}
	if err == nil {
		m.target, err = connect(ctx, "Pico", config.To, out)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	both := m.clusters
	positions, groups := &positionStore{both}, &groupCopier{both, config.MovedGroups}
	survey := &surveyor{clusters: both, chosen: config.Topics, skipExpired: config.SkipExpired, positions: positions, givenUp: map[string]error{}}
	m.acls = &aclCopier{both, config.Topics}
	m.topics = &topicCopier{clusters: both, chosen: config.Topics, surveyor: survey, positions: positions, configured: map[string]bool{}}
	m.records = &recordCopier{both, config.BytesPerSecond, &m.progress, survey, m.topics, groups, positions}
	audit := &auditor{both, config.Topics, config.SkipExpired, config.MovedGroups, config.LeaveBehind, survey, m.acls}
	m.planner = &planner{both, survey, audit, m.topics, m.acls}
	m.rescuer = &rescuer{both, survey, audit}
	m.verifier = &verifier{both, &m.progress, survey, audit, m.rescuer}
	m.cutover = &cutover{both, slices.Contains(config.LeaveBehind, leftHidden), survey, audit, m.records, groups, m.acls, positions}
	return m, nil
}

// Plan shows the chosen topics, and reports what Pico will treat differently. It changes nothing. faulty is not nil if
// some topics cannot be moved; the others still can.
func (m *Migration) Plan(ctx context.Context, mayBeEmpty bool, show func([]Planned) error) (faulty, _ error) {
	return m.planner.run(ctx, mayBeEmpty, show)
}

// Copy returns when it has caught up with the source or, with follow, when ctx ends. Call [Migration.Plan] first.
func (m *Migration) Copy(ctx context.Context, follow bool) error {
	if err := m.retry(ctx, retryTimeout, func() error { return m.acls.copy(ctx) }); err != nil {
		return err
	}
	return m.records.run(ctx, follow)
}

// Verify compares every record that the source has when it starts, except in open transactions. It first waits for a
// running copy to catch up, unless the copy makes no progress for wait.
func (m *Migration) Verify(ctx context.Context, wait time.Duration) error {
	return m.verifier.run(ctx, wait)
}

// Cutover opens the chosen topics to producers, unless the source changes in the quiet period or the last copy.
func (m *Migration) Cutover(ctx context.Context, quiet time.Duration) error {
	if err := m.topics.probe(ctx); err != nil {
		return err
	}
	return m.cutover.run(ctx, quiet)
}

// Rescue appends to Pico the records that were written to the source after the cutover, and that Pico lacks. They keep
// their keys, values, headers and timestamps, and get new offsets.
func (m *Migration) Rescue(ctx context.Context) error { return m.rescuer.run(ctx) }

// Abandon deletes from Pico the chosen topics that are still being copied, and their groups' offsets.
func (m *Migration) Abandon(ctx context.Context) error { return m.topics.abandon(ctx) }

// Progress returns the bytes and offsets copied so far, and the offsets left. It is safe for concurrent use.
func (m *Migration) Progress() (bytes, copied, lag int64) {
	return m.progress.bytes.Load(), m.progress.copied.Load(), max(m.progress.lag.Load(), 0)
}

// Close closes the connections.
func (m *Migration) Close() {
	for _, s := range []side{m.source, m.target} {
		if s.raw != nil {
			s.raw.Close()
		}
	}
}
