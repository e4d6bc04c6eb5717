package streams

import (
	"context"
	"net/http"
	"net/netip"
	"strings"

	"github.com/pico/pico/broker/auth"
)

// Identify finds who has made a request: the holder of its bearer token, or with none anonymous.
func Identify(guard *auth.Guard, r *http.Request) (auth.Principal, error) {
	client, _ := netip.ParseAddrPort(r.RemoteAddr) // no ACL names a host that has no address
	given := r.Header["Authorization"]
	if len(given) == 0 {
		return guard.Anonymous(client.Addr())
	}
	scheme, token, _ := strings.Cut(given[0], " ")
	if len(given) > 1 || !strings.EqualFold(scheme, "Bearer") {
		token = ""
	}
	return guard.Bearer(strings.TrimSpace(token), client.Addr())
}

// Challenge goes with a 401.
func Challenge(w http.ResponseWriter) { w.Header().Set("WWW-Authenticate", `Bearer realm="pico"`) }

type callerKey struct{}

type caller struct {
	who auth.Principal
	// authorization is for asking another node on its behalf.
	authorization []string
}

// Identified is the context of a request whose principal is known.
func Identified(r *http.Request, who auth.Principal) context.Context {
	return context.WithValue(r.Context(), callerKey{}, caller{who, r.Header["Authorization"]})
}

// Admit lets through to a dialect only the requests that have a principal, and ends a read
// when its credential does.
func (s *Service) Admit(dialect http.Handler) http.Handler {
	guard := s.config.Broker.Guard()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who, err := Identify(guard, r)
		if err != nil {
			s.Fail(w, r, err)
			return
		}
		ctx := Identified(r, who)
		if r.Method == http.MethodGet {
			var cancel context.CancelCauseFunc
			ctx, cancel = context.WithCancelCause(ctx)
			defer cancel(nil)
			defer who.OnEnd(func() { cancel(auth.ErrUnauthenticated) })()
		}
		dialect.ServeHTTP(w, r.WithContext(ctx))
	})
}

// Caller is the request's principal. One that has not come through [Service.Admit] may do nothing.
func (s *Service) Caller(r *http.Request) auth.Principal {
	if !s.config.Broker.Guard().Required() {
		return auth.Trusted()
	}
	return callerOf(r.Context()).who
}

func callerOf(ctx context.Context) caller {
	c, _ := ctx.Value(callerKey{}).(caller)
	return c
}
