package objstore

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	schemeFile   = "file"
	schemeS3     = "s3"
	schemeMemory = "mem"

	validForms = "use file://DIRECTORY, s3://BUCKET/PREFIX or mem://"

	s3BatchInterval  = 100 * time.Millisecond
	maxBatchInterval = time.Minute
)

var (
	// A scheme has at least two letters, which distinguishes it from a Windows drive letter.
	urlPattern    = regexp.MustCompile(`(?s)^(?:-?\d+@)?(?:([A-Za-z][A-Za-z0-9+.-]+):(?://)?)?([^?]*)\??(.*)$`)
	bucketPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
	regionPattern = regexp.MustCompile(`^[A-Za-z0-9-]{1,63}$`)
)

// location is a parsed store URL.
type location struct {
	scheme        string
	batchInterval time.Duration
	path          string // a directory, or a key prefix with no slash at either end

	bucket, region, endpoint string
	pathStyle                *bool
}

// parseURL does not use [url.Parse], which takes "." in file://./objects for a host and quotes its input in errors. A
// mistyped URL can hold a secret almost anywhere, so errors here repeat only a scheme or a parameter's name.
func parseURL(text string) (location, error) {
	match := urlPattern.FindStringSubmatch(strings.TrimSpace(text))
	scheme, rest, query := strings.ToLower(match[1]), match[2], match[3]
	place := location{scheme: scheme}
	var err error
	switch scheme {
	case "":
		if strings.Contains(rest, "://") {
			return location{}, errors.New("the storage URL does not begin with a scheme: " + validForms)
		}
		place.scheme, place.path = schemeFile, rest
		err = checkDirectory(rest)
	case schemeFile:
		place.path, err = parseDirectory(rest)
	case schemeS3:
		place.batchInterval = s3BatchInterval
		place.bucket, place.path, err = parseBucket(rest)
	case schemeMemory:
		if strings.Trim(rest, "/") != "" {
			err = errors.New("a memory store ends with its process and cannot be opened by name: use mem:// for a new one")
		}
	default:
		err = fmt.Errorf("unknown storage scheme %q: %s", scheme, validForms)
	}
	if err != nil {
		return location{}, err
	}
	return place, place.parseQuery(query)
}

func unescape(text string) (string, error) {
	text, err := url.PathUnescape(text)
	if err != nil {
		return "", errors.New("the storage URL has a stray %: write it as %25")
	}
	return text, nil
}

func parseDirectory(text string) (string, error) {
	path, err := unescape(text)
	if err != nil {
		return "", err
	}
	if rest := strings.TrimPrefix(path, "/"); filepath.VolumeName(rest) != "" {
		path = rest // file:///C:/objects
	}
	return path, checkDirectory(path)
}

func checkDirectory(path string) error {
	switch {
	case path == "":
		return errors.New("the storage URL names no directory: " + validForms)
	case path == "~" || strings.HasPrefix(path, "~/"):
		return errors.New("the shell did not expand ~ in the storage URL: write $HOME instead")
	}
	return nil
}

func parseBucket(text string) (bucket, prefix string, err error) {
	bucket, prefix, _ = strings.Cut(text, "/")
	if !bucketPattern.MatchString(bucket) {
		if strings.Contains(text, "@") {
			return "", "", errors.New("credentials do not go in the storage URL: " + keysFix)
		}
		return "", "", errors.New("the storage URL names no valid bucket: use s3://BUCKET/PREFIX, and ?endpoint=URL for a server")
	}
	if prefix, err = unescape(prefix); err != nil {
		return "", "", err
	}
	prefix = strings.Trim(prefix, "/")
	switch {
	case strings.Contains(prefix, "&") && strings.Contains(prefix, "="):
		return "", "", errors.New("the storage URL has parameters in its prefix: put ? before the first one")
	case prefix != "" && (prefix == "." || !fs.ValidPath(prefix)):
		return "", "", errors.New(`the storage URL's prefix is not a plain path: remove any "//", "." or ".."`)
	}
	return bucket, prefix, nil
}

func (l *location) parseQuery(query string) error {
	valid := []string{"batchInterval"}
	if l.scheme == schemeS3 {
		valid = append(valid, "region", "endpoint", "pathStyle")
	}
	var seen []string
	for parameter := range strings.SplitSeq(query, "&") {
		if parameter == "" {
			continue
		}
		typed, value, ok := strings.Cut(parameter, "=")
		if !ok {
			return fmt.Errorf("a storage parameter has no value: write NAME=VALUE; %s:// takes %s", l.scheme, strings.Join(valid, ", "))
		}
		index := slices.IndexFunc(valid, func(name string) bool { return strings.EqualFold(name, typed) })
		if index < 0 {
			return fmt.Errorf("unknown storage parameter %q: %s:// takes %s", typed, l.scheme, strings.Join(valid, ", "))
		}
		name := valid[index]
		if slices.Contains(seen, name) {
			return fmt.Errorf("storage parameter %s is given twice: keep one", name)
		}
		seen = append(seen, name)
		value, err := unescape(value)
		if err == nil && value != "" {
			err = l.set(name, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *location) set(name, value string) (err error) {
	switch name {
	case "batchInterval":
		milliseconds, err := strconv.ParseInt(value, 10, 64)
		if limit := maxBatchInterval.Milliseconds(); err != nil || milliseconds < 0 || milliseconds > limit {
			return fmt.Errorf("storage parameter batchInterval must be a whole number of milliseconds, from 0 to %d", limit)
		}
		l.batchInterval = time.Duration(milliseconds) * time.Millisecond
	case "region":
		if !regionPattern.MatchString(value) {
			return errors.New("storage parameter region must be a name such as us-east-1")
		}
		l.region = strings.ToLower(value)
	case "endpoint":
		l.endpoint, err = parseEndpoint(value)
	case "pathStyle":
		pathStyle, err := strconv.ParseBool(strings.ToLower(value))
		if err != nil {
			return errors.New("storage parameter pathStyle must be true or false")
		}
		l.pathStyle = &pathStyle
	}
	return err
}

func parseEndpoint(text string) (string, error) {
	endpoint, err := url.Parse(text)
	if err != nil || (endpoint.Scheme != "http" && endpoint.Scheme != "https") || endpoint.Host == "" || strings.ContainsAny(text, "?#") {
		return "", errors.New("the S3 endpoint must be http://HOST:PORT or https://HOST")
	}
	if strings.Contains(text, "@") {
		return "", errors.New("credentials do not go in the S3 endpoint: " + keysFix)
	}
	return endpoint.Scheme + "://" + strings.ToLower(endpoint.Host) + strings.TrimRight(endpoint.EscapedPath(), "/"), nil
}

func (l *location) usePathStyle() bool {
	if l.pathStyle != nil {
		return *l.pathStyle
	}
	return l.endpoint != ""
}

func fileURL(absolute string) string {
	path := "/" + strings.TrimPrefix(filepath.ToSlash(absolute), "/")
	return (&url.URL{Scheme: schemeFile, Path: path}).String()
}

// s3URL returns the canonical URL of the bucket, with every parameter that is needed to open it again.
func (l *location) s3URL() string {
	canonical := url.URL{Scheme: schemeS3, Host: l.bucket, Path: l.path, RawQuery: "region=" + l.region}
	if l.endpoint != "" {
		canonical.RawQuery += "&endpoint=" + strings.NewReplacer("%", "%25", "&", "%26").Replace(l.endpoint)
	}
	if l.usePathStyle() != (l.endpoint != "") {
		canonical.RawQuery += "&pathStyle=" + strconv.FormatBool(l.usePathStyle())
	}
	return canonical.String()
}
