package http_test

import "testing"

func TestAReaderIsToldThatItsTopicWasMadeAgain(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	a.do("POST /t", "old").want(200)
	f := a.follow("/t?live=sse")
	f.wantRecord(0, "old")
	id, cursor := f.id(1), a.do("GET /t?live=long-poll", "").header.Get("Pico-Cursor")
	a.follow("/t?live=sse", "Last-Event-ID: "+id).wantControl(1, false)
	a.do("GET /t?seq="+id, "").want(200, "Pico-Next-Seq: 1")
	a.do("GET /t?seq=1&cursor="+cursor, "").want(200)

	a.do("DELETE /t", "").want(204)
	a.do("PUT /t", "").want(201)
	newID := a.do("GET /t", "").header.Get("Pico-Stream-Id")
	for _, value := range []string{"a", "b"} { // the old position is past the end, and then at it
		a.do("GET /t?live=sse", "", "Last-Event-ID: "+id).wantError(410, "recreated", "deleted and recreated").want(410, "Pico-Stream-Id: "+newID)
		a.do("GET /t?seq="+id, "").wantError(410, "recreated", "deleted and recreated")
		a.do("GET /t?seq=1&live=long-poll&cursor="+cursor, "").wantError(410, "recreated", "deleted and recreated")
		a.do("POST /t", value).want(200)
	}
	a.do("GET /t?seq=0&live=long-poll&cursor="+cursor, "").want(200).wantValues("a", "b")
	a.follow("/t?live=sse", "Last-Event-ID: 1").wantRecord(1, "b")
	a.durable.do("GET /t", "").want(200, "Pico-Stream-Id: "+newID)
}

func TestAReaderOfEventsIsToldOfRecordsThatWereTrimmed(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	a.do("POST /t?lines", "a\nb\nc").want(200)
	a.do("POST /t", "", "Pico-Trim-Seq: 2").want(200)
	f := a.follow("/t?live=sse", "Last-Event-ID: 1")
	f.want("event: trimmed", `data: {"from_seq":1,"start_seq":2}`)
	f.wantRecord(2, "c")
	a.follow("/t?live=sse").wantRecord(2, "c")
}
