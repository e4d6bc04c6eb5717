package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"mime"
	"strings"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
)

const maxContentTypeBytes = 255

// Stream is one principal's handle on one topic.
type Stream struct {
	*broker.Topic
	service *Service
	who     auth.Principal
}

// Open finds the topic at a decoded path, for an operation.
func (s *Service) Open(ctx context.Context, who auth.Principal, operation auth.Operation, path string) (Stream, error) {
	name, err := topic.NameOfPath(path)
	if err != nil {
		return Stream{}, err
	}
	t, err := s.config.Broker.Topics().Find(ctx, who, operation, name)
	return Stream{Topic: t, service: s, who: who}, err
}

// List is [broker.Broker.ListTopics], by paths.
func (s *Service) List(ctx context.Context, who auth.Principal, prefix, after string, limit int) (_ []Stream, more bool, _ error) {
	topics, more, err := s.config.Broker.Listings().ByPrefix(ctx, who, topic.Dotted(prefix), topic.Dotted(after), limit)
	found := make([]Stream, len(topics))
	for i, t := range topics {
		found[i] = Stream{Topic: t, service: s, who: who}
	}
	return found, more, err
}

// Settings is what a client chooses for a topic that it creates.
type Settings struct {
	ContentType string
	Partitions  int
	// Configs must hold for a topic that exists. It may have others.
	Configs config.Values
	Expiry  topic.Expiry
	// Closed must hold for a topic that exists. Closing a new one is up to the caller.
	Closed bool
	// Filled says that the caller will append to a new one.
	Filled bool
}

// Create makes the topic at path, unless it is there with the same settings.
func (s *Service) Create(ctx context.Context, who auth.Principal, path string, settings Settings) (_ Stream, created bool, _ error) {
	name, err := topic.NameOfPath(path)
	if err != nil {
		return Stream{}, false, err
	}
	if err := who.Check(auth.Write, auth.Topic(name)); err != nil && (settings.Closed || settings.Filled) {
		return Stream{}, false, err // now, rather than with the topic half made
	}
	if settings.ContentType, err = canonicalContentType(settings.ContentType); err != nil {
		return Stream{}, false, err
	}
	spec := topic.Spec{
		Name: name, Path: path, Origin: topic.OriginHTTP, Partitions: settings.Partitions,
		ContentType: settings.ContentType, Configs: settings.Configs, Expiry: settings.Expiry,
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// The cluster's default may be to compact. A topic that exists may have a policy of its own.
	if refusal := s.checkRetention(nil, spec.Configs); refusal != nil {
		if _, err := s.Open(ctx, who, auth.Describe, path); err != nil {
			return Stream{}, false, cmp.Or(who.Check(auth.Create, auth.Topic(name)), refusal)
		}
	}
	for {
		t, err := s.config.Broker.Topics().Create(ctx, who, spec)
		if !errors.Is(err, broker.ErrTopicExists) {
			return Stream{Topic: t, service: s, who: who}, err == nil, err
		}
		switch existing, err := s.Open(ctx, who, auth.Describe, path); {
		case errors.Is(err, broker.ErrNoTopic): // deleted since
		case err != nil:
			return Stream{}, false, err
		default:
			return existing, false, existing.compare(ctx, settings)
		}
	}
}

func (s Stream) compare(ctx context.Context, want Settings) error {
	for name, value := range want.Configs {
		if has := s.service.config.Broker.Configs().OfTopic(s.Configs).Text(name); has != value {
			return fmt.Errorf("%w: its %s is %s", ErrConflict, name, has)
		}
	}
	switch {
	case s.Partitions != want.Partitions || MediaType(s.ContentType) != MediaType(want.ContentType):
		return fmt.Errorf("%w: its content type is %s and its number of partitions %d", ErrConflict, s.ContentType, s.Partitions)
	case s.Expiry != want.Expiry:
		return fmt.Errorf("%w: its expiry differs", ErrConflict)
	}
	return s.EachPartition(func(p Partition) error {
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
		return "", BadRequest("Content-Type %.100q is not a media type such as text/plain, of at most %d bytes", text, maxContentTypeBytes)
	}
	return canonical, nil
}

// MediaType is a Content-Type without its parameters, in lower case.
func MediaType(contentType string) string {
	mediaType, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

// Alter is [broker.Broker.AlterTopic].
func (s Stream) Alter(ctx context.Context, alter func(*topic.Spec)) (_ Stream, err error) {
	if s.Internal() {
		return s, broker.ErrInternalTopic
	}
	s.Topic, err = s.service.config.Broker.Topics().Alter(ctx, s.who, s.Topic, false, func(spec *topic.Spec) error {
		if spec.Configs == nil {
			spec.Configs = config.Values{}
		}
		before := maps.Clone(spec.Configs)
		alter(spec)
		return s.service.checkRetention(before, spec.Configs)
	})
	return s, err
}

// Delete deletes the topic.
func (s Stream) Delete(ctx context.Context) error {
	return s.service.config.Broker.Topics().Delete(ctx, s.who, s.Topic)
}
