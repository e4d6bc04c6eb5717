package local

import (
	"context"
	"sync"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/engine/vfs"
	"github.com/pico/pico/internal/piece"
)

// A read into a buffer at unalignedOffset cannot bypass the page cache.
const unalignedOffset = 64

var scratches = sync.Pool{New: func() any { return new([unalignedOffset + object.LargeRunBytes]byte) }}

// A Run is a run that has been lent. It is valid until its loan is returned.
type Run struct {
	object.Run
	file *file
	// chunks has those that the run lies in, or nil for a part that is left to the page cache.
	chunks [object.LargeRunBytes/chunkBytes + 1]*chunk
}

// Lend adds a run to a loan, and starts to read it. It reports false if the run is very small or very large, if too many
// files are in use, or if the file is not as it should be.
func (f *Files) Lend(to *Loan, o catalog.Object, run object.Run) (_ Run, lent bool) {
	if !CanLend(run) {
		return Run{}, false
	}
	r := Run{Run: run, file: f.lendFile(to, o)}
	if r.file == nil {
		return Run{}, false
	}
	for i, at, end := 0, run.Position, run.Position+run.Length; at < end; i++ {
		start := at - at%chunkBytes
		wanted := min(end, start+chunkBytes) - at
		c, advice := f.chunks.acquire(chunkKey{o.Key, start / chunkBytes}, min(o.Size-start, chunkBytes), wanted)
		switch advice {
		case load:
			f.startLoad(r.file, c, o)
		case readExactly:
			vfs.WillNeed(r.file.reader, at, wanted)
		case fillPageCache:
			vfs.WillNeed(r.file.reader, start, min(o.Size-start, chunkBytes))
		case useChunk, usePageCache:
		}
		if c != nil {
			to.addChunk(c)
		}
		r.chunks[i], at = c, at+wanted
	}
	return r, true
}

// CanLend reports whether a run is of a size that [Files.Lend] takes.
func CanLend(run object.Run) bool {
	return minRunBytes <= run.Length && run.Length <= object.LargeRunBytes
}

func (f *Files) startLoad(from *file, c *chunk, o catalog.Object) {
	f.borrowAgain(from)
	f.loading.Go(func() {
		began, start := time.Now(), c.key.index*chunkBytes
		size := min(o.Size-start, chunkBytes)
		if n, _ := from.reader.ReadAt(c.buffer[:vfs.Padded(size)], start); int64(n) == size {
			c.data = c.buffer[:size]
		}
		f.chunks.noteLoad(len(c.data), time.Since(began))
		close(c.loaded)
		f.chunks.release(c)
		f.takeBack(from)
	})
}

// Await waits for the run's chunks, and verifies the run unless its layout is known. It reports false if the run is not
// whole, or if ctx ends. A read from the store then says what is wrong.
func (r *Run) Await(ctx context.Context) (_ Layout, whole bool) {
	for _, c := range r.chunks {
		if c != nil && !work.Await(ctx, c.loaded) {
			return Layout{}, false
		}
	}
	layouts := r.file.owner.layouts
	if layout, known := layouts.Find(r.file.key, r.Run); known {
		return layout, true
	}
	var few [len(r.chunks)]piece.Piece
	pieces := r.AppendPieces(few[:0], r.Position, int(r.Length))
	data := pieces[0].Bytes
	if len(data) < int(r.Length) {
		scratch := scratches.Get().(*[unalignedOffset + object.LargeRunBytes]byte)
		defer scratches.Put(scratch)
		data = scratch[unalignedOffset:][:r.Length]
		if _, err := pieces.Peek(data); err != nil {
			return Layout{}, false
		}
	}
	if object.Checksum(data) == r.Checksum {
		layouts.Learn(r.file.key, r.Run, data)
	}
	return layouts.Find(r.file.key, r.Run)
}

// AppendPieces appends a range of the run, after [Run.Await].
func (r *Run) AppendPieces(to piece.List, position int64, length int) piece.List {
	for length > 0 {
		skip := int(position % chunkBytes)
		size, last := min(length, chunkBytes-skip), len(to)-1
		switch c := r.chunks[position/chunkBytes-r.Position/chunkBytes]; {
		case c != nil && c.data != nil:
			to = append(to, piece.Piece{Bytes: c.data[skip : skip+size : skip+size]})
		case last >= 0 && to[last].File == r.file.reader && to[last].Position+int64(to[last].Length) == position:
			to[last].Length += size
		default:
			to = append(to, piece.Piece{File: r.file.reader, Position: position, Length: size})
		}
		position, length = position+int64(size), length-size
	}
	return to
}
