package kafka

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"log/slog"

	"github.com/pico/pico/internal/spool"
)

// slowSocket moves a piece each second.
type slowSocket struct {
	net.Conn
	piece, left int
}

func (s *slowSocket) Read(into []byte) (int, error) {
	if s.left == 0 {
		time.Sleep(time.Second)
		s.left = s.piece
	}
	n, err := s.Conn.Read(into[:min(len(into), s.left)])
	s.left -= n
	return n, err
}

func (s *slowSocket) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, s.piece) {
		if _, err := s.Conn.Write(piece); err != nil {
			return 0, err
		}
		time.Sleep(time.Second)
	}
	return len(data), nil
}

func (c *client) slowed(bytesPerSecond int) *client {
	c.socket = &slowSocket{Conn: c.socket, piece: bytesPerSecond}
	return c
}

// withSpools gives a server so much room for slow clients.
func withSpools(o setup, memoryBytes, diskBytes int64) setup {
	earlier := o.server
	o.server = func(s *server) {
		s.Memory.Spools = spool.NewSpace(memoryBytes, diskBytes, slog.New(slog.DiscardHandler))
		if earlier != nil {
			earlier(s)
		}
	}
	return o
}

// dialTLS turns TLS on for the server's new connections, and makes one.
func (s *testServer) dialTLS() *client {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{"pico"}, NotAfter: time.Now().Add(time.Hour)}
	encoded, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		s.t.Fatal(err)
	}
	certificate, _ := x509.ParseCertificate(encoded)
	roots := x509.NewCertPool()
	roots.AddCert(certificate)
	synctest.Wait()
	s.port.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{encoded}, PrivateKey: private}}, SessionTicketsDisabled: true}
	c := s.dial()
	c.socket = tls.Client(c.socket, &tls.Config{RootCAs: roots, ServerName: "pico"})
	synctest.Wait()
	return c
}

func (s *testServer) wantNothingSpooled() {
	s.t.Helper()
	synctest.Wait()
	memory, disk := s.Memory.Spools.Used()
	wantEqual(s.t, "bytes in spools", memory+disk, 0)
}

func TestSlowSendersDoNotHoldUpOthers(t *testing.T) {
	for name, diskBytes := range map[string]int64{"in files": 1 << 30, "with spools that fill up": 3 << 20} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, withSpools(withProduceFrames(1<<20), 1<<20, diskBytes), func(t *testing.T, s *testServer, c *client) {
				orders, b := c.createTopic("orders", 1), batchOfSize(900<<10)
				var senders sync.WaitGroup
				for range 6 {
					sender := s.dial().slowed(64 << 10)
					senders.Go(func() { sender.produce(orders, b) })
				}
				time.Sleep(5 * time.Second)
				began := time.Now()
				c.produce(orders, b)
				wantEqual(t, "the wait of a fast sender", time.Since(began), 0)
				senders.Wait()
				wantEqual(t, "the next offset", c.produce(orders, batchOf("last")), 7)
				s.wantNothingSpooled()
			})
		})
	}
}

func TestSlowReadersDoNotHoldUpOthers(t *testing.T) {
	for name, dial := range map[string]func(*testServer) *client{"plain": (*testServer).dial, "TLS": (*testServer).dialTLS} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, withSpools(setup{}, 1<<20, 1<<30), func(t *testing.T, s *testServer, _ *client) {
				b := batchOfSize(1<<20 - 100)
				req := coldTopic(s, 1, b).fetchRequest(0)
				const others = coldResponseBytes - 2*coldUnitBytes // which leaves room for two responses
				wantEqual(t, "the room was free", s.fetcher.ColdBytes.TryAcquire(others), true)
				var readers sync.WaitGroup
				for range 4 {
					reader := dial(s).slowed(50 << 10)
					reader.send(req)
					readers.Go(func() {
						wantEqual(t, "a slow reader's records", slices.Equal(reader.fetched(req)[0].RecordBatches[16:], b[16:]), true)
					})
				}
				time.Sleep(2 * time.Second)
				fast, began := dial(s), time.Now()
				wantEqual(t, "a fast reader's records", sizesOf(fast.fetch(req)), []int{len(b)})
				wantEqual(t, "its wait", time.Since(began), 0)
				readers.Wait()
				s.fetcher.ColdBytes.Release(others)
				s.wantNothingPinned()
				s.wantNothingSpooled()
			})
		})
	}
}

func TestSlowReadersOfTheTailKeepBoundedMemoryWhenNoSpoolHasRoom(t *testing.T) {
	inBubble(t, withSpools(setup{}, 0, 0), func(t *testing.T, s *testServer, c *client) {
		orders, b := c.createTopic("orders", 15), batchOfSize(1<<20-100)
		c.produce(orders, slices.Repeat([][]byte{b}, 15)...)
		req := orders.fetchRequest(make([]int64, 15)...)
		var readers []*client
		for range 10 {
			readers = append(readers, s.dial())
			readers[len(readers)-1].send(req)
		}
		time.Sleep(2 * slowTime)
		var served int
		for _, reader := range readers {
			if _, err := reader.readFrame(); err == nil {
				served++
			}
		}
		wantEqual(t, "responses that were kept", served, coldResponseBytes/(15<<20))
		s.wantNothingPinned()
	})
}
