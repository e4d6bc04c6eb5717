package migrate

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/internal/batch"
)

// rescueBytes is the most that a rescue puts in a batch, unless one record is larger.
const rescueBytes = 512 << 10

const howToRescue = "stop whatever still writes to the source, and then append its records to Pico with pico migrate rescue, which takes the same flags"

type digest = [sha256.Size]byte

// A strayContent is what some strays have in common.
type strayContent struct {
	firstOffset int64
	// onPico counts the records with this content that Pico has taken since the cutover.
	onPico int
}

// A strayKey is what Pico has taken since the cutover under a stray's key, in a compacted topic.
type strayKey struct {
	// rescuedOffset is the source's, of the last stray that Pico has. newestTimestamp is of Pico's other records.
	rescuedOffset, newestTimestamp int64
}

// strays is the committed records that the source has taken in a partition since its cutover. They can
// only be on Pico at other offsets, so they are looked for by their content.
type strays struct {
	*partition
	configs config.View
	// since is where the two sides part.
	since int64

	// Each stray is counted once. first and last are the offsets of the missing.
	missing, rescued, replaced int64
	first, last                int64
}

func (s *strays) digestOf(r batch.Record) digest {
	if s.configs.Text(config.TimestampType) == "LogAppendTime" {
		r.Timestamp = 0
	}
	return sha256.Sum256(batch.Build([]batch.Record{r}, batch.Options{}))
}

// findStrays counts them, and calls missing in order for those that Pico lacks. The configs are Pico's.
func (m *Migration) findStrays(ctx context.Context, p *partition, since int64, configs config.View, missing func(batch.Record) error) (*strays, error) {
	s, from := &strays{partition: p, configs: configs, since: since}, max(since, p.from.start)
	contents, keys := map[digest]*strayContent{}, map[digest]*strayKey{}
	err := m.sourceCursor(p, from).eachCommitted(ctx, func(r batch.Record) error {
		if content := s.digestOf(r); contents[content] == nil {
			contents[content] = &strayContent{firstOffset: r.Offset}
		}
		if configs.Compacts() {
			keys[sha256.Sum256(r.Key)] = &strayKey{math.MinInt64, math.MinInt64}
		}
		return nil
	})
	if err != nil || len(contents) == 0 {
		return s, err
	}
	err = m.eachOnPico(ctx, p, max(since, p.to.start), func(r batch.Record) error {
		content, key := contents[s.digestOf(r)], keys[sha256.Sum256(r.Key)]
		if content != nil {
			content.onPico++
		}
		if key != nil && content != nil {
			key.rescuedOffset = max(key.rescuedOffset, content.firstOffset)
		} else if key != nil {
			key.newestTimestamp = max(key.newestTimestamp, r.Timestamp)
		}
		return nil
	})
	if err != nil {
		return s, err
	}
	return s, m.sourceCursor(p, from).eachCommitted(ctx, func(r batch.Record) error {
		switch content, key := contents[s.digestOf(r)], keys[sha256.Sum256(r.Key)]; {
		case content != nil && content.onPico > 0:
			content.onPico--
			s.rescued++
		case key != nil && (key.rescuedOffset > r.Offset || key.newestTimestamp > r.Timestamp): // its rescue would bring an old value back
			s.replaced++
		default:
			if s.missing++; s.missing == 1 {
				s.first = r.Offset
			}
			s.last = r.Offset
			return missing(r)
		}
		return nil
	})
}

// eachOnPico visits Pico's committed records from an offset on. It reads past an open transaction,
// behind which an earlier rescue may have appended.
func (m *Migration) eachOnPico(ctx context.Context, p *partition, from int64, visit func(batch.Record) error) error {
	if err := m.targetCursor(p, from).eachCommitted(ctx, visit); err != nil {
		return err
	}
	rest := m.targetCursor(p, max(from, p.to.stable))
	rest.end, rest.pastStable = p.to.end, true
	return rest.eachCommitted(ctx, visit)
}

// sayWhatCannotBeRescued returns an error if some of that may yet be.
func (m *Migration) sayWhatCannotBeRescued(s *strays) error {
	if s.replaced > 0 {
		m.config.Say("In %v, Pico has newer values for the keys of %s that the source took after the cutover. The topic is compacted, so those are left out.",
			s.partition, count(s.replaced, "record"))
	}
	if s.from.start > s.since {
		m.config.Say("In %v, offsets %d to %d were written to the source after the cutover, and have expired there.", s.partition, s.since, s.from.start-1)
	}
	if s.from.stable < s.from.end && s.from.end > s.since {
		return fmt.Errorf("a producer has begun a transaction on the source after the cutover, from offset %d, and it is still open", s.from.stable)
	}
	return nil
}

