package objstore

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func TestS3InfoOpensTheSameStore(t *testing.T) {
	fake := plainS3(t)
	t.Setenv("AWS_REGION", "eu-west-1")
	store := open(t, "s3://bucket/p/?batchInterval=0&endpoint="+fake.URL)
	check(t, put(t, store, "a", "text"))
	info := store.Info()
	if info.URL != "s3://bucket/p?region=eu-west-1&endpoint="+fake.URL || info.BatchInterval != 0 || info.Files != nil {
		t.Fatalf("Info = %+v", info)
	}
	again := open(t, info.URL)
	if data, err := again.Get(t.Context(), "a", 0, -1); string(data) != "text" || again.Info().BatchInterval != 100*time.Millisecond {
		t.Errorf("Get = %q, %v; Info = %+v", data, err, again.Info())
	}
	if keys, err := listKeys(t, open(t, "s3://bucket?endpoint="+fake.URL)); err != nil || len(keys) != 1 || keys[0] != "p/a" {
		t.Errorf("the bucket holds %q, %v", keys, err)
	}
}

func TestStoreWithoutCRC32CGetsMD5(t *testing.T) {
	fake := plainS3(t)
	fake.serveIf(func(r *http.Request) bool {
		return r.Method == http.MethodPut && (r.Header.Get("X-Amz-Checksum-Crc32c") != "" || r.Header.Get("Content-Md5") == "")
	}, refuse(http.StatusBadRequest, "InvalidArgument"))
	check(t, put(t, open(t, fake.storeURL()), "b", "the fake verifies this"))
}

func TestOpenExplainsTheServersAnswer(t *testing.T) {
	fake := plainS3(t)
	wantRefusal(t, "s3://other?endpoint="+fake.URL, `bucket "other" does not exist`, "create it")
	for phrase, handler := range map[string]http.HandlerFunc{
		"AWS_ACCESS_KEY_ID":     refuse(http.StatusForbidden, "InvalidAccessKeyId"),
		"AWS_SECRET_ACCESS_KEY": refuse(http.StatusForbidden, "SignatureDoesNotMatch"),
		"AWS_SESSION_TOKEN":     refuse(http.StatusBadRequest, "ExpiredToken"),
		"clock":                 refuse(http.StatusForbidden, "RequestTimeTooSkewed"),
		"s3:ListBucket":         refuse(http.StatusForbidden, "AccessDenied"),
		"is failing":            refuse(http.StatusInternalServerError, "InternalError"),
		"Unheard":               refuse(http.StatusBadRequest, "Unheard"),
		"not answer as S3":      reply(http.StatusOK, "<html>a console</html>"),
		"set region=eu-west-3": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("X-Amz-Bucket-Region", "eu-west-3")
			refuse(http.StatusMovedPermanently, "PermanentRedirect")(w, r)
		},
	} {
		fake.serve(handler)
		wantRefusal(t, fake.storeURL(), phrase)
	}
	for method, action := range map[string]string{"PUT": "s3:PutObject", "GET": "s3:GetObject", "DELETE": "s3:DeleteObject"} {
		fake.serveIf(func(r *http.Request) bool { return r.Method == method && r.URL.Path != "/bucket" }, refuse(http.StatusForbidden, "AccessDenied"))
		wantRefusal(t, fake.storeURL(), action)
	}
	fake.serve(fake.ignoreRange)
	wantRefusal(t, fake.storeURL(), "Range")
	fake.serveIf(func(r *http.Request) bool { return r.Method == http.MethodPut }, reply(http.StatusOK, ""))
	wantRefusal(t, fake.storeURL(), "did not read back")
}

func TestOpenExplainsWhyNoServerAnswered(t *testing.T) {
	wantRefusal(t, newFakeS3(t, (*httptest.Server).StartTLS).storeURL(), "certificate", "AWS_CA_BUNDLE")
	fake := plainS3(t)
	wantRefusal(t, strings.Replace(fake.storeURL(), "http:", "https:", 1), "http://")
	fake.Close()
	wantRefusal(t, fake.storeURL(), "cannot reach "+fake.URL)
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	wantRefusal(t, fake.storeURL(), "no AWS credentials", "AWS_ACCESS_KEY_ID")
	t.Setenv("AWS_PROFILE", "absent")
	wantRefusal(t, fake.storeURL(), "AWS configuration", "absent")
}

func TestEndpointFromTheEnvironment(t *testing.T) {
	fake := plainS3(t)
	t.Setenv("AWS_ENDPOINT_URL", fake.URL)
	if got := open(t, "s3://bucket").Info().URL; got != "s3://bucket?region=us-east-1&endpoint="+fake.URL {
		t.Errorf("URL is %s", got)
	}
	t.Setenv("AWS_ENDPOINT_URL", strings.Replace(fake.URL, "//", "//id:"+secret+"@", 1))
	wantRefusal(t, "s3://bucket?pathStyle=true", "in the AWS configuration")
}
