package batch

import (
	"bytes"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
)

// decodeGzip reads exactly one gzip member. Kafka accepts several in a row, but librdkafka then skips the later
// members' records, hangs or aborts.
func (d *decoder) decodeGzip(input []byte) error {
	d.input.Reset(input)
	defer d.input.Reset(nil) // otherwise the pooled decoder keeps the whole request alive
	if err := d.gzip.Reset(&d.input); err != nil {
		return err
	}
	d.gzip.Multistream(false)
	for {
		room := d.overflow[:]
		atLimit := d.reserve(1) != nil
		if !atLimit {
			room = d.room()
		}
		size, err := d.gzip.Read(room)
		if atLimit && size > 0 {
			return errOverLimit
		}
		d.advance(size)
		if errors.Is(err, io.EOF) {
			if d.input.Len() > 0 {
				return errors.New("bytes follow the first gzip member")
			}
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (e *encoder) appendGzip(output, input []byte) []byte {
	buffer := bytes.NewBuffer(output)
	if e.gzip == nil {
		e.gzip = gzip.NewWriter(buffer)
	}
	e.gzip.Reset(buffer)
	// Neither can fail, since a bytes.Buffer cannot.
	_, _ = e.gzip.Write(input)
	_ = e.gzip.Close()
	return buffer.Bytes()
}
