package frameworks

import "fmt"

// transfer is one transaction: a debit, a credit, and its id as the offset of its teller's group.
type transfer struct {
	id         int
	teller     *teller
	commitStep int // which of the teller's steps commits it, from 1; 0 if none does
}

// open asks a teller to begin a transfer and store its debit.
func (b *bank) open(w *teller) *transfer {
	b.t.Helper()
	tr := &transfer{id: len(b.transfers), teller: w}
	b.transfers = append(b.transfers, tr)
	w.ask("begin", "send "+tr.debitEntry(), "flush")
	return tr
}

func (tr *transfer) amount() int { return 1 + tr.id%100 }

func (tr *transfer) debitEntry() string {
	return fmt.Sprint(tr.id%accounts, tr.id, -tr.amount())
}

func (tr *transfer) creditEntry() string {
	return fmt.Sprint((tr.id+1+tr.id%(accounts-1))%accounts, tr.id, tr.amount())
}

func (tr *transfer) creditSteps() []string {
	steps := []string{"send " + tr.creditEntry(), "flush"}
	if !tr.teller.lacksOffsets {
		steps = append(steps, fmt.Sprint("offset ", tr.id))
	}
	return steps
}

// finish asks for the rest of the transfer, and then to "commit" or "abort".
func (tr *transfer) finish(end string) { tr.end(append(tr.creditSteps(), end)...) }

// end asks for the last steps all at once, since a teller that fails takes no more.
func (tr *transfer) end(steps ...string) {
	tr.teller.ask(steps...)
	if steps[len(steps)-1] == "commit" {
		tr.commitStep = tr.teller.asked
	}
}

func (tr *transfer) confirmed() bool { return tr.commitStep > 0 && tr.teller.taken() >= tr.commitStep }

// inDoubt reports whether the teller was killed while it committed.
func (tr *transfer) inDoubt() bool { return !tr.teller.fenced && tr.teller.taken()+1 == tr.commitStep }
