// Package cluster tests nodes that share a Postgres and a bucket, as real processes: what they
// do under faults, how they route, and what a restore brings back.
package cluster
