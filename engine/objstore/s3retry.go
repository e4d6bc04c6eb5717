package objstore

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"time"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/pico/pico/internal/retry"
)

var errTimeout = errors.New("no answer in time")

// retryPolicy replaces the SDK's policy, which has no deadline, does not cover reading a GET's body, and stops retrying
// altogether after many failures. It handles only brief failures: during an outage the engine itself keeps retrying.
//
// The timeout doubles with each attempt. So a stalled request is soon sent again on another connection, and a request
// on a slow link eventually gets enough time.
type retryPolicy struct {
	attempts      int
	timeout       time.Duration
	timeoutPerMiB time.Duration
	backoff       retry.Backoff
}

func defaultRetryPolicy() retryPolicy {
	backoff := retry.Backoff{First: 50 * time.Millisecond, Max: 200 * time.Millisecond, Jitter: true}
	return retryPolicy{attempts: 4, timeout: 2 * time.Second, timeoutPerMiB: time.Second, backoff: backoff}
}

// request is one attempt, from sending the request to reading the last byte of the response. Once it knows how many
// bytes it will transfer, it calls allow to extend its deadline.
type request func(ctx context.Context, allow func(bytes int64)) error

// finalError wraps an error that must not be retried, and that reaches the caller unchanged.
type finalError struct{ error }

func (p retryPolicy) do(ctx context.Context, what string, send request) error {
	failures := 0
	err := p.backoff.Do(ctx, func() error { return p.try(ctx, failures, send) }, func(f retry.Failure) bool {
		failures = f.Attempts
		_, final := errors.AsType[finalError](f.Err)
		return !final && failures < p.attempts && newS3Error(f.Err).transient()
	})
	switch final, isFinal := errors.AsType[finalError](err); {
	case err == nil:
		return nil
	case isFinal:
		return fmt.Errorf("%s: %w", what, final.error)
	case ctx.Err() != nil:
		return fmt.Errorf("%s: %w", what, ctx.Err())
	}
	return fmt.Errorf("%s: %w", what, newS3Error(err))
}

func (p retryPolicy) try(ctx context.Context, attempt int, send request) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	deadline := time.AfterFunc(p.timeout<<attempt, cancel)
	defer deadline.Stop()
	err := send(ctx, func(bytes int64) {
		deadline.Reset((p.timeout + p.timeoutPerMiB/1024*time.Duration(bytes>>10)) << attempt)
	})
	if _, final := errors.AsType[finalError](err); err != nil && !final && ctx.Err() != nil {
		return errTimeout
	}
	return err
}

// s3Error is a failed request. It deliberately has no Unwrap: a broken connection must not match
// [io.ErrUnexpectedEOF], and a missing credentials file must not match [fs.ErrNotExist].
type s3Error struct {
	cause error
	// These come from the server's response, and are zero if there was none.
	status        int
	code, message string
	region        string // where the bucket is
}

func newS3Error(err error) *s3Error {
	e := &s3Error{cause: err}
	if response, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && response.Response != nil && response.Response.Response != nil {
		e.status, e.region = response.Response.StatusCode, response.Response.Header.Get("X-Amz-Bucket-Region")
	}
	if rejection, ok := errors.AsType[smithy.APIError](err); ok {
		e.code, e.message = rejection.ErrorCode(), rejection.ErrorMessage()
	}
	return e
}

func (e *s3Error) transient() bool {
	switch e.code {
	case "RequestTimeout", "IncompleteBody", "BadDigest", "XAmzContentChecksumMismatch":
		return true // the body was delayed or damaged in transit
	case "AccessDenied": // MinIO answers a PUT this way if a concurrent delete removes the empty folder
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

// deniedAction returns the permission that AWS says is missing, or "". It can be a KMS permission.
func (e *s3Error) deniedAction() string {
	if match := deniedActionPattern.FindStringSubmatch(e.message); match != nil {
		return match[1]
	}
	return ""
}

func (e *s3Error) Error() string {
	if action := e.deniedAction(); action != "" { // it follows the caller's long ARN, so truncating would lose it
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

// printable truncates and escapes untrusted text so that it fits on one line.
func printable(text string) string {
	quoted := fmt.Sprintf("%.200q", text)
	return quoted[1 : len(quoted)-1]
}
