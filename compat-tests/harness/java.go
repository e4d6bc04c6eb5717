package harness

import (
	_ "embed" // for the pom
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

//go:embed pom.xml
var pom []byte

// javaBuilds lets one test at a time compile.
var javaBuilds sync.Mutex

// KafkaClassPath returns the class path of Apache Kafka's client, broker and
// tools. The first call fetches them, with Maven.
func KafkaClassPath(t testing.TB) string {
	t.Helper()
	project := Fetch(t, "pom.xml", pom, "mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=jars")
	return filepath.Join(project, "jars", "*")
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
