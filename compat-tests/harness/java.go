package harness

import (
	"crypto/sha256"
	_ "embed" // for the pom
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

//go:embed pom.xml
var pom []byte

// javaBuilds lets one test at a time compile.
var javaBuilds sync.Mutex

// KafkaClassPath returns the class path of Apache Kafka's client, broker and tools.
func KafkaClassPath(t testing.TB) string {
	t.Helper()
	return ClassPath(t, pom)
}

// ClassPath returns the class path of the jars that a pom names. The first call
// fetches them, with Maven.
func ClassPath(t testing.TB, pom []byte) string {
	t.Helper()
	project := Fetch(t, "pom.xml", pom, "mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=jars")
	return filepath.Join(project, "jars", "*")
}

// Java returns a command that runs the program in one source file, with Kafka
// on its class path.
func Java(t testing.TB, source string, args ...string) *exec.Cmd {
	t.Helper()
	return JavaWith(t, KafkaClassPath(t), source, args...)
}

// JavaWith is [Java] with another class path. A file is compiled once for each.
func JavaWith(t testing.TB, classPath, source string, args ...string) *exec.Cmd {
	t.Helper()
	javac := Program(t, "javac")
	class := strings.TrimSuffix(filepath.Base(source), ".java")
	classes := filepath.Join(scratch, fmt.Sprintf("classes-%.8x", sha256.Sum256([]byte(classPath))))

	javaBuilds.Lock()
	defer javaBuilds.Unlock()
	if !exists(filepath.Join(classes, class+".class")) {
		Run(t, exec.Command(javac, "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none", "-encoding", "UTF-8", "-cp", classPath, "-d", classes, source))
	}
	return JavaClass(t, classes+string(os.PathListSeparator)+classPath, class, args...)
}

// briefJVM turns off the optimising compiler, the parallel collector and the verifier, which slow a short run down.
var briefJVM = []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"}

// JavaClass returns a command that runs a brief program's main class, in a JVM
// that is set to start quickly.
func JavaClass(t testing.TB, classPath, class string, args ...string) *exec.Cmd {
	t.Helper()
	return exec.Command(Program(t, "java"), slices.Concat(briefJVM, []string{
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classPath, class,
	}, args)...)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
