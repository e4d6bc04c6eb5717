package native

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/pico/pico/http/internal/streams"
)

// An event's id and a cursor are a number, this separator, and the id of the stream that gave them.
// A reader that sends one back is thereby told if its stream has been deleted and made again.
const streamSeparator = "@"

func inStream(number int64, partition streams.Partition) string {
	return strconv.FormatInt(number, 10) + streamSeparator + partition.TopicID()
}

// numberIn returns the number of an id or a cursor, unless another stream gave it. A plain number suits any stream.
func numberIn(text string, partition streams.Partition) (string, error) {
	number, streamID, named := strings.Cut(text, streamSeparator)
	if named && streamID != partition.TopicID() {
		return number, fmt.Errorf("%w, and its seqs have started over; read it from seq 0, with no cursor or Last-Event-ID", streams.ErrRecreated)
	}
	return number, nil
}

// resumeAt is the seq of an event's id, which came as the header or parameter of that name.
func resumeAt(name, eventID string, partition streams.Partition) (int64, error) {
	number, recreated := numberIn(eventID, partition)
	seq, err := streams.ParseNumber(name, number, 0, math.MaxInt64)
	if err != nil {
		return 0, err
	}
	return seq, recreated
}
