// Package clients tests the built pico binary with the Kafka clients and tools that
// people use, each at its defaults and at a pinned version. In this folder:
//
//	go test -count=1 .                           every test
//	go test -count=1 -run 'Groups/sarama' .      one client's part of one
//
// One table lists the clients, and each test runs on all of them. The Go clients run
// in the test's process. Each of the other clients has a driver program in testdata.
package clients
