package http_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/pico/pico/broker/brokertest"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/storetest"
)

// appendHeld begins an append, and returns once the store is holding its write.
func appendHeld(t *testing.T) (_ *api, answered <-chan answer, release func()) {
	store := storetest.NewFaulty(objstore.NewMemory())
	a := serve(t, brokertest.Start(t, brokertest.Options{Store: store}), 1<<20)
	a.do("PUT /t", "").want(201)
	a.do("POST /t", "first").want(200)
	held, released := make(chan struct{}), make(chan struct{})
	hold, release := sync.OnceFunc(func() { close(held) }), sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	store.SetHook(func(ctx context.Context, call storetest.Call, run func() error) error {
		if call.Op != storetest.Put {
			return run()
		}
		hold()
		select {
		case <-released:
			return run()
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	answers := make(chan answer, 1)
	go func() { answers <- a.do("POST /t", "second") }()
	<-held
	return a, answers, release
}

func TestDrainAnswersWhatWasAdmitted(t *testing.T) {
	a, answered, release := appendHeld(t)
	spare := a.dial()
	a.do("GET /t", "").wantValues("first")
	stopped := make(chan error, 1)
	go func() { stopped <- a.stop() }()
	_, _ = io.ReadAll(spare) // its end shows that the drain has begun
	release()
	(<-answered).want(200, "Pico-Start-Seq: 1")
	if err := <-stopped; err != nil {
		t.Error(err)
	}
}

func TestErrorsSayWhetherARecordMayBeWritten(t *testing.T) {
	a, answered, _ := appendHeld(t)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_ = a.node.Engine.Close(ended)
	(<-answered).wantError(504, "timeout", "outcome unknown").want(504, "Retry-After: 1")
	a.do("POST /t", "third").wantError(503, "unavailable", "").want(503, "Retry-After: 1")
}

func TestStoreFaultOnReadIsNeverAnEmptyPage(t *testing.T) {
	store := storetest.NewFaulty(objstore.NewMemory())
	a := serve(t, brokertest.Start(t, brokertest.Options{Store: store}), 1<<20)
	a.do("PUT /t", "").want(201)
	a.do("POST /t", strings.Repeat("x", 100)).want(200)
	a = serve(t, a.node.Restart(), 1<<20)
	store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
		if call.Op == storetest.Get {
			return errors.New("the store is down")
		}
		return run()
	})
	a.do("GET /t", "").wantError(503, "unavailable", "")
	a.do("GET /t?live=sse", "").want(200, "Content-Type: text/event-stream").wantBody(": unavailable\nretry: 1000\n\n")
	store.SetHook(nil)
	a.do("GET /t", "").want(200).wantValues(strings.Repeat("x", 100))
}
