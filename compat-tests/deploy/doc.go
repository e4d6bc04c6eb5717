// Package deploy tests the Dockerfile and the compose files with no Docker engine. It starts
// each service as a process, with the environment and command from the compose file. It
// changes only addresses and volume paths, and runs MinIO in place of RustFS.
package deploy
