package core

// These are the calls with which package cluster looks after a log that has two lanes. On any other log they do nothing.

// InlineRate is the bytes a second that the engine's log has lately put in the catalog.
func (e *Engine) InlineRate() (used int64) {
	if l := e.current.Load().lanes; l != nil {
		used, _ = l.Rates()
	}
	return used
}

// ShareBudget takes the other nodes' inline rates, and leaves them their part of [Node.InlineBudget].
func (e *Engine) ShareBudget(others []int64) {
	if l := e.current.Load().lanes; l != nil {
		l.Share(others)
	}
}

// CopyLog has the acknowledged entries that are not yet in the store copied there at once. It is for when the catalog
// does not answer. It does not block.
func (e *Engine) CopyLog() { e.current.Load().hurry() }
