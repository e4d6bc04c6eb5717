package topics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"mime"
	"net/http"
	"strings"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/http/internal/proxy"
	"github.com/pico/pico/http/internal/web"
)

const maxContentTypeBytes = 255

// Topic is one principal's handle on one topic.
type Topic struct {
	*broker.Topic
	who    auth.Principal
	broker *broker.Broker
	router *proxy.Router
}

func (s *Service) handleOn(t *broker.Topic, who auth.Principal) Topic {
	return Topic{Topic: t, who: who, broker: s.broker, router: s.router}
}

// Open finds the topic at a decoded URL path, and checks that who may do the operation on it.
func (s *Service) Open(ctx context.Context, who auth.Principal, operation auth.Operation, path string) (Topic, error) {
	name, err := topic.NameOfPath(path)
	if err != nil {
		return Topic{}, err
	}
	t, err := s.broker.Topics().Find(ctx, who, operation, name)
	return s.handleOn(t, who), err
}

// reopen returns the same topic, with any changes since it was opened.
func (t Topic) reopen(ctx context.Context) (Topic, error) {
	current, err := t.broker.Topics().Find(ctx, t.who, auth.Write, t.Name)
	if err == nil && current.ID != t.ID {
		err = broker.ErrNoTopic
	}
	t.Topic = current
	return t, err
}

// List returns up to limit topics whose paths have the prefix and sort after the path after.
func (s *Service) List(ctx context.Context, who auth.Principal, prefix, after string, limit int) (_ []Topic, more bool, _ error) {
	topics, more, err := s.broker.Listings().ByPrefix(ctx, who, topic.Dotted(prefix), topic.Dotted(after), limit)
	found := make([]Topic, len(topics))
	for i, t := range topics {
		found[i] = s.handleOn(t, who)
	}
	return found, more, err
}

// Settings is what a client chooses for a topic that it creates.
type Settings struct {
	ContentType string
	Partitions  int
	// Configs must match if the topic already exists, though that topic may have other configs too.
	Configs config.Values
	Expiry  topic.Expiry
	// Closed must match if the topic already exists. The caller closes a new topic itself.
	Closed bool
	// Filled says that the caller will append to the new topic.
	Filled bool
}

// Create creates the topic at path. If the topic exists with different settings, it returns [ErrConflict].
func (s *Service) Create(ctx context.Context, who auth.Principal, path string, settings Settings) (_ Topic, created bool, _ error) {
	name, err := topic.NameOfPath(path)
	if err != nil {
		return Topic{}, false, err
	}
	if err := who.Check(auth.Write, auth.Topic(name)); err != nil && (settings.Closed || settings.Filled) {
		return Topic{}, false, err // fail before creating a topic that the caller cannot fill or close
	}
	settings.ContentType, err = canonicalContentType(settings.ContentType)
	if err != nil {
		return Topic{}, false, err
	}
	spec := topic.Spec{
		Name: name, Path: path, Origin: topic.OriginHTTP, Partitions: settings.Partitions,
		ContentType: settings.ContentType, Configs: settings.Configs, Expiry: settings.Expiry,
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// Retention does nothing if the cluster's default policy is to compact. That is an error only for a new topic,
	// because an existing topic may have its own policy.
	if retentionErr := checkRetention(s.broker, nil, spec.Configs); retentionErr != nil {
		if _, err := s.Open(ctx, who, auth.Describe, path); err != nil {
			return Topic{}, false, cmp.Or(who.Check(auth.Create, auth.Topic(name)), retentionErr)
		}
	}
	for {
		t, err := s.broker.Topics().Create(ctx, who, spec)
		if !errors.Is(err, broker.ErrTopicExists) {
			return s.handleOn(t, who), err == nil, err
		}
		switch existing, err := s.Open(ctx, who, auth.Describe, path); {
		case errors.Is(err, broker.ErrNoTopic): // deleted since
		case err != nil:
			return Topic{}, false, err
		default:
			return existing, false, existing.compare(ctx, settings)
		}
	}
}

func (t Topic) compare(ctx context.Context, want Settings) error {
	for name, value := range want.Configs {
		if has := t.broker.Configs().OfTopic(t.Configs).Text(name); has != value {
			return fmt.Errorf("%w: its %s is %s", ErrConflict, name, has)
		}
	}
	switch {
	case t.Partitions != want.Partitions || web.MediaType(t.ContentType) != web.MediaType(want.ContentType):
		return fmt.Errorf("%w: its content type is %s and its number of partitions %d", ErrConflict, t.ContentType, t.Partitions)
	case t.Expiry != want.Expiry:
		return fmt.Errorf("%w: its expiry differs", ErrConflict)
	}
	return t.EachPartition(func(p Partition) error {
		info, err := p.StatAnywhere(ctx)
		if err == nil && info.Closed != want.Closed {
			err = fmt.Errorf("%w: it is %s", ErrConflict, map[bool]string{true: "closed", false: "open"}[info.Closed])
		}
		return err
	})
}

func canonicalContentType(text string) (string, error) {
	if text == "" {
		return topic.DefaultContentType, nil
	}
	mediaType, parameters, err := mime.ParseMediaType(text)
	canonical := mime.FormatMediaType(mediaType, parameters)
	if err != nil || !strings.Contains(mediaType, "/") || len(canonical) > maxContentTypeBytes {
		return "", web.BadRequest("Content-Type %.100q is not a media type such as text/plain, of at most %d bytes", text, maxContentTypeBytes)
	}
	return canonical, nil
}

// Alter changes the topic's settings, and returns the changed topic.
func (t Topic) Alter(ctx context.Context, alter func(*topic.Spec)) (_ Topic, err error) {
	if t.Internal() {
		return t, broker.ErrInternalTopic
	}
	t.Topic, err = t.broker.Topics().Alter(ctx, t.who, t.Topic, false, func(spec *topic.Spec) error {
		if spec.Configs == nil {
			spec.Configs = config.Values{}
		}
		before := maps.Clone(spec.Configs)
		alter(spec)
		return checkRetention(t.broker, before, spec.Configs)
	})
	return t, err
}

// Delete deletes the topic, and responds with 204 if that succeeds.
func (t Topic) Delete(w http.ResponseWriter, r *http.Request) error {
	err := t.broker.Topics().Delete(r.Context(), t.who, t.Topic)
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// checkRetention rejects a new retention limit that would have no effect. Over Kafka's protocol such a limit is
// accepted.
func checkRetention(b *broker.Broker, before, after config.Values) error {
	configs := b.Configs().OfTopic(after)
	for _, name := range []string{config.RetentionMs, config.RetentionBytes} {
		if limit, set := after[name]; set && limit != before[name] && configs.Int(name) >= 0 && !configs.Deletes() {
			return fmt.Errorf("%w, so %s would do nothing; first set cleanup.policy=compact,delete with a Kafka client such as kafka-configs.sh",
				broker.ErrCompacted, name)
		}
	}
	return nil
}
