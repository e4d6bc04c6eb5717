package objstore

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/checktest"
)

const secret = "hunter2hunter2"

func open(t *testing.T, url string) storage.Store {
	t.Helper()
	store, err := Open(t.Context(), url)
	checktest.NoError(t, err)
	return store
}

func put(t *testing.T, store storage.Store, key, text string) error {
	return store.Put(t.Context(), key, [][]byte{[]byte(text)})
}

func listKeys(t *testing.T, store storage.Store) (keys []string, _ error) {
	for object, err := range store.List(t.Context(), "") {
		if err != nil {
			return keys, err
		}
		keys = append(keys, object.Key)
	}
	return keys, nil
}

// wantRefusal checks that Open fails with one short line that has all the phrases.
func wantRefusal(t *testing.T, url string, phrases ...string) {
	t.Helper()
	store, err := Open(t.Context(), url)
	if err == nil || store != nil {
		t.Fatalf("Open(%q) = %v, %v", url, store, err)
	}
	line := err.Error()
	t.Log(line)
	for _, phrase := range phrases {
		if !strings.Contains(line, phrase) {
			t.Errorf("Open(%q): %q lacks %q", url, line, phrase)
		}
	}
	if len(line) > 300 || strings.ContainsAny(line, "\n\x1b") || strings.Contains(line, secret) || strings.Contains(line, "operation error") {
		t.Errorf("Open(%q): %q is not fit to show", url, line)
	}
}

func TestMemoryContract(t *testing.T) {
	storetest.Contract(t, func(t *testing.T) storage.Store { return open(t, "mem://") })
}

func TestMemoryStoresDiffer(t *testing.T) {
	a, b := NewMemory().Info(), open(t, "1@MEM://?BATCHINTERVAL=7").Info()
	if a.URL == b.URL || a.BatchInterval != 0 || b.BatchInterval != 7*time.Millisecond || b.Files != nil {
		t.Errorf("got %+v and %+v", a, b)
	}
	wantRefusal(t, a.URL, "ends with its process")
}

func TestDirectoryURLs(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("AWS_MAX_ATTEMPTS", "not a number") // fails any loading of the AWS configuration
	root, err := filepath.Abs("my objects#1")
	checktest.NoError(t, err)
	want := open(t, root).Info().URL
	if !strings.HasPrefix(want, "file:///") || !strings.HasSuffix(want, "/my%20objects%231") {
		t.Fatalf("URL is %s", want)
	}
	for url, interval := range map[string]time.Duration{
		want:                                    0,
		"my objects#1":                          0,
		"file:my objects#1":                     0,
		"-2@file://./my objects#1":              0,
		" FILE://./x/../my%20objects#1/\r\n":    0,
		"./my objects#1?batchInterval=5":        5 * time.Millisecond,
		"file://my objects#1?batchinterval=20&": 20 * time.Millisecond,
	} {
		if info := open(t, url).Info(); info.URL != want || info.BatchInterval != interval || info.Files == nil {
			t.Errorf("Open(%q) has %+v, want %s and %v", url, info, want, interval)
		}
	}
}

func TestS3URLs(t *testing.T) {
	for url, want := range map[string]string{
		"s3://b?region=eu-west-1&endpoint=":                                     "s3://b?region=eu-west-1",
		"0@S3://b//p/q r/?REGION=EU-West-1&batchInterval=0&pathStyle=false":     "s3://b/p/q%20r?region=eu-west-1",
		"s3://b/?pathstyle=TRUE&region=r":                                       "s3://b?region=r&pathStyle=true",
		"s3://b/p?pathStyle=true&endpoint=HTTP%3A%2F%2FLocalhost:9/&region=r":   "s3://b/p?region=r&endpoint=http://localhost:9",
		"s3://b?region=r&endpoint=https://localhost/a%26b%2520&pathStyle=false": "s3://b?region=r&endpoint=https://localhost/a%26b%2520&pathStyle=false",
	} {
		for _, url := range []string{url, want} {
			if place, err := parseURL(url); err != nil || place.s3URL() != want {
				t.Errorf("parseURL(%q) = %s, %v; want %s", url, place.s3URL(), err, want)
			}
		}
	}
}

func TestMistakenURLs(t *testing.T) {
	t.Chdir(t.TempDir())
	for url, phrase := range map[string]string{
		"":                               "names no directory",
		"file://":                        "names no directory",
		"file://~/objects":               "$HOME",
		"file://100%":                    "%25",
		"gs://" + secret:                 `"gs": use file://DIRECTORY, s3://BUCKET/PREFIX or mem://`,
		secret + "@s3://b":               "scheme",
		"s3://":                          "no valid bucket",
		"s3:/b":                          "no valid bucket",
		"s3://localhost:9000/b":          "?endpoint=",
		"s3://id:" + secret + "/x@b":     "AWS_SECRET_ACCESS_KEY",
		"s3://b/p&region=r":              "put ?",
		"s3://b/p/../q":                  "prefix",
		"s3://b?secretKey=" + secret:     `"secretKey": s3:// takes batchInterval, region, endpoint, pathStyle`,
		"s3://b?" + secret:               "NAME=VALUE",
		"s3://b?region=a&Region=b":       "twice",
		"s3://b?region=a/b":              "us-east-1",
		"s3://b?pathStyle=maybe":         "true or false",
		"s3://b?endpoint=localhost:9000": "http://",
		"s3://b?endpoint=http://" + secret + "@h": "AWS_SECRET_ACCESS_KEY",
		"file://objects?region=r":                 "file:// takes batchInterval",
		"mem://?batchInterval=-1":                 "milliseconds",
		"mem://?batchInterval=10ms":               "milliseconds",
		"mem://?batchInterval=60001":              "60000",
	} {
		// Parsing comes first so that a URL accepted by mistake is never opened.
		if _, err := parseURL(url); err == nil {
			t.Errorf("%q was accepted", url)
			continue
		}
		wantRefusal(t, url, phrase)
	}
}

func TestDirectoryThatCannotBeMade(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	checktest.NoError(t, os.WriteFile(file, nil, 0o600))
	wantRefusal(t, file, "cannot write to directory", "choose")
	wantRefusal(t, filepath.Join(file, "objects"), "cannot write to directory", "choose")
}
