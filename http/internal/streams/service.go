// Package streams is what every HTTP dialect does with a topic, whatever it calls
// its headers: find it, take in a body, choose a partition, append, and read a
// page. It holds the memory of all requests to a budget.
package streams

import (
	"context"
	"errors"
	"fmt"
	"mime"
	"runtime"
	"strings"
	"time"

	"github.com/pico/pico/internal/broker"
	"github.com/pico/pico/internal/topic"
)

const (
	appendBudgetBytes = 64 << 20
	readBudgetBytes   = 32 << 20
	maxMeasuring      = 4
	// callTimeout bounds a wait for the catalog or the store.
	callTimeout         = 30 * time.Second
	maxContentTypeBytes = 255
)

// Errors of this package's own. Those of the broker pass through it.
var (
	// ErrBadRequest means that the request is malformed.
	ErrBadRequest = errors.New("bad request")
	// ErrTooLarge means that an append is over a limit.
	ErrTooLarge = errors.New("the append is too large")
	// ErrTooSlow means that the body did not arrive in time.
	ErrTooSlow = errors.New("the body came too slowly")
	// ErrConflict means that the topic exists with other settings.
	ErrConflict = errors.New("the topic exists with other settings")
)

// Service is safe for concurrent use, and dialects that share one share its budgets.
type Service struct {
	broker          *broker.Broker
	maxRequestBytes int64
	// Slow readers must not hold up writers, so each have their own budget.
	appends, reads *budget
	// measuring bounds the batches that are decompressed while their size, and so
	// their charge to the budget, is still unknown.
	measuring chan struct{}
}

// New makes a service that takes bodies of up to maxRequestBytes.
func New(b *broker.Broker, maxRequestBytes int64) *Service {
	return &Service{
		broker: b, maxRequestBytes: maxRequestBytes,
		appends: newBudget(appendBudgetBytes), reads: newBudget(readBudgetBytes),
		measuring: make(chan struct{}, min(runtime.GOMAXPROCS(0), maxMeasuring)),
	}
}

// Stream is one principal's handle on one topic.
type Stream struct {
	*broker.Topic
	service *Service
	who     broker.Principal
}

// Open finds the topic at a decoded path.
func (s *Service) Open(ctx context.Context, who broker.Principal, path string) (Stream, error) {
	name, err := topic.NameOfPath(path)
	if err != nil {
		return Stream{}, err
	}
	t, err := s.broker.Topic(ctx, who, name)
	return Stream{Topic: t, service: s, who: who}, err
}

// Settings is what a client chooses for a topic that it creates.
type Settings struct {
	ContentType string
	Partitions  int
}

// Create makes the topic at path, unless it is there with the same settings.
func (s *Service) Create(ctx context.Context, who broker.Principal, path string, settings Settings) (_ Stream, created bool, _ error) {
	name, err := topic.NameOfPath(path)
	if err != nil {
		return Stream{}, false, err
	}
	contentType, err := canonicalContentType(settings.ContentType)
	if err != nil {
		return Stream{}, false, err
	}
	spec := topic.Spec{Name: name, Path: path, Origin: topic.OriginHTTP, Partitions: settings.Partitions, ContentType: contentType}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for {
		t, err := s.broker.CreateTopic(ctx, who, spec)
		if !errors.Is(err, broker.ErrTopicExists) {
			return Stream{Topic: t, service: s, who: who}, err == nil, err
		}
		switch existing, err := s.Open(ctx, who, path); {
		case errors.Is(err, broker.ErrNoTopic): // deleted since
		case err != nil:
			return Stream{}, false, err
		case existing.Partitions != spec.Partitions || MediaType(existing.ContentType) != MediaType(contentType):
			return Stream{}, false, fmt.Errorf("%w: its content type is %s and its number of partitions %d",
				ErrConflict, existing.ContentType, existing.Partitions)
		default:
			return existing, false, nil
		}
	}
}

func canonicalContentType(text string) (string, error) {
	if text == "" {
		return topic.DefaultContentType, nil
	}
	mediaType, parameters, err := mime.ParseMediaType(text)
	canonical := mime.FormatMediaType(mediaType, parameters)
	if err != nil || !strings.Contains(mediaType, "/") || len(canonical) > maxContentTypeBytes {
		return "", fmt.Errorf("%w: Content-Type %.100q is not a media type such as text/plain, of at most %d bytes",
			ErrBadRequest, text, maxContentTypeBytes)
	}
	return canonical, nil
}

// MediaType is a Content-Type without its parameters, in lower case.
func MediaType(contentType string) string {
	mediaType, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

// Delete deletes the topic.
func (s Stream) Delete(ctx context.Context) error {
	return s.service.broker.DeleteTopic(ctx, s.who, s.Topic)
}
