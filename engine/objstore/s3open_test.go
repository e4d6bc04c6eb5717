package objstore

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/internal/checktest"
)

func TestS3InfoOpensTheSameStore(t *testing.T) {
	fake := plainS3(t)
	t.Setenv("AWS_REGION", "eu-west-1")
	store := open(t, "s3://bucket/p/?batchInterval=0&endpoint="+fake.URL)
	checktest.NoError(t, put(t, store, "a", "text"))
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
	checktest.NoError(t, put(t, open(t, fake.storeURL()), "b", "the fake verifies this"))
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

func TestADenialNamesTheRightThatIsLacking(t *testing.T) {
	fake := plainS3(t)
	denial := func(text string) http.HandlerFunc {
		return reply(http.StatusForbidden, "<Error><Code>AccessDenied</Code><Message>User: arn:aws:sts::123456789012:assumed-role/"+
			strings.Repeat("r", 150)+" is not authorized to perform: "+text+"</Message></Error>")
	}
	onObjects := func(method string) func(*http.Request) bool {
		return func(r *http.Request) bool { return r.Method == method && r.URL.Path != "/bucket" }
	}
	store := fake.open(t)
	fake.serveIf(onObjects(http.MethodPut), denial("kms:GenerateDataKey on resource: arn:aws:kms:us-east-1:123456789012:key/1"))
	wantRefusal(t, fake.storeURL(), "credentials kms:GenerateDataKey on the bucket's KMS key")
	if err := put(t, store, "b", "text"); err == nil || !strings.Contains(err.Error(), "kms:GenerateDataKey") {
		t.Errorf("a running store says %v", err)
	}
	fake.serveIf(onObjects(http.MethodGet), denial("kms:Decrypt on resource: arn:aws:kms:us-east-1:123456789012:key/1"))
	wantRefusal(t, fake.storeURL(), "credentials kms:Decrypt")
	fake.serveIf(onObjects(http.MethodPut), denial("s3:PutObject on resource: bucket with an explicit deny in a resource-based policy"))
	wantRefusal(t, fake.storeURL(), "explicit deny of s3:PutObject")
	fake.serveIf(onObjects(http.MethodPut), refuse(http.StatusBadRequest, "KMS.DisabledException"))
	wantRefusal(t, fake.storeURL(), "KMS key", "enabled")

	// Across accounts, S3 says only "Access Denied".
	fake.serveIf(onObjects(http.MethodPut), refuse(http.StatusForbidden, "AccessDenied"))
	wantRefusal(t, fake.storeURL(), "s3:PutObject", "kms:GenerateDataKey")
	fake.honest = withHeader(fake.honest, "X-Amz-Server-Side-Encryption", "aws:kms")
	fake.serveIf(onObjects(http.MethodGet), refuse(http.StatusForbidden, "AccessDenied"))
	wantRefusal(t, fake.storeURL(), "credentials kms:Decrypt")
}

func TestAStoreThatHidesMissingKeysIsRefused(t *testing.T) {
	fake := plainS3(t)
	fake.serveIf(func(r *http.Request) bool {
		answer := httptest.NewRecorder()
		if r.Method == http.MethodGet {
			fake.honest.ServeHTTP(answer, r)
		}
		return answer.Code == http.StatusNotFound
	}, refuse(http.StatusForbidden, "AccessDenied"))
	wantRefusal(t, fake.storeURL(), "s3:ListBucket with no condition")
}

func TestKeysInAFileCanBeRotated(t *testing.T) {
	fake, file := plainS3(t), filepath.Join(t.TempDir(), "credentials")
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
	checktest.NoError(t, os.WriteFile(file, []byte("[default]\naws_access_key_id=first\naws_secret_access_key=1\n"), 0o600))
	store := fake.open(t)
	fake.serveIf(func(r *http.Request) bool { return !strings.Contains(r.Header.Get("Authorization"), "=second/") }, refuse(http.StatusForbidden, "InvalidAccessKeyId"))
	for _, text := range []string{"[default]\r\naws_access_key_id = second\r\naws_secret_access_key = 2\r\n", ""} {
		checktest.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		time.Sleep(time.Second)
		checktest.NoError(t, put(t, store, "b", "text"))
	}
}
