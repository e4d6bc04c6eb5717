package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"sync"

	"golang.org/x/sync/semaphore"
)

// These bound what a pipeline has in flight.
const (
	windowBatches = 16
	windowBytes   = 32 << 20
)

// ErrUncertain means that some attempt at a batch may have stored it, and so let later ones in.
var ErrUncertain = errors.New("more may have been stored than was acknowledged")

// ErrForgotten means that the node no longer knows of batches that it has acknowledged.
var ErrForgotten = errors.New("check with pico tail where the stream ends")

// A flight is a batch on its way. Once done is closed, err is that of the first
// batch up to it that failed.
type flight struct {
	done chan struct{}
	err  error
}

// Pipeline appends the batches in order and once each, with several in flight, and
// tells stored of each in order. After a batch has failed it calls stop, which must
// end the sequence, and neither it nor a later one is stored, unless the error
// matches [ErrUncertain].
func (c *Client) Pipeline(ctx context.Context, target Target, batches iter.Seq[Batch], retry Retry, stored func(Batch), stop func()) error {
	var flights sync.WaitGroup
	window, producer, last := semaphore.NewWeighted(windowBytes), Producer{ID: rand.Text()}, &flight{done: make(chan struct{})}
	close(last.done)
	for b := range batches {
		share := b.share()
		if err := window.Acquire(ctx, share); err != nil {
			flights.Wait()
			return errors.Join(last.err, err)
		}
		before, own, numbered := last, &flight{done: make(chan struct{})}, producer
		last, producer.Seq = own, producer.Seq+1
		flights.Go(func() {
			defer window.Release(share)
			defer close(own.done)
			own.err = before.follow(ctx, retry, numbered.Seq, func() error { return c.Append(ctx, target, b, numbered) })
			if own.err != nil {
				stop()
				return
			}
			stored(b)
		})
	}
	flights.Wait()
	return last.err
}

// follow sends the batch that comes after f. Only the oldest in flight is retried:
// the node would refuse the others until that one is in.
func (f *flight) follow(ctx context.Context, retry Retry, seq int64, send func() error) error {
	uncertain := false
	try := func() error {
		err := send()
		uncertain = uncertain || errors.Is(err, ErrUnreachable) || Status(err) >= 500 && Status(err) != http.StatusServiceUnavailable
		return err
	}
	err := try()
	if <-f.done; f.err != nil {
		return f.err
	}
	if Passing(err) || Status(err) == http.StatusConflict {
		err = retry.Do(ctx, try)
	}
	if refusal, ok := errors.AsType[*Refusal](err); ok && refusal.expectedSeq != nil {
		return forgotten(refusal.Status, seq, *refusal.expectedSeq)
	}
	if err != nil && uncertain {
		return fmt.Errorf("%w; %w", err, ErrUncertain)
	}
	return err
}

// forgotten explains why a node that has acknowledged so many batches knows of fewer.
func forgotten(status int, acknowledged, known int64) error {
	message := fmt.Sprintf("the node has lost the last %d of the %d batches that it acknowledged, as after --abandon-log or a restore", acknowledged-known, acknowledged)
	if known == 0 {
		message = "the node knows of none of the batches that it acknowledged: it has lost them, as after --abandon-log or a restore, " +
			"or the stream has been made again, or the node has forgotten this producer after a long pause"
	}
	return fmt.Errorf("%w; %w", &Refusal{Status: status, Message: message}, ErrForgotten)
}

func (b Batch) share() (bytes int64) {
	for _, body := range b.Bodies {
		bytes += int64(len(body))
	}
	return min(max(bytes, windowBytes/windowBatches), windowBytes)
}
