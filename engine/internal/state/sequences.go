package state

// HasSequences reports whether, at now, an append could still be checked against a writer's
// sequence or the stream's order. Neither is in the batches, so a copy of the batches lacks them.
func (s *State) HasSequences(now int64) bool {
	for _, w := range s.writers {
		if now-w.lastSeen < writerLife.Milliseconds() {
			return true
		}
	}
	return s.Order != ""
}

// LastOffset is where a writer's last append begins. For a writer that is not known it is the stream's end.
func (s *State) LastOffset(name string) int64 {
	if w, known := s.writers[name]; known {
		return w.last.Offset
	}
	return s.End
}
