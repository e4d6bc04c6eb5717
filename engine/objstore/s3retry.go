package objstore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"regexp"
	"time"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

var errNoAnswer = errors.New("no answer in time")

// retryPolicy replaces the SDK's, which has no deadline, does not cover a GET's
// body, and stops retrying altogether after a run of failures. It only rides out
// a blip: the engine above waits for as long as an outage lasts.
//
// Its durations double with each attempt. So a stalled request is soon sent again
// on another connection, and one on a slow link gets through in the end.
type retryPolicy struct {
	attempts      int
	timeout       time.Duration
	timeoutPerMiB time.Duration
	backoff       time.Duration
}

func defaultRetryPolicy() retryPolicy {
	return retryPolicy{attempts: 4, timeout: 2 * time.Second, timeoutPerMiB: time.Second, backoff: 50 * time.Millisecond}
}

// request is one attempt, from sending to the last byte of the answer. It calls
// allow, once it knows how many bytes will move, to set its deadline by them.
type request func(ctx context.Context, allow func(bytes int64)) error

// verdict is a request's last word, which is returned to the caller as it is.
type verdict struct{ error }

func (p retryPolicy) do(ctx context.Context, what string, send request) error {
	for attempt := 0; ; attempt++ {
		err := p.try(ctx, attempt, send)
		if err == nil {
			return nil
		}
		if final, ok := errors.AsType[verdict](err); ok {
			return fmt.Errorf("%s: %w", what, final.error)
		}
		if ctx.Err() != nil {
			return fmt.Errorf("%s: %w", what, ctx.Err())
		}
		failure := &s3Error{answer: answerOf(err), cause: err}
		if attempt+1 == p.attempts || !failure.transient() {
			return fmt.Errorf("%s: %w", what, failure)
		}
		backoff := p.backoff << attempt
		select {
		case <-time.After(backoff/2 + rand.N(backoff)): //nolint:gosec // jitter need not be secret
		case <-ctx.Done():
			return fmt.Errorf("%s: %w", what, ctx.Err())
		}
	}
}

func (p retryPolicy) try(ctx context.Context, attempt int, send request) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	deadline := time.AfterFunc(p.timeout<<attempt, cancel)
	defer deadline.Stop()
	err := send(ctx, func(bytes int64) {
		deadline.Reset((p.timeout + p.timeoutPerMiB/1024*time.Duration(bytes>>10)) << attempt)
	})
	if _, final := errors.AsType[verdict](err); err != nil && !final && ctx.Err() != nil {
		return errNoAnswer
	}
	return err
}

// answer is what the server said, if it said anything.
type answer struct {
	status        int
	code, message string
	region        string // where the bucket is
}

func answerOf(err error) answer {
	var a answer
	if response, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && response.Response != nil && response.Response.Response != nil {
		a.status, a.region = response.Response.StatusCode, response.Response.Header.Get("X-Amz-Bucket-Region")
	}
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		a.code, a.message = refusal.ErrorCode(), refusal.ErrorMessage()
	}
	return a
}

// s3Error is a request that failed. It does not unwrap: a cut connection must not
// match [io.ErrUnexpectedEOF], nor a missing credentials file [fs.ErrNotExist].
type s3Error struct {
	answer
	cause error
}

func (e *s3Error) transient() bool {
	switch e.code {
	case "RequestTimeout", "IncompleteBody", "BadDigest", "XAmzContentChecksumMismatch":
		return true // the body was held up or damaged on its way
	case "AccessDenied": // MinIO's answer to a PUT, when a delete beside it removes the empty folder
		call, ok := errors.AsType[*smithy.OperationError](e.cause)
		return ok && call.OperationName == "PutObject"
	}
	switch e.status {
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return true
	case http.StatusNotImplemented:
		return false
	}
	return e.status < 300 || e.status >= 500
}

var deniedActionPattern = regexp.MustCompile(`not authorized to perform:? (\w{1,30}:\w{1,60})`)

// deniedAction is the permission that AWS says is lacking, or empty. It can be one of KMS's.
func (e *s3Error) deniedAction() string {
	if match := deniedActionPattern.FindStringSubmatch(e.message); match != nil {
		return match[1]
	}
	return ""
}

func (e *s3Error) Error() string {
	if action := e.deniedAction(); action != "" { // the message has it after the caller's long name
		return fmt.Sprintf("HTTP %d %s: these credentials lack %s", e.status, printable(e.code), action)
	}
	if e.code != "" {
		return fmt.Sprintf("HTTP %d %s", e.status, printable(e.code+": "+e.message))
	}
	cause := e.cause
	if request, ok := errors.AsType[*url.Error](cause); ok {
		cause = request.Err
	} else if operation, ok := errors.AsType[*smithy.OperationError](cause); ok {
		cause = operation.Err
	}
	return printable(cause.Error())
}

// printable makes a short line of text that came from elsewhere.
func printable(text string) string {
	quoted := fmt.Sprintf("%.200q", text)
	return quoted[1 : len(quoted)-1]
}
