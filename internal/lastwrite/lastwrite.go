// Package lastwrite finds the last value that was written for each of very many keys, in bounded memory. It is Pico's own,
// and imports no other part of Pico.
package lastwrite

import (
	"bufio"
	"bytes"
	"cmp"
	"container/heap"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"

	"github.com/golang/snappy"
)

// defaultMemoryBytes is how much a sorter holds before it writes a run.
const defaultMemoryBytes = 32 << 20

// A Sorter is an external merge sort. It writes sorted runs to a temporary file, which no other user can read. The zero
// value is ready to use.
type Sorter struct {
	// MemoryBytes, if not 0, replaces the default of 32 MiB.
	MemoryBytes int

	// held has the keys and values that are in no run, end to end, and spans locates them.
	held  []byte
	spans []span
	file  *os.File
	// runEnds has the position in the file at which each run ends.
	runEnds     []int64
	total, done int64
}

type span struct{ key, value, end int }

// A Pair is a key with its last value.
type Pair struct{ Key, Value []byte }

// Put copies a key and its value.
func (s *Sorter) Put(key, value []byte) error {
	const spanBytes = 24
	start := len(s.held)
	s.held = append(append(s.held, key...), value...)
	s.spans = append(s.spans, span{start, start + len(key), len(s.held)})
	if len(s.held)+spanBytes*len(s.spans) < cmp.Or(s.MemoryBytes, defaultMemoryBytes) {
		return nil
	}
	return s.writeRun()
}

func (s *Sorter) keyOf(p span) []byte { return s.held[p.key:p.value] }

func (s *Sorter) writeRun() (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "pico-sort-"); err != nil {
			return err
		}
		_ = os.Remove(s.file.Name()) // where an open file cannot be removed, Close removes it
	}
	slices.SortFunc(s.spans, func(a, b span) int { return cmp.Or(bytes.Compare(s.keyOf(a), s.keyOf(b)), b.end-a.end) })
	out := snappy.NewBufferedWriter(s.file)
	var lengths []byte
	for _, p := range slices.CompactFunc(s.spans, func(a, b span) bool { return bytes.Equal(s.keyOf(a), s.keyOf(b)) }) {
		lengths = binary.AppendUvarint(binary.AppendUvarint(lengths[:0], uint64(p.value-p.key)), uint64(p.end-p.value))
		_, _ = out.Write(lengths) // Close reports any error
		_, _ = out.Write(s.held[p.key:p.end])
		s.total++
	}
	closeErr := out.Close()
	end, err := s.file.Seek(0, io.SeekCurrent)
	if err := cmp.Or(closeErr, err); err != nil {
		return fmt.Errorf("write to a temporary file: %w", err)
	}
	s.held, s.spans, s.runEnds = s.held[:0], s.spans[:0], append(s.runEnds, end)
	return nil
}

// Sorted yields each key once, in the order of the keys' bytes. A pair is valid only until the next. An error ends the sequence.
func (s *Sorter) Sorted() iter.Seq2[Pair, error] {
	return func(yield func(Pair, error) bool) {
		runs, err := s.openRuns()
		var previous []byte
		for err == nil && len(runs) > 0 {
			first := runs[0]
			s.done++
			if previous == nil || !bytes.Equal(first.Key, previous) {
				previous = append(previous[:0], first.Key...)
				if !yield(first.Pair, nil) {
					return
				}
			}
			if err = first.advance(); errors.Is(err, io.EOF) {
				_, err = heap.Pop(&runs), nil
			} else {
				heap.Fix(&runs, 0)
			}
		}
		if err != nil {
			yield(Pair{}, err)
		}
	}
}

func (s *Sorter) openRuns() (runs runHeap, _ error) {
	if len(s.spans) > 0 {
		if err := s.writeRun(); err != nil {
			return nil, err
		}
	}
	s.held, s.spans = nil, nil
	var start int64
	for i, end := range s.runEnds {
		r := &run{index: i, in: bufio.NewReader(snappy.NewReader(io.NewSectionReader(s.file, start, end-start)))}
		if err := r.advance(); err != nil {
			return nil, err
		}
		runs, start = append(runs, r), end
	}
	heap.Init(&runs)
	return runs, nil
}

// Progress says how far [Sorter.Sorted] has come.
func (s *Sorter) Progress() (done, total int64) { return s.done, s.total }

// Close removes the temporary file.
func (s *Sorter) Close() {
	if s.file != nil {
		_ = s.file.Close() // nothing needs its content
		_ = os.Remove(s.file.Name())
	}
}

// A run is being read, and is at its Pair.
type run struct {
	Pair
	index  int
	in     *bufio.Reader
	buffer []byte
}

func (r *run) advance() error {
	keyLength, err := binary.ReadUvarint(r.in)
	if err != nil {
		return err
	}
	valueLength, err := binary.ReadUvarint(r.in)
	if err == nil {
		r.buffer = slices.Grow(r.buffer[:0], int(keyLength+valueLength))[:keyLength+valueLength]
		_, err = io.ReadFull(r.in, r.buffer)
	}
	if err != nil {
		return fmt.Errorf("read a temporary file: %s", err.Error()) // not wrapped, since io.EOF here is no end of a run
	}
	r.Key, r.Value = r.buffer[:keyLength], r.buffer[keyLength:]
	return nil
}

// A runHeap has the run with the lowest key first, and among equal keys the latest run.
type runHeap []*run

func (h runHeap) Len() int      { return len(h) }
func (h runHeap) Swap(a, b int) { h[a], h[b] = h[b], h[a] }
func (h runHeap) Less(a, b int) bool {
	return cmp.Or(bytes.Compare(h[a].Key, h[b].Key), h[b].index-h[a].index) < 0
}
func (h *runHeap) Push(r any) { *h = append(*h, r.(*run)) }
func (h *runHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
