package objstore

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// A store that keeps versions goes on billing for objects that Pico has deleted. Backblaze B2 keeps versions in every
// bucket, so on B2 Pico deletes the versions too. On other stores the bucket's owner has chosen versioning, so Pico
// only warns about the cost. Pico never changes a bucket's settings.

const (
	// b2VersionPrefix begins every B2 version id, which identifies B2 behind any host name.
	b2VersionPrefix = "4_z"
	// versionsPerKey is far more versions than the retries of one PUT can create.
	versionsPerKey = 100
)

// Warnings returns one sentence for each bucket setting that the operator should know about.
func (s *s3Store) Warnings() []string { return s.warnings }

// inspect finds out what happens to deleted objects, from the response to the probe's PUT and from the bucket's
// settings. It works even if the credentials may not read those settings.
func (s *s3Store) inspect(ctx context.Context, endpoint string, stored *s3.PutObjectOutput) {
	var host string
	if u, err := url.Parse(endpoint); err == nil {
		host = "." + u.Hostname()
	}
	rules := s.lifecycleRules(ctx)
	for _, rule := range rules {
		if s.endangers(rule) {
			s.warn("has a lifecycle rule, %q, that expires or archives objects under Pico's prefix, which loses any records that are still in them; "+
				"remove the rule, and set the topics' retention instead", printable(aws.ToString(rule.ID)))
		}
	}
	response, _ := awsmiddleware.GetRawResponse(stored.ResultMetadata).(*smithyhttp.Response)
	if strings.HasSuffix(host, ".googleapis.com") || response != nil && response.Header.Get("X-Goog-Generation") != "" {
		s.warn("is on Google Cloud Storage, whose soft delete keeps and bills deleted objects, for 7 days by default; Pico cannot read that setting, "+
			"and gcloud storage buckets update gs://%s --clear-soft-delete turns it off", *s.bucket)
	}
	version := aws.ToString(stored.VersionId)
	switch {
	case slices.ContainsFunc(rules, s.expiresVersions):
	case strings.HasSuffix(host, ".backblazeb2.com") || strings.HasPrefix(version, b2VersionPrefix):
		s.deletesVersions = true
	case s.isVersioned(ctx, version):
		s.warnOfVersions()
	}
}

func (s *s3Store) warn(format string, args ...any) {
	s.warnings = append(s.warnings, fmt.Sprintf("Bucket %q ", *s.bucket)+fmt.Sprintf(format, args...))
}

func (s *s3Store) warnOfVersions() {
	s.warn("keeps versions, so the objects that Pico deletes are kept and billed, unless a lifecycle rule expires noncurrent versions; " +
		"Pico has found no such rule")
}

// isVersioned reads the bucket's setting. If it cannot, it judges by the version id of a new object.
func (s *s3Store) isVersioned(ctx context.Context, version string) bool {
	var setting *s3.GetBucketVersioningOutput
	err := s.retry.try(ctx, 0, func(ctx context.Context, _ func(int64)) (err error) {
		setting, err = s.client.GetBucketVersioning(ctx, &s3.GetBucketVersioningInput{Bucket: s.bucket})
		return err
	})
	if err != nil {
		return version != "" && version != "null"
	}
	return setting.Status == types.BucketVersioningStatusEnabled
}

// lifecycleRules returns the enabled rules, if it can read them. It skips rules for tagged objects: Pico sets no tags.
func (s *s3Store) lifecycleRules(ctx context.Context) (rules []types.LifecycleRule) {
	_ = s.retry.try(ctx, 0, func(ctx context.Context, _ func(int64)) error { // a bucket with no rules answers with an error too
		lifecycle, err := s.client.GetBucketLifecycleConfiguration(ctx, &s3.GetBucketLifecycleConfigurationInput{Bucket: s.bucket})
		if err == nil {
			rules = lifecycle.Rules
		}
		return err
	})
	return slices.DeleteFunc(rules, func(rule types.LifecycleRule) bool {
		return rule.Status != types.ExpirationStatusEnabled || len(filterOf(rule).Tags) > 0
	})
}

