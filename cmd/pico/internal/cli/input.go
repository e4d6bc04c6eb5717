package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/pico/pico/internal/lines"
	"github.com/pico/pico/server"
)

const (
	// batchBytes ends a batch, whatever its number of records.
	batchBytes     = 1 << 20
	maxRecordBytes = server.MaxRequestBytes
)

// A chunk is some of the input's records, or why no more follow.
type chunk struct {
	bodies [][]byte
	err    error
}

// readWhole makes one record of all the input.
func readWhole(input io.Reader, emit func(chunk) bool) {
	body, err := io.ReadAll(io.LimitReader(input, maxRecordBytes+1))
	if len(body) > maxRecordBytes {
		err = fmt.Errorf("the input is over the %d MiB that a record can be", maxRecordBytes>>20)
	}
	emit(chunk{bodies: [][]byte{body}, err: err})
}

// readLines makes a record of each line that is not empty. A chunk ends when it is
// full, and whenever the next line is not at hand, as the input may be about to pause.
func readLines(input io.Reader, perChunk int, emit func(chunk) bool) {
	in := bufio.NewReaderSize(input, batchBytes)
	var c chunk
	for number, size := 1, 0; ; number++ {
		line, err := readLine(in)
		if number == 1 {
			first, refusal := lines.Begin(line)
			line, err = first, cmp.Or(refusal, err)
		}
		if err != nil && !errors.Is(err, io.EOF) {
			emit(chunk{err: fmt.Errorf("line %d of the input: %w", number, err)})
			return
		}
		if line = lines.Record(line); len(line) > 0 {
			c.bodies, size = append(c.bodies, line), size+len(line)
		}
		buffered, _ := in.Peek(in.Buffered())
		if len(c.bodies) > 0 && (len(c.bodies) >= perChunk || size >= batchBytes || bytes.IndexByte(buffered, '\n') < 0) {
			if !emit(c) {
				return
			}
			c.bodies, size = nil, 0
		}
		if err != nil {
			return
		}
	}
}

func readLine(in *bufio.Reader) (line []byte, _ error) {
	for {
		part, err := in.ReadSlice('\n')
		if line = append(line, part...); len(line) > maxRecordBytes {
			return line, fmt.Errorf("it is over the %d MiB that a record can be", maxRecordBytes>>20)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
}
