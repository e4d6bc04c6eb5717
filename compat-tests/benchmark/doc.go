// Package benchmark measures Pico beside a real Apache Kafka, MinIO and a model of
// S3, with the same client and the same data. It runs on Linux:
//
//	go test -bench Compare -timeout 2h ./benchmark
//	go test -bench Lanes -timeout 2h ./benchmark
//	go test -bench Endure -timeout 4h ./benchmark
//
// docs/reference/performance.md has the method and the results.
package benchmark
