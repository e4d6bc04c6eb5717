package streams

import "time"

// A client is slow once the node has waited slowTime in all for it to send one body, or to take one page.
const slowTime = 500 * time.Millisecond

// patience finds out that a client is slow. A read or a write of HTTP cannot go on after
// it has timed out, so a timer acts while that call is still blocked.
type patience struct {
	// setAside runs at most once, and only during a call of wait. It must not touch what that call is using.
	setAside func()

	waited time.Duration
	slow   bool
	timer  *time.Timer
	done   chan struct{} // closed once setAside has returned
}

// wait makes a call that waits for the client.
func (p *patience) wait(call func([]byte) (int, error), data []byte) (int, error) {
	if p.slow {
		return call(data)
	}
	if p.timer == nil {
		p.done = make(chan struct{})
		p.timer = time.AfterFunc(slowTime, func() {
			defer close(p.done)
			p.setAside()
		})
	} else {
		p.timer.Reset(slowTime - p.waited)
	}
	began := time.Now()
	n, err := call(data)
	if p.waited, p.slow = p.waited+time.Since(began), !p.timer.Stop(); p.slow {
		<-p.done
	}
	return n, err
}
