package cli

import "testing"

func TestAdminReady(t *testing.T) {
	isolate(t)
	s3 := startS3(t)
	node := serve(t, s3.flag("data"), "--shutdown-timeout-sec=600")
	t.Setenv("PICO_ADMIN_ENDPOINT", node.place("admin"))
	run(t, "admin ready", "").wantOutput("")
	run(t, "admin ready --admin-endpoint "+node.place("http"), "").wantFailure(exitUnavailable, "404 Not Found; check --admin-endpoint")

	_, release := appendHeld(t, node, s3)
	node.signal()
	for status := 200; status == 200; {
		status, _ = call(t, "GET", node.place("admin")+"/ready", "")
	}
	run(t, "admin ready", "").wantFailure(exitUnavailable, "shutting down")
	release()
	node.stop()
	run(t, "admin ready", "").wantFailure(exitUnavailable, "no answer")
}
