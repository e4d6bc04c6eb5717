package objstore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"

	"github.com/pico/pico/engine/storage"
)

const (
	defaultRegion      = "us-east-1"
	idleConnections    = 256
	credentialsTimeout = 10 * time.Second
	probeAttempts      = 2 // an operator is waiting for the node to start, so fail fast

	keysFix = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
)

var errWrongBytes = errors.New("an object did not read back as written")

func openS3(ctx context.Context, place location, writes bool) (storage.Store, error) {
	settings, err := config.LoadDefaultConfig(ctx, config.WithRegion(place.region),
		config.WithHTTPClient(httpClient()), config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, fmt.Errorf("cannot load the AWS configuration (%s): check the AWS_* variables and ~/.aws/config", printable(err.Error()))
	}
	place.region = cmp.Or(settings.Region, defaultRegion)
	if configured := s3.NewFromConfig(settings).Options().BaseEndpoint; place.endpoint == "" && configured != nil {
		if place.endpoint, err = parseEndpoint(*configured); err != nil {
			return nil, fmt.Errorf("in the AWS configuration: %w", err)
		}
	}
	if err := checkCredentials(ctx, settings.Credentials); err != nil {
		return nil, err
	}
	settings.Credentials = followKeysFile(ctx, settings.Credentials)
	store := &s3Store{
		info:   storage.StoreInfo{URL: place.s3URL(), BatchInterval: place.batchInterval},
		client: s3.NewFromConfig(settings, place.configure),
		bucket: &place.bucket,
		prefix: strings.TrimPrefix(place.path+"/", "/"),
		retry:  defaultRetryPolicy(),
	}
	store.retry.attempts = probeAttempts
	if action, err := store.probe(ctx, place.endpoint, writes); err != nil {
		return nil, cmp.Or(ctx.Err(), place.explain(action, err))
	}
	store.retry = defaultRetryPolicy()
	return store, nil
}

func httpClient() *awshttp.BuildableClient {
	return awshttp.NewBuildableClient().WithTransportOptions(func(transport *http.Transport) {
		transport.MaxIdleConns, transport.MaxIdleConnsPerHost = idleConnections, idleConnections
		transport.DisableCompression = true
		// With HTTP/2 a retry would share the connection that had just stalled.
		transport.Protocols = new(http.Protocols)
		transport.Protocols.SetHTTP1(true)
	})
}

func (l *location) configure(options *s3.Options) {
	options.Region = l.region
	options.UsePathStyle = l.usePathStyle()
	if l.endpoint != "" {
		options.BaseEndpoint = &l.endpoint
	}
	options.Retryer, options.RetryMaxAttempts = aws.NopRetryer{}, 0
	options.ContinueHeaderThresholdBytes = -1
	options.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
	options.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	options.APIOptions = append(options.APIOptions,
		// The signature covers the checksum header, which covers the body.
		v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware,
		// Google refuses a signed Accept-Encoding.
		func(stack *middleware.Stack) error {
			_, _ = stack.Finalize.Remove("DisableAcceptEncodingGzip") // it fails only if the step is absent
			return nil
		})
}

func checkCredentials(ctx context.Context, provider aws.CredentialsProvider) error {
	bounded, cancel := context.WithTimeout(ctx, credentialsTimeout)
	defer cancel()
	switch _, err := provider.Retrieve(bounded); {
	case err == nil || ctx.Err() != nil:
		return ctx.Err()
	// The instance role is the last source that the SDK tries, so no other source was configured.
	case bounded.Err() != nil || strings.Contains(err.Error(), "EC2 IMDS"):
		return errors.New("no AWS credentials found: " + keysFix + ", or AWS_PROFILE")
	default:
		// The error is left out because it can quote a credential program's output.
		return errors.New("the configured AWS profile or role gave no credentials: renew its login, or " + keysFix)
	}
}

// probe tries each kind of request that the engine will make. If one fails, it also returns the permission needed.
func (s *s3Store) probe(ctx context.Context, endpoint string, writes bool) (action string, _ error) {
	if _, err := s.listPage(ctx, temporaryFolder+"/", nil); err != nil || !writes {
		return "s3:ListBucket", err
	}
	key, content := temporaryName(), []byte("probe")
	stored, err := s.put(ctx, key, [][]byte{content})
	if failure, ok := errors.AsType[*s3Error](err); ok && (failure.status == http.StatusBadRequest || failure.status == http.StatusNotImplemented) {
		// CRC-32C is far cheaper than MD5, but is newer than some stores.
		s.useMD5 = true
		stored, err = s.put(ctx, key, [][]byte{content})
	}
	if err != nil {
		return "s3:PutObject (and kms:GenerateDataKey, if the bucket uses SSE-KMS)", err
	}
	s.inspect(ctx, endpoint, stored)
	action, err = s.probeRead(ctx, key, content, stored)
	if s.deletesVersions && s.deleteVersions(ctx, key) != nil {
		s.warnOfVersions()
	}
	deleteErr := s.delete(ctx, key)
	if err != nil {
		return action, err
	}
	if deleteErr != nil {
		return "s3:DeleteObject", deleteErr
	}
	// Recovery finds the end of a log by a missing key. S3 reports a key as missing, and not as forbidden, only to a
	// caller who may list the whole bucket.
	_, err = s.get(ctx, temporaryName(), 0, 1)
	if failure, ok := errors.AsType[*s3Error](err); ok && failure.status == http.StatusForbidden {
		failure.message = "" // AWS names only s3:ListBucket, which would mislead: a listing has just worked
		return "s3:ListBucket with no condition on the prefix", err
	}
	return "", nil
}

