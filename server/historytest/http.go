package historytest

import (
	"encoding/json"
	"net/http"
)

// Answered sets the outcome of an HTTP append from its status, which is 0 for no answer, its
// Pico-Start-Seq and its body. It reports false for a status that no fault excuses.
func (s *Send) Answered(status int, start int64, body []byte) (expected bool) {
	switch s.Outcome = Refused; status {
	case http.StatusOK:
		s.Outcome, s.Offset = Done, start
	case 0, http.StatusGatewayTimeout:
		s.Outcome = Unknown
	case http.StatusPreconditionFailed:
		var refusal struct {
			End int64 `json:"next_seq"`
		}
		s.Mismatched = json.Unmarshal(body, &refusal) == nil
		s.Offset = refusal.End
	case http.StatusServiceUnavailable:
	default:
		return false
	}
	return true
}
