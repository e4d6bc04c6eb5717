package compat

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const smallDiskBytes = 200 << 20

// onSmallDisks gives the test a node that has its database and its records on a small file system, of each kind.
func onSmallDisks(t *testing.T, test func(t *testing.T, node *harness.Node, disk string)) {
	for name, mount := range map[string]func(testing.TB, int) string{"tmpfs": harness.SmallDisk, "ext4": harness.SmallExt4} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk := mount(t, smallDiskBytes)
			node := harness.NewNode(t, harness.Directory(filepath.Join(disk, "objects")), "--delete-grace=100ms")
			node.Database = filepath.Join(disk, "data", "meta.db")
			node.Start()
			for _, topic := range []string{"/large", "/tiny"} {
				checktest.Equal(t, "status of a creation", request(t, http.MethodPut, node.HTTP+topic, "").status, http.StatusCreated)
			}
			test(t, node, disk)
		})
	}
}

// appendMiBs writes a MiB to the large topic and a line to the tiny one, so many times or until
// the node refuses. It returns how many lines were acknowledged.
func appendMiBs(t *testing.T, node *harness.Node, most int) (lines int) {
	value := make([]byte, 1<<20)
	_, _ = rand.Read(value) // it cannot fail
	for ; lines < most; lines++ {
		for _, each := range [][2]string{{"/large", string(value)}, {"/tiny", "line"}} {
			if response := request(t, http.MethodPost, node.HTTP+each[0], each[1]); response.status != http.StatusOK {
				checktest.Equal(t, "status of an append to a full disk", response.status, http.StatusServiceUnavailable)
				return lines
			}
		}
	}
	return lines
}

// wantFreedByDeleting deletes the large topic, and then writes about half of what it had again.
func wantFreedByDeleting(t *testing.T, node *harness.Node, lines int) {
	checktest.Equal(t, "the tiny topic", request(t, http.MethodGet, node.HTTP+"/tiny?format=lines", "").body, strings.Repeat("line\n", lines))
	checktest.Equal(t, "status of the deletion", request(t, http.MethodDelete, node.HTTP+"/large", "").status, http.StatusNoContent)
	checktest.Equal(t, "status of a creation", request(t, http.MethodPut, node.HTTP+"/large", "").status, http.StatusCreated)
	more := 0
	node.Await(func() error {
		if more += appendMiBs(t, node, lines/2-more); more < lines/2 {
			return fmt.Errorf("only %d MiB have been freed, of %d", more, lines)
		}
		return nil
	})
	node.Stop()
	harness.Run(t, fsck(t, node))
}

func TestANodeThatHasFilledItsDiskStartsAndDeletes(t *testing.T) {
	t.Parallel()
	onSmallDisks(t, func(t *testing.T, node *harness.Node, _ string) {
		lines := appendMiBs(t, node, smallDiskBytes>>20)
		if lines < smallDiskBytes>>20*2/3 {
			t.Fatalf("the disk took only %d MiB", lines)
		}
		node.Restart()
		node.Crash()
		node.Start()
		wantFreedByDeleting(t, node, lines)
	})
}

func TestANodeRecoversOnADiskThatAnotherProgramHasFilled(t *testing.T) {
	t.Parallel()
	onSmallDisks(t, func(t *testing.T, node *harness.Node, disk string) {
		node.Await(func() error {
			_, err := os.Stat(filepath.Join(disk, "objects", "tmp", "reserve"))
			return err
		})
		lines := appendMiBs(t, node, 100)
		node.Crash()
		fillDisk(t, filepath.Join(disk, "ballast"))
		node.Start()
		wantFreedByDeleting(t, node, lines)
	})
}

func TestANodeDoesNotFillItsDiskWithMetadata(t *testing.T) {
	t.Parallel()
	const diskBytes = 16 << 20
	disk := harness.SmallDisk(t, diskBytes)
	node := harness.NewNode(t, harness.Directory(filepath.Join(disk, "objects")))
	node.Database = filepath.Join(disk, "data", "meta.db")
	node.Start()
	create := func(topic int) answer {
		return requestWith(t, http.MethodPut, fmt.Sprint(node.HTTP, "/wide", topic), "", http.Header{"Pico-Partitions": {"2000"}})
	}
	topics, last := 0, create(0)
	for ; last.status == http.StatusCreated; last = create(topics) {
		topics++
	}
	checktest.Equal(t, "status of a creation on a full disk", last.status, http.StatusServiceUnavailable)
	if !strings.Contains(last.body, "the disk of the database is nearly full") {
		t.Fatalf("after %d topics the refusal is %q", topics, last.body)
	}
	node.Crash()
	node.Start()
	for topic := range topics {
		checktest.Equal(t, "status of a deletion", request(t, http.MethodDelete, fmt.Sprint(node.HTTP, "/wide", topic), "").status, http.StatusNoContent)
	}
	node.Await(func() error {
		if last = create(0); last.status != http.StatusCreated {
			return fmt.Errorf("a creation still gets %q", last.body)
		}
		return nil
	})
	node.Await(func() error {
		if last = request(t, http.MethodPost, node.HTTP+"/wide0", "line"); last.status != http.StatusOK {
			return fmt.Errorf("an append still gets %q", last.body)
		}
		return nil
	})
}
