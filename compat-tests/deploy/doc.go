// Package deploy tests the Dockerfile and the compose files with no Docker engine. It starts
// each service as a process, from the file's own environment and command, and changes only
// where addresses and volumes lead. MinIO stands in for RustFS.
package deploy
