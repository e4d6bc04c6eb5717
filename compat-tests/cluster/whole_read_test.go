package cluster

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func TestALongReadThroughAProxyIsWholeOrFails(t *testing.T) {
	t.Parallel()
	p := pair{T: t, Cluster: harness.StartCluster(t, 2)}
	near, megabyte := p.Nodes[0].HTTP, strings.Repeat(strings.Repeat("x", 999)+"\n", 1000)
	const megabytes = 48 // far more than the sockets on the way can hold
	p.createOn("far", 2)
	for range megabytes {
		call(t, 200, near, "POST /far?lines", megabyte)
	}
	whole := call(t, 200, near, "GET /far?format=lines", "")
	checktest.Equal(t, "the bytes", len(whole.body), megabytes*len(megabyte))
	checktest.Equal(t, "the next seq", whole.header.Get("Pico-Next-Seq"), "48000")

	bodies := map[string]io.Reader{}
	for _, version := range []string{"HTTP/1.0", "HTTP/1.1"} {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", near)
		checktest.NoError(t, err)
		defer conn.Close()
		fmt.Fprintf(conn, "GET /far?format=lines %s\r\nHost: localhost\r\n\r\n", version)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // its connection is closed
		checktest.NoError(t, err)
		bodies[version] = response.Body
	}
	p.Nodes[1].Crash()
	for version, body := range bodies {
		if n, err := io.Copy(io.Discard, body); err == nil {
			t.Errorf("%s: the owner crashed, and the read ended after %d bytes with no error", version, n)
		}
	}
}
