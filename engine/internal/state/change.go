package state

import (
	"errors"
	"fmt"
)

// Change is what an append does to a stream besides adding records.
type Change struct {
	Close bool
	// Order, unless empty, becomes the stream's.
	Order string
	// Writer, unless empty, has made the append Mark.
	Writer string
	Mark   Mark
	// Ended, unless it is 0, is the number of the transaction that Producer's marker ends.
	Producer, Ended int64
}

// A run's changes are items end to end, each a type and its fields.
const (
	closeItem  = 1 // no fields
	orderItem  = 2 // the order
	writerItem = 3 // the name, epoch, sequence, offset and number of offsets
	endedItem  = 4 // the producer id and the transaction's number
)

// Encode returns nil for no change.
func (c Change) Encode() []byte {
	var out encoder
	if c.Close {
		out.put(closeItem)
	}
	if c.Order != "" {
		out.put(orderItem)
		out.putText(c.Order)
	}
	if c.Writer != "" {
		out.put(writerItem)
		out.putText(c.Writer)
		out.putMark(c.Mark)
	}
	if c.Ended != 0 {
		out.put(endedItem, c.Producer, c.Ended)
	}
	return out
}

// eachChange calls visit with each item of some encoded changes.
func eachChange(changes []byte, visit func(Change)) error {
	for in := (decoder{rest: changes}); len(in.rest) > 0; {
		var c Change
		switch item := in.next(); item {
		case closeItem:
			c.Close = true
		case orderItem:
			c.Order = in.text()
		case writerItem:
			c.Writer, c.Mark = in.text(), in.mark()
		case endedItem:
			c.Producer, c.Ended = in.next(), in.next()
		default:
			return fmt.Errorf("%w: a change of type %d needs a newer Pico", errors.ErrUnsupported, item)
		}
		if in.broken {
			return errMalformed
		}
		visit(c)
	}
	return nil
}

// Closes reports whether changes, which [State.Apply] has taken, close their stream.
func Closes(changes []byte) (closes bool) {
	_ = eachChange(changes, func(c Change) { closes = closes || c.Close })
	return closes
}
