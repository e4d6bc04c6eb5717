package checkpoint

import "github.com/pico/pico/engine/internal/wal"

const (
	// UsualSpanBytes is the most that one checkpoint takes in, unless its span is wide.
	UsualSpanBytes = 64 << 20
	// AppendOverhead is what an append costs in memory, besides its batch.
	AppendOverhead = 256
	// bytesPerStream is how much of a span is worth the two rows that a checkpoint writes for each of its streams.
	bytesPerStream = 8 << 10
)

// A Span is the consecutive entries of one log that one checkpoint takes.
type Span struct {
	Log int64
	// From is the log's checkpoint before the span.
	From    int64
	Entries []*wal.Entry
	// Bytes is the memory that the span holds, of which RunBytes is records.
	Bytes, RunBytes int64
	// Final is set if the log ends with the span.
	Final bool
	// Segment, if set, is a file that has all the entries and may become a data object. With
	// MustAdopt it must, because the disk has no room for a copy.
	Segment   *wal.Segment
	MustAdopt bool
	// Abandoned is set, with Final, if the rest of the log was given up.
	Abandoned bool

	// streams and runs are those of the first counted entries.
	streams       map[int64]struct{}
	runs, counted int
}

// SpanSizes says when a span is full. A span is wide, and may go on from Usual to Wide, while it has very many
// streams and the same streams keep coming. Each stream then gets fewer rows for the same appends.
type SpanSizes struct{ Usual, Wide int64 }

// Full reports whether the span should end.
func (s *Span) Full(sizes SpanSizes) bool {
	if s.Bytes < sizes.Usual {
		return false
	}
	if s.Bytes >= sizes.Wide {
		return true
	}
	if s.streams == nil {
		s.streams = map[int64]struct{}{}
	}
	for ; s.counted < len(s.Entries); s.counted++ {
		for _, run := range s.Entries[s.counted].Runs {
			s.streams[run.Stream] = struct{}{}
			s.runs++
		}
	}
	keepComing := s.runs >= len(s.streams)+len(s.streams)/8
	return !keepComing || s.Bytes >= int64(len(s.streams))*bytesPerStream
}

// Idle reports whether the span has nothing to commit.
func (s *Span) Idle() bool { return len(s.Entries) == 0 && !s.Final }

// Add appends an entry, which costs entryBytes besides its runs.
func (s *Span) Add(e *wal.Entry, entryBytes int64) {
	s.Entries = append(s.Entries, e)
	s.Bytes += entryBytes
	for _, run := range e.Runs {
		s.Bytes += run.Length + AppendOverhead*int64(len(run.Batches))
		s.RunBytes += run.Length
	}
}

// Through is the number of the span's last entry.
func (s *Span) Through() int64 { return s.From + int64(len(s.Entries)) }

// Next returns the empty span that follows.
func (s *Span) Next() *Span { return &Span{Log: s.Log, From: s.Through()} }