func (s *s3Store) probeRead(ctx context.Context, key string, content []byte, stored *s3.PutObjectOutput) (action string, _ error) {
	data, err := s.get(ctx, key, 1, 2)
	switch {
	case errors.Is(err, errRangeIgnored):
		err = errRangeIgnored // drop the probe's key from the message
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, io.ErrUnexpectedEOF), err == nil && !bytes.Equal(data, content[1:3]):
		err = errWrongBytes
	case err != nil && strings.HasPrefix(string(stored.ServerSideEncryption), "aws:kms"):
		// A HEAD needs s3:GetObject but not the KMS key, so it shows which permission is missing.
		headErr := s.retry.try(ctx, 0, func(ctx context.Context, _ func(int64)) error {
			_, err := s.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: s.bucket, Key: new(s.prefix + key)})
			return err
		})
		if headErr == nil {
			return "kms:Decrypt", err
		}
		return "s3:GetObject and kms:Decrypt", err
	}
	return "s3:GetObject", err
}

// explain turns a failed probe into a message with the cause and the fix.
func (l *location) explain(action string, err error) error {
	server := cmp.Or(l.endpoint, "S3 in "+l.region)
	failure, ok := errors.AsType[*s3Error](err)
	if !ok {
		return fmt.Errorf("%s cannot hold Pico's data (%w): use another store, or remove any proxy before it", server, err)
	}
	switch failure.code {
	case "NoSuchBucket":
		return fmt.Errorf("bucket %q does not exist at %s: create it, or correct the name", l.bucket, server)
	case "InvalidBucketName":
		return fmt.Errorf("%s allows no bucket named %q: use 3 to 63 lower-case letters, digits and hyphens", server, l.bucket)
	case "InvalidAccessKeyId":
		return fmt.Errorf("%s does not know the access key in these credentials: check AWS_ACCESS_KEY_ID", server)
	case "SignatureDoesNotMatch":
		return fmt.Errorf("%s refused the secret key in these credentials: check AWS_SECRET_ACCESS_KEY", server)
	case "ExpiredToken", "InvalidToken", "InvalidTokenId":
		return fmt.Errorf("%s refused the session token in these credentials: renew or unset AWS_SESSION_TOKEN", server)
	case "RequestTimeTooSkewed":
		return fmt.Errorf("this machine's clock is too far from that of %s: set the time", server)
	case "PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException", "InvalidRegion":
		region := "REGION"
		if regionPattern.MatchString(failure.region) && failure.region != l.region {
			region = failure.region
		}
		return fmt.Errorf("bucket %q is not in region %s: set region=%s in the storage URL", l.bucket, l.region, region)
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](failure.cause)
	switch {
	case untrusted:
		return fmt.Errorf("the certificate of %s is not trusted: check the host name, or set AWS_CA_BUNDLE to its authority's", server)
	case errors.Is(failure.cause, http.ErrSchemeMismatch):
		return fmt.Errorf("%s does not speak TLS: begin the endpoint with http://", server)
	case strings.HasPrefix(failure.code, "KMS.") && failure.deniedAction() == "":
		return fmt.Errorf("the KMS key of bucket %q cannot be used (%w): check that it is enabled, and that these credentials have "+
			"kms:GenerateDataKey and kms:Decrypt on it", l.bucket, failure)
	case failure.status == http.StatusForbidden || failure.status == http.StatusUnauthorized || failure.deniedAction() != "":
		return l.explainDenial(action, failure)
	case failure.status == 0 && !errors.Is(failure.cause, errBadListing):
		return fmt.Errorf("cannot reach %s (%w): check the endpoint and region, and that the server is up", server, failure)
	case failure.status >= http.StatusInternalServerError:
		return fmt.Errorf("%s is failing (%w): check the server, and try again", server, failure)
	case failure.code == "":
		return fmt.Errorf("%s does not answer as S3 does: check the endpoint's port and pathStyle", server)
	}
	action, _, _ = strings.Cut(action, " ")
	return fmt.Errorf("%s refused %s (%w): check the bucket, the endpoint's port and pathStyle", server, action, failure)
}

// explainDenial names the missing permission. If the store's error names one, that takes precedence over action.
func (l *location) explainDenial(action string, failure *s3Error) error {
	if strings.HasSuffix(l.bucket, "--x-s3") {
		action = "s3express:CreateSession"
	}
	action = cmp.Or(failure.deniedAction(), action)
	if strings.HasPrefix(action, "kms:") {
		action += " on the bucket's KMS key"
	}
	if strings.Contains(failure.message, "with an explicit deny") {
		return fmt.Errorf("access to bucket %q is denied: remove the policy's explicit deny of %s, or use other credentials", l.bucket, action)
	}
	return fmt.Errorf("access to bucket %q is denied: grant these credentials %s, or use others", l.bucket, action)
}
