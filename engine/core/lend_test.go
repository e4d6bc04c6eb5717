package core_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/vfstest"
	"github.com/pico/pico/internal/piece"
)

// withLoans runs a test on a directory, with only the page cache, with too few chunks, and with enough.
func withLoans(t *testing.T, test func(*rig)) {
	for name, bytes := range map[string]int64{"files": 0, "mixed": 1 << 20, "chunks": 64 << 20} {
		t.Run(name, func(t *testing.T) {
			withRig(t, catalog.LogSegments, func(r *rig) {
				r.node.ChunkBytes = bytes
				test(r)
			})
		})
	}
}

func (r *rig) lend(id core.StreamID, asked core.Read, loan *core.Loan) core.LentPage {
	r.Helper()
	page, err := r.Lend(r.Context(), id, asked, loan)
	r.must(err)
	return page
}

func (r *rig) bytesOf(pieces piece.List) []byte {
	r.Helper()
	data, err := io.ReadAll(new(slices.Clone(pieces)))
	r.must(err)
	return data
}

var wholeStream = core.Read{MaxBytes: 64 << 20}

func TestALentPageHasTheSameBatchesAsOneThatIsRead(t *testing.T) {
	withLoans(t, func(r *rig) {
		random, noise := rand.New(rand.NewPCG(1, 2)), rand.NewChaCha8([32]byte{})
		ids := []core.StreamID{r.start(), r.create()}
		for range 60 {
			for range 1 + random.IntN(5) {
				value := make([]byte, 1<<random.IntN(18))
				_, _ = noise.Read(value)
				r.Submit(r.Context(), ids[random.IntN(2)], plain(string(value), "second"))
			}
			r.put(ids[0], plain("last"))
		}
		pass(18 * time.Minute) // the tails go, and what this engine has written stays known
		var inFiles int
		r.warmAndCold(func() {
			var loan core.Loan
			var pages []core.LentPage
			var wanted [][]byte
			for range 150 {
				id := ids[random.IntN(2)]
				asked := core.Read{From: random.Int64N(r.row(id).End), MaxBytes: 1 << random.IntN(23), AtLeastOne: random.IntN(2) == 0, Ahead: 1 << 20}
				read, err := r.Read(r.Context(), id, asked)
				r.must(err)
				lent := r.lend(id, asked, &loan)
				if lent.Next != read.Next || lent.Bytes != read.Bytes {
					r.Fatalf("%+v: %d bytes up to %d were lent, and %d up to %d read", asked, lent.Bytes, lent.Next, read.Bytes, read.Next)
				}
				pages, wanted = append(pages, lent), append(wanted, slices.Concat(read.Batches...))
				inFiles += lent.Bytes - lent.Pieces.InMemory()
				if random.IntN(5) > 0 {
					continue
				}
				for i, page := range pages { // later reads have not taken their memory
					if !bytes.Equal(r.bytesOf(page.Pieces), wanted[i]) {
						r.Fatalf("the page up to %d has other bytes", page.Next)
					}
				}
				loan.Return(false)
				pages, wanted = nil, nil
			}
			loan.Return(false)
		})
		if r.node.ChunkBytes <= 1<<20 && inFiles == 0 {
			r.Fatal("no batch stayed in its file")
		}
	})
}

// storeOne returns a stream with one large batch, which the engine has not yet read, and its object.
func (r *rig) storeOne() (core.StreamID, catalog.Object) {
	id := r.start()
	r.put(id, plain(filler(100<<10)))
	r.restart()
	return id, r.extents(id)[0].Object
}

func TestARunIsVerifiedBeforeItIsFirstLent(t *testing.T) {
	withLoans(t, func(r *rig) {
		id, object := r.storeOne()
		r.flipBit(object.Key, 50<<10)
		var loan core.Loan
		defer loan.Return(false)
		for range 2 {
			_, err := r.Lend(r.Context(), id, wholeStream, &loan)
			r.wantError(err, core.ErrDamaged, object.Key)
		}
	})
}

func TestARunThatWasWrittenLongAgoIsVerified(t *testing.T) {
	withLoans(t, func(r *rig) {
		id := r.start()
		r.put(id, plain(filler(100<<10)))
		pass(25 * time.Minute)
		key := r.extents(id)[0].Object.Key
		r.flipBit(key, 50<<10)
		var loan core.Loan
		defer loan.Return(false)
		_, err := r.Lend(r.Context(), id, wholeStream, &loan)
		r.wantError(err, core.ErrDamaged, key)
	})
}

func TestARunIsVerifiedAgainAfterAFailedTransfer(t *testing.T) {
	withRig(t, catalog.LogSegments, func(r *rig) {
		id, object := r.storeOne()
		var loan core.Loan
		r.lend(id, wholeStream, &loan)
		reads := 0
		r.disk.SetHook(func(op vfstest.Op, name string) error {
			if op == vfstest.Read && name == object.Key {
				reads++
			}
			return nil
		})
		if r.lend(id, wholeStream, &loan); reads > 0 {
			r.Fatal("a verified run was read again")
		}
		r.flipBit(object.Key, 50<<10)
		loan.Return(true)
		_, err := r.Lend(r.Context(), id, wholeStream, &loan)
		loan.Return(false)
		r.wantError(err, core.ErrDamaged, object.Key)
	})
}

func TestALoanOutlastsItsObjectAndThenHoldsNoFile(t *testing.T) {
	withLoans(t, func(r *rig) {
		id, _ := r.storeOne()
		var loan core.Loan
		page := r.lend(id, wholeStream, &loan)
		before := r.bytesOf(page.Pieces)
		r.must(r.DeleteStreams(r.Context(), id))
		pass(10 * time.Minute)
		if left := r.keys("data/"); len(left) > 0 || !bytes.Equal(r.bytesOf(page.Pieces), before) {
			r.Fatalf("the objects are %q, or the page has changed", left)
		}
		open := r.disk.OpenFiles()
		loan.Return(false)
		if pass(3 * time.Second); r.disk.OpenFiles() != open-1 {
			r.Fatalf("%d files were open during the loan, and %d are now", open, r.disk.OpenFiles())
		}
	})
}

func TestNeighboursInAnObjectShareAGet(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.open()
		var wants []core.Want
		for range 100 {
			wants = append(wants, core.Want{Stream: r.create(), Bytes: 1 << 20})
		}
		for _, want := range wants {
			r.Submit(r.Context(), want.Stream, plain(filler(20<<10)))
		}
		r.restart()
		before := r.gets()
		r.Prefetch(r.Context(), wants)
		for _, want := range wants {
			r.want(want.Stream, "0:"+filler(20<<10))
		}
		if gets := r.gets() - before; gets != 2 {
			r.Fatalf("100 streams took %d GETs, where one has the index and one the records", gets)
		}
	})
}

func TestASharedGetReadsLittleThatIsNotWanted(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.open()
		var wants []core.Want
		for range 40 {
			wanted, other := r.create(), r.create()
			r.Submit(r.Context(), wanted, plain(filler(1<<10)))
			r.Submit(r.Context(), other, plain(filler(100<<10)))
			wants = append(wants, core.Want{Stream: wanted, Bytes: 1 << 20})
		}
		r.restart()
		before := r.gets()
		r.Prefetch(r.Context(), wants)
		pass(time.Second)
		if gets := r.gets() - before; gets < 10 || gets > 20 {
			r.Fatalf("40 small runs among 4 MiB took %d GETs", gets)
		}
	})
}
