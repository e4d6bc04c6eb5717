package wal

import (
	"errors"
	"path"
	"slices"

	"github.com/pico/pico/engine/vfs"
)

// A foundFrame is one that a replay has read.
type foundFrame struct {
	number, position int64
	data             []byte
}

// noteFound keeps the frames that no later one has vouched for.
func (s *Segment) noteFound(frame foundFrame, synced int64) {
	s.unvouched = append(slices.DeleteFunc(s.unvouched, func(f foundFrame) bool { return f.number <= synced }), frame)
}

// Adopt makes the segment a data object as well: it appends a trailer, which a
// replay ignores, and links the file under key.
func (s *Segment) Adopt(trailer []byte, key string) error {
	write := s.finishFound
	if s.file != nil {
		write = func(trailer []byte) error { return s.finish(s.file, trailer) }
	}
	if err := write(trailer); err != nil {
		return err
	}
	files, folder := s.log.files, path.Dir(key)
	if err := files.MkdirAll(folder); err != nil {
		return err
	}
	if err := files.Link(s.key, key); err != nil {
		return err
	}
	return files.SyncDir(folder)
}

func (s *Segment) finish(file vfs.Writer, trailer []byte) error {
	if err := file.WriteBlocks([][]byte{trailer}, s.size); err != nil {
		return err
	}
	if err := file.Truncate(s.size + int64(len(trailer))); err != nil {
		return err
	}
	return file.Sync()
}

// finishFound is for a segment from a replay. It writes the last frames again, because their
// writer's sync may have failed. They can then still be read, and yet no later sync makes them durable.
func (s *Segment) finishFound(trailer []byte) (err error) {
	file, err := s.log.files.Reopen(s.key)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	for _, frame := range s.unvouched {
		if err := file.WriteBlocks([][]byte{frame.data}, frame.position); err != nil {
			return err
		}
	}
	return s.finish(file, trailer)
}
