package frameworks

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// The ledger has a partition for each account. A record is a transfer's id and a change of balance.
const (
	ledger   = "ledger"
	accounts = 4
)

func TestTheBankKeepsItsTotal(t *testing.T) {
	t.Parallel()
	testBank(t, oneNode(t))
}

// testBank has every client write transfers to the same accounts at once, and read them all.
func testBank(t *testing.T, c cluster) {
	c.createTopics(t, accounts, ledger)
	b := &bank{t: t, cluster: c, admin: c.admin(t), auditor: c.follow(t, ledger, kgo.ReadCommitted())}
	readers := map[string]*harness.Process{}
	for _, client := range bankClients {
		readers[client.name] = harness.Start(t, client.command(t, c.bootstrap, "read", strconv.Itoa(accounts)))
	}
	b.hire()
	b.keepBusy()
	b.audit("with no fault")
	b.checkProtocols()

	for range 5 {
		b.keepBusy()
		c.crash()
	}
	b.audit("after crashes of a broker under load")

	for _, end := range []string{"commit", "abort"} {
		open := b.openHalfway()
		c.crash()
		for _, tr := range open {
			tr.finish(end)
		}
		b.audit("after a crash of a broker between debit and " + end)
	}

	b.openHalfway()
	b.killTellers()
	b.hire()
	b.audit("after kills of the clients between debit and credit")

	b.keepBusy()
	b.killTellers()
	c.crash()
	b.hire()
	b.audit("after kills of the clients and a broker under load")

	b.zombiesWrite()
	b.audit("after zombies wrote")
	b.zombiesCommit()
	b.audit("after zombies committed")

	b.keepBusy()
	want := b.audit("at the end")
	checktest.Equal(t, "what is read afterwards", byAccount(entryLines(c.readAll(t, ledger, kgo.ReadCommitted()))), want)
	for name, reader := range readers {
		reader.Await(func() error { return differs("what "+name+" has read", byAccount(wholeLines(reader.Stdout())), want) })
	}
}

type bank struct {
	t       testing.TB
	cluster cluster
	admin   *kadm.Client
	auditor *reader

	tellers   []*teller // the latest of each client
	transfers []*transfer
}

// hire starts a teller of each client, which fences the one before it.
func (b *bank) hire() {
	b.t.Helper()
	b.tellers = nil
	for _, client := range bankClients {
		b.tellers = append(b.tellers, startTeller(b.t, b.cluster, client))
	}
	b.awaitTellers()
}

func (b *bank) awaitTellers() {
	b.t.Helper()
	for _, w := range b.tellers {
		w.awaitSteps()
	}
}

func (b *bank) killTellers() {
	for _, w := range b.tellers {
		w.Kill()
	}
}

// keepBusy returns once each teller has made some transfers, while all have more to make.
func (b *bank) keepBusy() {
	b.t.Helper()
	const backlogSteps, progressSteps = 40, 40
	goals := map[*teller]int{}
	for _, w := range b.tellers {
		goals[w] = w.taken() + progressSteps
	}
	harness.Eventually(b.t, func() (err error) {
		for _, w := range b.tellers {
			for w.asked < w.taken()+backlogSteps {
				if tr := b.open(w); tr.id%5 == 0 {
					tr.finish("abort")
				} else {
					tr.finish("commit")
				}
			}
			if !w.Running() {
				b.t.Fatalf("%s has ended", w.name)
			}
			if w.taken() < goals[w] {
				err = fmt.Errorf("%s has taken %d steps of %d", w.name, w.taken(), goals[w])
			}
		}
		return err
	})
}

// openHalfway leaves each teller with a debit that is stored, and has no credit.
func (b *bank) openHalfway() (open []*transfer) {
	b.t.Helper()
	for _, w := range b.tellers {
		open = append(open, b.open(w))
	}
	b.awaitTellers()
	return open
}

// zombiesWrite has tellers go on with a transfer after their successors have started.
func (b *bank) zombiesWrite() {
	b.t.Helper()
	open := b.openHalfway()
	b.hire()
	// A successor's open transaction must not take in the zombie's credit.
	successors := b.openHalfway()
	for _, tr := range open {
		tr.finish("commit")
		tr.teller.awaitFencing()
	}
	for _, tr := range successors {
		tr.finish("commit")
	}
}

// zombiesCommit has tellers that lack only the commit try it, at a broker that has restarted since they were fenced.
func (b *bank) zombiesCommit() {
	b.t.Helper()
	open := b.openHalfway()
	for _, tr := range open {
		tr.teller.ask(tr.creditSteps()...)
	}
	b.awaitTellers()
	b.hire()
	b.cluster.crash()
	for _, tr := range open {
		tr.end("commit")
		tr.teller.awaitFencing()
	}
}

// audit waits for the tellers, holds the ledger to what they were told, and returns its entries.
func (b *bank) audit(when string) map[string][]string {
	b.t.Helper()
	b.awaitTellers()
	records := b.auditor.toEnd()
	total, entries := 0, map[string][]string{}
	for _, r := range records {
		change, err := strconv.Atoi(string(r.Value))
		checktest.NoError(b.t, err)
		total += change
		entries[string(r.Key)] = append(entries[string(r.Key)], entryLine(r))
	}

	last := map[string]int64{} // by client
	for _, tr := range b.transfers {
		got := slices.Sorted(slices.Values(entries[strconv.Itoa(tr.id)]))
		var want []string
		if tr.confirmed() || tr.inDoubt() && len(got) > 0 {
			want = slices.Sorted(slices.Values([]string{tr.debitEntry(), tr.creditEntry()}))
			last[tr.teller.name] = int64(tr.id)
		}
		if !slices.Equal(got, want) {
			b.t.Fatalf("%s, transfer %d of %s has the entries %q, want %q", when, tr.id, tr.teller.name, got, want)
		}
	}
	checktest.Equal(b.t, when+", the change of the total", total, 0)

	for _, w := range b.tellers {
		if !w.lacksOffsets {
			offsets, err := b.admin.FetchOffsets(kadm.RequireStable(harness.Context(b.t)), w.name)
			checktest.NoError(b.t, err)
			checktest.Equal(b.t, when+", the offset of "+w.name, offsets[ledger][0].At, last[w.name])
		}
	}
	b.t.Logf("%s, %d of %d transfers are made", when, len(entries), len(b.transfers))
	return byAccount(entryLines(records))
}

// checkProtocols tells them apart by whether the first tellers' epochs rose.
func (b *bank) checkProtocols() {
	b.t.Helper()
	rose := map[string]bool{}
	for _, r := range b.auditor.soFar() {
		id, err := strconv.Atoi(string(r.Key))
		checktest.NoError(b.t, err)
		if r.ProducerEpoch > 0 {
			rose[b.transfers[id].teller.name] = true
		}
	}
	for _, w := range b.tellers {
		checktest.Equal(b.t, w.name+" has a new epoch for each transaction", rose[w.name], w.kip890)
	}
}

func entryLines(records []*kgo.Record) (lines []string) {
	for _, r := range records {
		lines = append(lines, entryLine(r))
	}
	return lines
}

func byAccount(entries []string) map[string][]string {
	grouped := map[string][]string{}
	for _, entry := range entries {
		account, _, _ := strings.Cut(entry, " ")
		grouped[account] = append(grouped[account], entry)
	}
	return grouped
}
