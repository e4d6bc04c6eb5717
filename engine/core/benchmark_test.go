package core_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/meta/sqldb"
)

// bench is an engine on a real directory.
type bench struct {
	*testing.B
	*core.Engine
	config  core.Config
	streams []core.StreamID
}

func newBench(b *testing.B, streams int) *bench {
	b.Helper()
	e := &bench{B: b}
	db, err := sqldb.Open(b.Context(), "sqlite:"+filepath.Join(b.TempDir(), "meta.db"))
	e.must(err)
	b.Cleanup(func() { _ = db.Close() })
	store, err := objstore.Open(b.Context(), b.TempDir())
	e.must(err)
	e.config = core.Config{Store: store, Catalog: db.Catalog()}
	e.Engine, err = core.Open(b.Context(), e.config, core.Node{})
	e.must(err)
	b.Cleanup(func() { abandon(e.Engine) })
	for range streams {
		id, err := e.CreateStream(b.Context())
		e.must(err)
		e.streams = append(e.streams, id)
	}
	b.ReportAllocs()
	return e
}

func (e *bench) must(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

// BenchmarkAppend keeps 64 appends in flight, with checkpoints behind them.
func BenchmarkAppend(b *testing.B) {
	for _, c := range []struct{ streams, batchBytes int }{{12, 1 << 10}, {12, 256 << 10}, {1000, 16 << 10}} {
		b.Run(fmt.Sprintf("%d streams, %d KiB", c.streams, c.batchBytes>>10), func(b *testing.B) {
			e, a := newBench(b, c.streams), plain(filler(c.batchBytes))
			b.SetBytes(int64(c.batchBytes))
			var window [64]core.Pending
			for i := 0; b.Loop(); i++ {
				_, err := window[i%len(window)].Wait(b.Context())
				e.must(err)
				window[i%len(window)] = e.Submit(b.Context(), e.streams[i%c.streams], a)
			}
			for _, p := range window {
				e.must(checktest.ErrorOf(p.Wait(b.Context())))
			}
		})
	}
}

// BenchmarkRead reads pages of 1 MiB: from the tail, and from more data objects
// than the engine's cache holds.
func BenchmarkRead(b *testing.B) {
	for name, mebibytes := range map[string]int64{"tail": 16, "stored": 256} {
		b.Run(name, func(b *testing.B) {
			const batchesPerPage = 4
			e, a := newBench(b, 1), plain(filler(255<<10))
			for range mebibytes * batchesPerPage {
				_, err := e.Append(b.Context(), e.streams[0], a)
				e.must(err)
			}
			if name == "stored" {
				e.must(e.Close(b.Context()))
				reopened, err := core.Open(b.Context(), e.config, core.Node{})
				e.must(err)
				e.Engine = reopened
			}
			b.SetBytes(int64(batchesPerPage * len(a.Batch)))
			for i := int64(0); b.Loop(); i++ {
				_, err := e.Read(b.Context(), e.streams[0], core.Read{From: i % mebibytes * batchesPerPage, MaxBytes: 1 << 20})
				e.must(err)
			}
		})
	}
}
