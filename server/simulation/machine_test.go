package simulation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/vfstest"
	"github.com/pico/pico/meta/sqldb"
	"github.com/pico/pico/server"
)

var errCrashed = errors.New("the process has crashed")

// A machine keeps a node running, as a service manager does.
type machine struct {
	*world
	id int32
	// skew is how far its wall clock is ahead.
	skew atomic.Int64
	// twinned is set once it has had two processes at a time.
	twinned atomic.Bool

	mu        sync.Mutex
	disk      *vfstest.Disk
	current   *process
	ailments  map[ailment]time.Time // when each ends
	storeLoss storeLoss
}

// A process is one run of a node. Goroutines cannot be stopped, so one that is paused is held at
// each call to the outside and at each answer, and for one that has crashed every such call fails.
type process struct {
	*machine
	stop context.CancelFunc
	// alive ends with the process, and wanted when the machine is to start another.
	alive, wanted context.Context
	die, disown   context.CancelFunc
	listeners     map[protocol]*listener
	pausedUntil   atomic.Int64
}

func (m *machine) now() time.Time { return time.Now().Add(time.Duration(m.skew.Load())) }

func (m *machine) process() *process {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.current
}

func (m *machine) supervise() {
	for !m.ending.Load() {
		<-m.start().wanted.Done()
		time.Sleep(m.dice.upTo(pick(m.dice, 100*time.Millisecond, 2*m.config.NodeTimeout)))
	}
}

func (m *machine) start() *process {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := &process{machine: m, listeners: map[protocol]*listener{}}
	p.alive, p.die = context.WithCancel(context.Background())
	p.wanted, p.disown = context.WithCancel(p.alive)
	running, stop := context.WithCancel(p.alive)
	p.stop, m.current = stop, p
	in := server.Overrides{
		Kafka: p.listen(kafkaProtocol), HTTP: p.listen(httpProtocol), Admin: p.listen(adminProtocol), Now: m.now,
		DB: sqldb.OpenConnector(connector{p}, m.now),
	}
	if in.Store, in.LogStore = p.stores(m.disk); !m.alone {
		in.Nodes = hintingStore{in.DB.Nodes(), p}
	}
	config := m.config
	served := false
	config.NodeID, config.OnReady = m.id, func(server.Locations) { served = true; p.note("is ready") }
	config.Logger = slog.New(slog.NewTextHandler(p, nil))
	m.stragglers.Go(func() {
		err := server.RunOn(running, config, in)
		if replaced := errors.Is(err, cluster.ErrReplaced) && m.twinned.Load(); served && running.Err() == nil && !replaced {
			p.surprise("node %d has given up: %v", p.id, err)
		}
		p.exit(err)
	})
	return p
}

// exit leaves the disk as it is. No fault here damages what is stored, so none excuses saying so.
func (p *process) exit(err error) {
	_, lost := errors.AsType[*core.LostLogError](err)
	if p.alive.Err() == nil && (lost || errors.Is(err, core.ErrForeignCatalog) || errors.Is(err, core.ErrDamaged) || err != nil && p.ending.Load()) {
		p.surprise("node %d has stopped: %v", p.id, err)
	}
	p.note("exits: %v", err)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.alive.Err() == nil && p.current == p && p.disk.OpenFiles() > 0 {
		p.surprise("node %d has left %d files open", p.id, p.disk.OpenFiles())
	}
	p.die()
}

func (p *process) note(format string, args ...any) {
	if p.alive.Err() == nil {
		p.history.Note("node %d %s", p.id, fmt.Sprintf(format, args...))
	}
}

// Write takes a line of the node's log.
func (p *process) Write(line []byte) (int, error) {
	_, said, _ := strings.Cut(strings.TrimSpace(string(line)), " ")
	if p.note("says %s", said); strings.Contains(said, "panic") {
		p.surprise("node %d says %s", p.id, said)
	}
	return len(line), nil
}

func (p *process) crash(survivor func(*vfstest.Disk) *vfstest.Disk) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.alive.Err() == nil && p.current == p {
		p.disk = survivor(p.disk)
	}
	p.die()
}

func (p *process) kill() { p.crash((*vfstest.Disk).Kill) }

func (p *process) cutPower() {
	p.crash(func(disk *vfstest.Disk) *vfstest.Disk { return disk.PowerCut(p.dice.Rand) })
}

func (p *process) pause(d time.Duration) {
	p.pausedUntil.Store(max(p.pausedUntil.Load(), time.Now().Add(d).UnixNano()))
}

// step is a moment at which a trap can strike. It waits out a pause.
func (p *process) step(what string) error {
	p.spring(what)
	for p.alive.Err() == nil {
		left := time.Until(time.Unix(0, p.pausedUntil.Load()))
		if left <= 0 {
			return nil
		}
		_ = sleep(p.alive, left)
	}
	return errCrashed
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m *machine) currentDisk() *vfstest.Disk {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.disk
}
