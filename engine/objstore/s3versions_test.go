package objstore

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/pico/pico/internal/checktest"
)

func warningsOf(t *testing.T, url string) string {
	t.Helper()
	store, tells := open(t, url).(interface{ Warnings() []string })
	if !tells {
		t.Fatal("the store has no warnings to give")
	}
	return strings.Join(store.Warnings(), "\n")
}

func enableVersions(t *testing.T, store *s3Store) {
	_, err := store.client.PutBucketVersioning(t.Context(), &s3.PutBucketVersioningInput{
		Bucket: store.bucket, VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled},
	})
	checktest.NoError(t, err)
}

func versionsIn(t *testing.T, store *s3Store) (keys []string) {
	page, err := store.client.ListObjectVersions(t.Context(), &s3.ListObjectVersionsInput{Bucket: store.bucket, Prefix: &store.prefix})
	checktest.NoError(t, err)
	for _, version := range page.Versions {
		keys = append(keys, strings.TrimPrefix(*version.Key, store.prefix))
	}
	for _, marker := range page.DeleteMarkers {
		keys = append(keys, "marker:"+strings.TrimPrefix(*marker.Key, store.prefix))
	}
	return keys
}

// withHeader has the answers to PUTs carry a header, in place of any of that name.
func withHeader(next http.Handler, name, value string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPut {
			next.ServeHTTP(w, r)
			return
		}
		answer := httptest.NewRecorder()
		next.ServeHTTP(answer, r)
		w.Header().Set(name, value)
		w.WriteHeader(answer.Code)
	}
}

func proxyTo(address string) http.Handler {
	return &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", address }}
}

func hasQuery(names ...string) func(*http.Request) bool {
	return func(r *http.Request) bool {
		for _, name := range names {
			if r.URL.Query().Has(name) {
				return true
			}
		}
		return false
	}
}

func TestTheOwnersVersionsAreKeptAndReported(t *testing.T) {
	fake := plainS3(t)
	if warnings := warningsOf(t, fake.storeURL()); warnings != "" {
		t.Errorf("a plain bucket has %q", warnings)
	}
	fake.serveIf(hasQuery("versioning", "lifecycle"), refuse(http.StatusForbidden, "AccessDenied"))
	enabled := plainS3(t)
	enableVersions(t, enabled.open(t))
	if warnings := warningsOf(t, fake.storeURL()); warnings != "" {
		t.Errorf("a plain bucket that hides its settings has %q", warnings)
	}
	for range 2 {
		if warnings := warningsOf(t, enabled.storeURL()); !strings.Contains(warnings, "kept and billed") {
			t.Errorf("a bucket with versions has %q", warnings)
		}
		enabled.serveIf(hasQuery("versioning", "lifecycle"), refuse(http.StatusForbidden, "AccessDenied"))
	}
	store := open(t, "s3://bucket/kept?endpoint="+enabled.URL).(*s3Store)
	checktest.NoError(t, put(t, store, "a", "text"), store.Delete(t.Context(), []string{"a"}))
	if versions := versionsIn(t, store); len(versions) == 0 || versions[0] != "a" {
		t.Errorf("the owner's versions are %q", versions)
	}
	fake.serve(withHeader(fake.honest, "X-Goog-Generation", "1"))
	if warnings := warningsOf(t, fake.storeURL()); !strings.Contains(warnings, "soft delete") {
		t.Errorf("a bucket of Google's has %q", warnings)
	}
}

func TestLifecycleRulesAreRead(t *testing.T) {
	const (
		noncurrent = `<NoncurrentVersionExpiration><NoncurrentDays>1</NoncurrentDays></NoncurrentVersionExpiration>`
		expiry     = `<Expiration><Days>30</Days></Expiration>`
	)
	fake := plainS3(t)
	enableVersions(t, fake.open(t))
	for _, each := range []struct {
		status, filter, actions string
		billed, lost            bool
	}{
		{"Enabled", `<Prefix>pre/</Prefix>`, noncurrent + `<Expiration><ExpiredObjectDeleteMarker>true</ExpiredObjectDeleteMarker></Expiration>`, false, false},
		{"Enabled", ``, noncurrent + expiry, false, true},
		{"Disabled", ``, noncurrent + expiry, true, false},
		{"Enabled", `<Prefix>other/</Prefix>`, noncurrent + expiry, true, false},
		{"Enabled", `<Tag><Key>a</Key><Value>b</Value></Tag>`, noncurrent + expiry, true, false},
		{"Enabled", `<Prefix>pre/fix/tmp/</Prefix>`, noncurrent + expiry, true, false},
		{"Enabled", `<Prefix>pre/fix/data/</Prefix>`, `<Transition><Days>9</Days><StorageClass>GLACIER</StorageClass></Transition>`, true, true},
		{"Enabled", ``, `<Transition><Days>30</Days><StorageClass>STANDARD_IA</StorageClass></Transition>`, true, false},
	} {
		fake.serveIf(hasQuery("lifecycle"), reply(http.StatusOK, fmt.Sprintf(
			`<LifecycleConfiguration><Rule><ID>mine</ID><Status>%s</Status><Filter>%s</Filter>%s</Rule></LifecycleConfiguration>`, each.status, each.filter, each.actions)))
		if warnings := warningsOf(t, fake.storeURL()); strings.Contains(warnings, "billed") != each.billed || strings.Contains(warnings, `"mine"`) != each.lost {
			t.Errorf("%+v has the warnings %q", each, warnings)
		}
	}
}

// MinIO keeps the versions, behind a proxy that gives B2's kind of version id.
func TestOnB2TheVersionsThemselvesAreDeleted(t *testing.T) {
	fake := plainS3(t)
	fake.honest = proxyTo(startMinIO(t))
	fake.serve(fake.honest.ServeHTTP)
	enableVersions(t, open(t, "s3://bucket/other?endpoint="+fake.URL).(*s3Store))
	fake.honest = withHeader(fake.honest, "X-Amz-Version-Id", "4_z6145af89f355ac2f74ed0c1b_f411debfc7f401b47_d20220128_m232545_c004_v0402003_t0045")
	fake.serve(fake.honest.ServeHTTP)
	store := unhedged(open(t, fake.storeURL())).(*s3Store)
	checktest.NoError(t, put(t, store, "a", "text"), put(t, store, "a", "text"), put(t, store, "ab", "text"), store.Delete(t.Context(), []string{"a", "absent"}))
	if versions := strings.Join(versionsIn(t, store), " "); versions != "ab" {
		t.Fatalf("the bucket has the versions %q", versions)
	}
	if warnings := warningsOf(t, fake.storeURL()); warnings != "" {
		t.Errorf("it has the warnings %q", warnings)
	}

	fake.serveIf(hasQuery("versionId"), refuse(http.StatusForbidden, "AccessDenied"))
	checktest.NoError(t, store.Delete(t.Context(), []string{"ab"}))
	if keys, err := listKeys(t, store); len(keys) > 0 || err != nil || !strings.Contains(warningsOf(t, fake.storeURL()), "billed") {
		t.Errorf("with locked versions the bucket has %q, %v", keys, err)
	}
}
