// Package wake signals a goroutine that may be busy. It imports no other part of Pico.
package wake

// Notify sends on a channel unless that would block. With a buffer of one, any
// number of calls before the receiver next waits count as one.
func Notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
