// Package migrate moves topics from a Kafka cluster to Pico with their offsets, as a client of both.
//
// It keeps no state but what is in Pico. Each step begins with a survey of the two sides, and does what
// is missing, so resuming after a kill and retrying after a failure are the ordinary path.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/migrate/internal/properties"
)

const (
	// patience is how long a failure that may pass is ridden out.
	patience   = time.Minute
	retryPause = time.Second
)

// Cluster is how to reach one.
type Cluster struct {
	Seeds []string
	// Properties, unless empty, is the path of a Kafka client's properties file.
	Properties string
}

// Config is what a [Migration] is made from.
type Config struct {
	// From may be zero, for [Migration.Abandon].
	From, To Cluster
	Topics   Names
	// SkipExpired has the topics that may go on past records that expired uncopied, and MovedGroups the
	// groups whose offsets on Pico count for more than the source's.
	SkipExpired, MovedGroups Names
	// LeaveBehind has what may stay on the source without failing a verify or a cutover.
	LeaveBehind Leftovers
	// BytesPerSecond limits the copy, unless it is 0.
	BytesPerSecond int64
	// Say takes a line for the operator.
	Say func(format string, args ...any)
}

// A side is one of the two clusters.
type side struct {
	*kadm.Client
	name string
	raw  *kgo.Client
	id   string
}

// Migration runs one command at a time.
type Migration struct {
	config         Config
	source, target side
	progress       progress

	// sourceIsPico is known after an audit.
	sourceIsPico bool
	// defaults has what a topic on Pico gets for the configs that it is not given.
	defaults map[string]string
	// configured has the topics whose configs are up to date.
	configured map[string]bool

	mu sync.Mutex
	// refused has the error that ended a topic's copy, which no survey would show.
	refused map[string]error
	said    map[string]bool
}

// Open connects to both clusters.
func Open(ctx context.Context, config Config) (_ *Migration, err error) {
	m := &Migration{config: config, configured: map[string]bool{}, refused: map[string]error{}, said: map[string]bool{}}
	if len(config.From.Seeds) > 0 {
		m.source, err = connect(ctx, "the source", config.From)
	}
	if err == nil {
		m.target, err = connect(ctx, "Pico", config.To)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// metadataAge is how long a client answers from the metadata that it has.
const metadataAge = 10 * time.Millisecond

func connect(ctx context.Context, name string, c Cluster) (s side, err error) {
	var options []kgo.Opt
	if c.Properties != "" {
		if options, err = properties.Read(c.Properties); err != nil {
			return s, err
		}
	}
	raw, err := kgo.NewClient(append(options, kgo.SeedBrokers(c.Seeds...), kgo.ClientID("pico-migrate"),
		kgo.MetadataMinAge(metadataAge), kgo.RetryTimeout(10*time.Second), kgo.ProduceRequestTimeout(patience/2))...)
	if err != nil {
		return s, err
	}
	s = side{Client: kadm.NewClient(raw), name: name, raw: raw}
	found, err := s.BrokerMetadata(ctx)
	if s.id = found.Cluster; err != nil {
		return s, fmt.Errorf("reach %s at %s: %w", name, c.Seeds[0], err)
	}
	return s, nil
}

// Close ends the connections.
func (m *Migration) Close() {
	for _, s := range []side{m.source, m.target} {
		if s.raw != nil {
			s.raw.Close()
		}
	}
}

// failed names the side and the step in an error.
func (s side) failed(step string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s on %s: %w", step, s.name, err)
}

// answerError joins a response's code and message.
func answerError(code int16, message *string) error {
	if err := kerr.TypedErrorForCode(code); err != nil && message != nil && *message != "" {
		return &explained{err, *message}
	}
	return kerr.ErrorForCode(code)
}

type explained struct {
	code    *kerr.Error
	message string
}

func (e *explained) Error() string { return e.code.Message + ": " + e.message }
func (e *explained) Unwrap() error { return e.code }

// passing is true of all but a broker's final refusal.
func passing(err error) bool {
	refusal, refused := errors.AsType[*kerr.Error](err)
	return !refused || refusal.Retriable && refusal != kerr.CorruptMessage
}

// forNow makes a refusal a passing one.
func forNow(err error) error { return errors.New(err.Error()) }

// sayOnce is for what each round would repeat.
func (m *Migration) sayOnce(format string, args ...any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if line := fmt.Sprintf(format, args...); !m.said[line] {
		m.said[line] = true
		m.config.Say("%s", line)
	}
}

// persist repeats a step through failures that may pass.
func (m *Migration) persist(ctx context.Context, within time.Duration, step func() error) error {
	for began := time.Now(); ; {
		err := step()
		if err == nil || !passing(err) || ctx.Err() != nil || time.Since(began) > within {
			return err
		}
		if m.sayOnce("Trying again: %v", err); sleep(ctx, retryPause) != nil {
			return ctx.Err()
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func count[N int | int64](n N, thing string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(int(n), thing, "")
}

// some lists the first few of many names.
func some(names []string) string { return series(names, 5) }

// many is [some] for names on which the operator must decide.
func many(names []string) string { return series(names, 100) }

func series(names []string, shown int) string {
	if len(names) > shown+1 {
		names = append(names[:shown:shown], fmt.Sprint(len(names)-shown, " more"))
	}
	return english.WordSeries(names, "and")
}
