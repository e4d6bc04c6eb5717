package objstore

import (
	"context"

	"github.com/pico/pico/engine/internal/pace"
	"github.com/pico/pico/engine/vfs"
)

// stepBytes is how much upkeep reads or writes between two pauses. A sync of the log waits for all the I/O that is
// queued on the disk, so writing a whole object at once would delay appends.
const stepBytes = 1 << 20

func pacedWriter(ctx context.Context, file vfs.Writer) vfs.Writer {
	if pacer := pace.Of(ctx); pacer != nil {
		return steppingWriter{file, ctx, pacer}
	}
	return file
}

func pacedReader(ctx context.Context, file vfs.Reader) vfs.Reader {
	if pacer := pace.Of(ctx); pacer != nil {
		return steppingReader{file, ctx, pacer}
	}
	return file
}

type steppingWriter struct {
	vfs.Writer
	ctx   context.Context
	pacer *pace.Pacer
}

func (w steppingWriter) WriteBlocks(parts [][]byte, offset int64) error {
	var step [][]byte
	room, write := stepBytes, func() error { return w.Writer.WriteBlocks(step, offset) }
	for _, part := range parts {
		for len(part) > room {
			step, part = append(step, part[:room]), part[room:]
			if err := w.pacer.Step(w.ctx, write); err != nil {
				return err
			}
			step, room, offset = step[:0], stepBytes, offset+stepBytes
		}
		step, room = append(step, part), room-len(part)
	}
	return w.pacer.Step(w.ctx, write)
}

type steppingReader struct {
	vfs.Reader
	ctx   context.Context
	pacer *pace.Pacer
}

func (r steppingReader) ReadAt(buffer []byte, offset int64) (read int, err error) {
	for read < len(buffer) && err == nil {
		err = r.pacer.Step(r.ctx, func() error {
			n, err := r.Reader.ReadAt(buffer[read:min(read+stepBytes, len(buffer))], offset+int64(read))
			read += n
			return err
		})
	}
	return read, err
}

// removePaced syncs after each removal, because a disk may stall in proportion to the space that one sync frees.
func (s *dirStore) removePaced(ctx context.Context, pacer *pace.Pacer, keys []string) (err error) {
	for i := 0; i < len(keys) && err == nil; i++ {
		err = pacer.Step(ctx, func() error { return s.remove(ctx, keys[i:i+1]) })
	}
	return err
}
