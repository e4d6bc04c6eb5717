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
	"github.com/pico/pico/internal/retry"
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
	// twinned is set once the machine has run two processes at the same time.
	twinned atomic.Bool

	mu        sync.Mutex
	disk      *vfstest.Disk
	current   *process
	outages   map[outage]time.Time // when each ends
	storeLoss storeLoss
}

// A process is one run of a node. Goroutines cannot be stopped, so a pause is simulated by blocking every call to the
// outside world and every response. After a crash, every such call fails.
type process struct {
	*machine
	stop context.CancelFunc
	// alive is cancelled when the process ends, and wanted when the machine should start another process.
	alive, wanted context.Context
	die, disown   context.CancelFunc
	listeners     map[protocol]*listener
	pausedUntil   atomic.Int64
}

// newCommand returns a process that is not a node, such as pico fsck. It runs on a machine of its own.
func (w *world) newCommand() *process {
	p := &process{machine: &machine{world: w}}
	p.alive, p.die = context.WithCancel(context.Background())
	return p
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
			p.reportUnexpected("node %d has given up: %v", p.id, err)
		}
		p.exit(err)
	})
	return p
}

// exit leaves the disk as it is. No simulated fault damages stored data, so a node that reports damage is wrong.
func (p *process) exit(err error) {
	_, lost := errors.AsType[*core.LostLogError](err)
	mustBeClean := p.ending.Load() && !p.database.destroyed.Load()
	if p.alive.Err() == nil && (lost || errors.Is(err, core.ErrForeignCatalog) || errors.Is(err, core.ErrDamaged) || err != nil && mustBeClean) {
		p.reportUnexpected("node %d has stopped: %v", p.id, err)
	}
	p.note("exits: %v", err)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.alive.Err() == nil && p.current == p && p.disk.OpenFiles() > 0 {
		p.reportUnexpected("node %d has left %d files open", p.id, p.disk.OpenFiles())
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
		p.reportUnexpected("node %d says %s", p.id, said)
	}
	p.countTakeover(said)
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

// step marks a point at which a trap can fire. It blocks while the process is paused.
func (p *process) step(what string) error {
	p.checkTrap(what)
	for p.alive.Err() == nil {
		left := time.Until(time.Unix(0, p.pausedUntil.Load()))
		if left <= 0 {
			return nil
		}
		_ = retry.Sleep(p.alive, left)
	}
	return errCrashed
}

func (m *machine) currentDisk() *vfstest.Disk {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.disk
}
