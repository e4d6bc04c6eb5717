package core

import "context"

// FlushJournal stores every change to the catalog so far.
func (e *Engine) FlushJournal(ctx context.Context) error { return e.shared.journal.Flush(ctx) }

// Decided hands the journal a decision, as the catalog does.
func (e *Engine) Decided(decision []byte) { e.shared.journal.Decided(decision) }
