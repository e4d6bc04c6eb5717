package harness

import (
	"crypto/sha256"
	_ "embed" // for the pom
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

//go:embed pom.xml
var pom []byte

// javaBuilds lets one test at a time fetch jars or compile.
var javaBuilds sync.Mutex

// KafkaClassPath returns the class path of Apache Kafka's client, broker and
// tools. The first call fetches them, with Maven, into the user's cache folder.
func KafkaClassPath(t testing.TB) string {
	t.Helper()
	javaBuilds.Lock()
	defer javaBuilds.Unlock()
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	jars := filepath.Join(cache, "pico-compat-tests", fmt.Sprintf("jars-%.8x", sha256.Sum256(pom)))
	if !exists(jars) {
		if err := fetchJars(Program(t, "mvn"), jars); err != nil {
			t.Fatalf("fetch Kafka's jars: %v", err)
		}
	}
	return filepath.Join(jars, "*")
}

// fetchJars makes the folder appear whole or not at all.
func fetchJars(maven, jars string) error {
	if err := os.MkdirAll(filepath.Dir(jars), 0o755); err != nil {
		return err
	}
	project, err := os.MkdirTemp(filepath.Dir(jars), "fetching-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(project)
	if err := os.WriteFile(filepath.Join(project, "pom.xml"), pom, 0o644); err != nil {
		return err
	}
	cmd := exec.Command(maven, "--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=jars")
	cmd.Dir = project
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	// Another process may have fetched them meanwhile.
	if err := os.Rename(filepath.Join(project, "jars"), jars); err != nil && !exists(jars) {
		return err
	}
	return nil
}

// Java returns a command that runs the program in one source file, with Kafka
// on its class path. Each file is compiled once.
func Java(t testing.TB, source string, args ...string) *exec.Cmd {
	t.Helper()
	java, javac, classPath := Program(t, "java"), Program(t, "javac"), KafkaClassPath(t)
	class := strings.TrimSuffix(filepath.Base(source), ".java")
	classes := filepath.Join(scratch, "classes")

	javaBuilds.Lock()
	defer javaBuilds.Unlock()
	if !exists(filepath.Join(classes, class+".class")) {
		Run(t, exec.Command(javac, "-proc:none", "-encoding", "UTF-8", "-cp", classPath, "-d", classes, source))
	}
	return exec.Command(java, append([]string{
		"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", // these programs are brief: start them quickly
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-cp", classes + string(os.PathListSeparator) + classPath, class,
	}, args...)...)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