// targetConfigs has the settings that the topics have on Pico.
func (m *Migration) targetConfigs(ctx context.Context, topics []*topic) (map[string]config.View, error) {
	described, err := m.describe(ctx, m.target, topics, config.CleanupPolicy, config.DeleteRetentionMs, config.TimestampType, config.MaxMessageBytes)
	views := map[string]config.View{}
	for _, t := range topics {
		values := config.Values{}
		for _, c := range described[t.name] {
			values[c.Name] = *c.Value
		}
		views[t.name] = config.OfTopic(values, nil)
	}
	return views, err
}

// Rescue appends to each partition on Pico the records that the source has taken since the cutover, and
// Pico lacks. They keep their keys, values, headers and timestamps, and get new offsets.
func (m *Migration) Rescue(ctx context.Context) error {
	all, _, err := m.surveyChosen(ctx)
	if err != nil {
		return err
	}
	topics := that(moved, all)
	if len(topics) == 0 {
		return cmp.Or(faults(all), errors.New("none of these topics has been cut over, so pico migrate copy takes their records"))
	}
	configs, err := m.targetConfigs(ctx, topics)
	if err != nil {
		return err
	}
	var total atomic.Int64
	var rescues errgroup.Group
	rescues.SetLimit(comparedAtOnce)
	for _, p := range partitionsOf(sound(topics)) {
		rescues.Go(func() error {
			appended, err := m.rescuePartition(ctx, p, configs[p.name])
			if total.Add(appended); appended > 0 {
				m.config.Say("Appended %s to %v.", count(appended, "record"), p)
			}
			if err != nil {
				return fmt.Errorf("%v: %w; a rescue that is run again appends only what is still missing", p, err)
			}
			return nil
		})
	}
	if err := cmp.Or(rescues.Wait(), faults(all)); err != nil {
		return err
	}
	m.config.Say("Rescued %s that the source took after the cutover.", count(total.Load(), "record"))
	return nil
}

func (m *Migration) rescuePartition(ctx context.Context, p *partition, configs config.View) (appended int64, _ error) {
	cutover, err := m.findBoundary(ctx, p, configs)
	if err != nil {
		return 0, err
	}
	m.sayDoubts(p, cutover)
	var gathered []batch.Record
	size, limit := int64(0), min(configs.Int(config.MaxMessageBytes)/2, rescueBytes)
	flush := func() error {
		if len(gathered) == 0 {
			return nil
		}
		if err := m.appendOwn(ctx, p, gathered, size > limit); err != nil {
			return err
		}
		appended, gathered, size = appended+int64(len(gathered)), nil, 0
		return nil
	}
	s, err := m.findStrays(ctx, p, cutover.since, configs, func(r batch.Record) error {
		bytes := int64(len(batch.Build([]batch.Record{r}, batch.Options{})))
		if size+bytes > limit {
			if err := flush(); err != nil {
				return err
			}
		}
		gathered, size = append(gathered, r), size+bytes
		return nil
	})
	if err == nil {
		err = flush()
	}
	if err != nil {
		return appended, err
	}
	return appended, m.sayWhatCannotBeRescued(s)
}

// appendOwn writes as a producer does. It never tries again, as the first try may have been stored.
// A large record may have passed the topic's limit only because it was compressed, and so is compressed again.
func (m *Migration) appendOwn(ctx context.Context, p *partition, records []batch.Record, large bool) error {
	if int(p.index) >= len(p.target.Partitions) {
		return errors.New("the source has got this partition since the cutover; add it to the topic on Pico")
	}
	var options batch.Options
	if large {
		options.Codec = batch.Gzip
	}
	asked := kmsg.ProduceRequestTopicPartition{Partition: p.index, Records: batch.Build(records, options)}
	request := &kmsg.ProduceRequest{Acks: -1, Topics: []kmsg.ProduceRequestTopic{{Topic: p.name, TopicID: p.target.ID, Partitions: []kmsg.ProduceRequestTopicPartition{asked}}}}
	answer, err := request.RequestWith(ctx, m.target.raw.Broker(int(p.target.Partitions[p.index].Leader)))
	for i := 0; err == nil && i < len(answer.Topics); i++ {
		for _, result := range answer.Topics[i].Partitions {
			err = cmp.Or(err, answerError(result.ErrorCode, result.ErrorMessage))
		}
	}
	return m.target.failed("append", err)
}
