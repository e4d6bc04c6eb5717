package local

import (
	"container/list"
	"math"
	"sort"
	"sync"
	"time"

	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/internal/batch"
)

const (
	// minRunBytes is the size from which sending a run from its file is cheaper than copying it.
	minRunBytes = 8 << 10
	// trustTime is how long an object's layouts are kept, and so how long damage can go unnoticed.
	trustTime = 20 * time.Minute
	// These are the memory that an object, a run and a batch take, with the spare room of their maps and slices.
	objectBytes, runBytes, batchBytes = 400, 48, 12
)

// A Layout says where the batches of a run end.
type Layout struct {
	run  object.Run
	ends []batchEnd
	// Transactional is set if any of the batches is.
	Transactional bool
}

// A batchEnd counts from the run's position and its first offset.
type batchEnd struct{ bytes, offsets uint32 }

// Cut returns the batches that fit in room, beginning with the first that has offsets at or after from. With atLeastOne,
// that first batch always fits. next is the offset that follows the batches, or the run's end if none is left out.
func (l Layout) Cut(from int64, room int, atLeastOne bool) (position int64, length int, next int64) {
	first := sort.Search(len(l.ends), func(i int) bool { return l.run.Start+int64(l.ends[i].offsets) > from })
	var begin uint32
	if first > 0 {
		begin = l.ends[first-1].bytes
	}
	rest := l.ends[first:]
	count := sort.Search(len(rest), func(i int) bool { return int(rest[i].bytes-begin) > room })
	if atLeastOne {
		count = max(count, min(len(rest), 1))
	}
	position, next = l.run.Position+int64(begin), from
	if count > 0 {
		length, next = int(rest[count-1].bytes-begin), l.run.Start+int64(rest[count-1].offsets)
	}
	if count == len(rest) {
		next = max(next, l.run.End)
	}
	return position, length, next
}

// Layouts keeps the layouts of the objects that were used last, up to a size. It is safe for concurrent use. A nil
// Layouts knows no run.
type Layouts struct {
	capacity int64

	mu      sync.Mutex
	objects map[string]*list.Element
	recency list.List // of *objectLayouts, newest first
	used    int64
}

// objectLayouts has no pointer for each run, so that many runs cost the collector nothing.
type objectLayouts struct {
	key string
	// since is when the first of the layouts was learned.
	since time.Time
	// runs is by position.
	runs map[int64]placedRun
	ends []batchEnd
}

// A placedRun is a range of [objectLayouts.ends].
type placedRun struct {
	from, to      uint32
	transactional bool
}

func (o *objectLayouts) size() int64 {
	return int64(objectBytes + runBytes*len(o.runs) + batchBytes*len(o.ends))
}

// NewLayouts returns an empty set that holds up to capacity bytes.
func NewLayouts(capacity int64) *Layouts {
	return &Layouts{capacity: capacity, objects: map[string]*list.Element{}}
}

// Learn notes the layout of a run in an object. The buffers are the run's whole batches, and must be known to be right.
func (l *Layouts) Learn(key string, run object.Run, buffers ...[]byte) {
	if l == nil || run.Length < minRunBytes || run.End-run.Start > math.MaxUint32 {
		return
	}
	var few [64]batchEnd
	ends, bytes, transactional := few[:0], 0, false
	for _, buffer := range buffers {
		for len(buffer) > 0 {
			b, rest, err := batch.First(buffer)
			if err != nil || b.NextOffset() <= run.Start || b.NextOffset() > run.End {
				return // a read of the run's bytes deals with this
			}
			buffer, bytes, transactional = rest, bytes+len(b), transactional || b.Transactional()
			ends = append(ends, batchEnd{uint32(bytes), uint32(b.NextOffset() - run.Start)})
		}
	}
	if int64(bytes) == run.Length {
		l.add(key, run.Position, ends, transactional)
	}
}

func (l *Layouts) add(key string, position int64, ends []batchEnd, transactional bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	o := l.use(key)
	if o == nil {
		o = &objectLayouts{key: key, since: time.Now(), runs: map[int64]placedRun{}}
		l.objects[key], l.used = l.recency.PushFront(o), l.used+o.size()
	}
	if _, known := o.runs[position]; known {
		return
	}
	before := o.size()
	o.runs[position] = placedRun{uint32(len(o.ends)), uint32(len(o.ends) + len(ends)), transactional}
	o.ends = append(o.ends, ends...)
	for l.used += o.size() - before; l.used > l.capacity; {
		l.remove(l.recency.Back())
	}
}

func (l *Layouts) use(key string) *objectLayouts {
	place := l.objects[key]
	if place == nil {
		return nil
	}
	o := place.Value.(*objectLayouts)
	if time.Since(o.since) >= trustTime {
		l.remove(place)
		return nil
	}
	l.recency.MoveToFront(place)
	return o
}

func (l *Layouts) remove(place *list.Element) {
	o := l.recency.Remove(place).(*objectLayouts)
	delete(l.objects, o.key)
	l.used -= o.size()
}

// Find returns the layout of a run in an object, if it is known.
func (l *Layouts) Find(key string, run object.Run) (_ Layout, known bool) {
	if l == nil {
		return Layout{}, false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	o := l.use(key)
	if o == nil {
		return Layout{}, false
	}
	placed, known := o.runs[run.Position]
	return Layout{run, o.ends[placed.from:placed.to], placed.transactional}, known
}

// forget makes each run of an object be verified again.
func (l *Layouts) forget(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if place := l.objects[key]; place != nil {
		l.remove(place)
	}
}
