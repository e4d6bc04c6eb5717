package core

import "context"

// FlushJournal stores every change to the catalog so far.
func (e *Engine) FlushJournal(ctx context.Context) error { return e.shared.journal.Flush(ctx) }