// filterOf normalizes the three forms that a rule's filter can take.
func filterOf(rule types.LifecycleRule) types.LifecycleRuleAndOperator {
	f := rule.Filter
	switch {
	case f == nil:
		return types.LifecycleRuleAndOperator{Prefix: rule.Prefix} //nolint:staticcheck // older rules still have it there
	case f.And != nil:
		return *f.And
	case f.Tag != nil:
		return types.LifecycleRuleAndOperator{Tags: []types.Tag{*f.Tag}}
	}
	return types.LifecycleRuleAndOperator{Prefix: f.Prefix, ObjectSizeGreaterThan: f.ObjectSizeGreaterThan, ObjectSizeLessThan: f.ObjectSizeLessThan}
}

// expiresVersions reports whether a rule eventually removes every object that Pico has deleted.
func (s *s3Store) expiresVersions(rule types.LifecycleRule) bool {
	f, expiry := filterOf(rule), rule.NoncurrentVersionExpiration
	return expiry != nil && aws.ToInt32(expiry.NewerNoncurrentVersions) == 0 && strings.HasPrefix(s.prefix, aws.ToString(f.Prefix)) &&
		aws.ToInt64(f.ObjectSizeGreaterThan) == 0 && aws.ToInt64(f.ObjectSizeLessThan) == 0
}

// endangers reports whether a rule can expire or archive an object that Pico still needs.
func (s *s3Store) endangers(rule types.LifecycleRule) bool {
	prefix := aws.ToString(filterOf(rule).Prefix)
	within, isWithin := strings.CutPrefix(prefix, s.prefix)
	if !strings.HasPrefix(s.prefix, prefix) && (!isWithin || strings.HasPrefix(within, temporaryFolder)) {
		return false
	}
	expires := rule.Expiration != nil && (aws.ToInt32(rule.Expiration.Days) > 0 || rule.Expiration.Date != nil)
	return expires || slices.ContainsFunc(rule.Transitions, func(t types.Transition) bool {
		return t.StorageClass == types.TransitionStorageClassGlacier || t.StorageClass == types.TransitionStorageClassDeepArchive
	})
}

// deleteVersions deletes every version of a key. A retried PUT can have created several.
func (s *s3Store) deleteVersions(ctx context.Context, key string) error {
	full := s.prefix + key
	var versions []*string
	err := s.retry.do(ctx, "list the versions of "+key, func(ctx context.Context, _ func(int64)) error {
		page, err := s.client.ListObjectVersions(ctx, &s3.ListObjectVersionsInput{Bucket: s.bucket, Prefix: &full, MaxKeys: new(int32(versionsPerKey))})
		if err != nil {
			return err
		}
		if page.IsTruncated == nil {
			return errBadListing
		}
		for _, version := range page.Versions {
			if aws.ToString(version.Key) == full {
				versions = append(versions, version.VersionId)
			}
		}
		// Delete markers go last, so that no version becomes visible again.
		for _, marker := range page.DeleteMarkers {
			if aws.ToString(marker.Key) == full {
				versions = append(versions, marker.VersionId)
			}
		}
		return nil
	})
	for i := 0; i < len(versions) && err == nil; i++ {
		err = s.deleteObject(ctx, key, versions[i])
	}
	if err == nil && len(versions) == versionsPerKey {
		return s.deleteVersions(ctx, key)
	}
	return err
}

// deleteObject deletes one version. If version is nil, it sends a plain DELETE.
func (s *s3Store) deleteObject(ctx context.Context, key string, version *string) error {
	return s.retry.do(ctx, "delete "+key, func(ctx context.Context, _ func(int64)) error {
		_, err := s.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: s.bucket, Key: new(s.prefix + key), VersionId: version})
		if a := newS3Error(err); a.code == "NoSuchKey" || version != nil && a.status == http.StatusNotFound { // Amazon's answer is success
			return nil
		}
		return err
	})
}
