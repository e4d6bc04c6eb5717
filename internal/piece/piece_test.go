package piece

import (
	"bytes"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/propertytest"
)

func TestAListHasItsPiecesBytesHoweverItIsConsumed(t *testing.T) {
	propertytest.Check(t, func(t *rapid.T) {
		var list List
		var want []byte
		for _, data := range rapid.SliceOf(rapid.SliceOf(rapid.Byte())).Draw(t, "pieces") {
			p := Piece{Bytes: data}
			if rapid.Bool().Draw(t, "in a file") {
				p = Piece{File: bytes.NewReader(slices.Concat([]byte("<<"), data, []byte(">>"))), Position: 2, Length: len(data)}
			}
			list, want = append(list, p), append(want, data...)
		}
		skipped := rapid.IntRange(0, len(want)).Draw(t, "skipped")
		list.Skip(skipped)
		want = want[skipped:]

		read, written := slices.Clone(list), slices.Clone(list)
		var out bytes.Buffer
		if _, err := written.WriteTo(&out); err != nil || !bytes.Equal(out.Bytes(), want) || written.Size() != 0 {
			t.Fatalf("wrote %x, %v, want %x", out.Bytes(), err, want)
		}
		if got, err := io.ReadAll(iotest.HalfReader(&read)); err != nil || !bytes.Equal(got, want) || list.Size() != len(want) {
			t.Fatalf("read %x, %v, want %x", got, err, want)
		}
	})
}

func TestAShortFileIsNotTheListsEnd(t *testing.T) {
	list := List{{File: bytes.NewReader([]byte("short")), Length: 6}}
	checktest.ErrorIs(t, checktest.ErrorOf(io.ReadAll(&list)), ErrUnreadable)
	checktest.ErrorIs(t, checktest.ErrorOf(list.WriteTo(io.Discard)), ErrUnreadable)
}
