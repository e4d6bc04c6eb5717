// Package simulation runs whole nodes in one process, under testing/synctest, on a simulated store, disks, database
// and network. It has only tests. The faults are those in docs/reference/durability.md.
//
// A seed chooses the layout, the workload and the faults. Goroutines are not scheduled by the seed, so a failure may
// need several runs to repeat. Each seed goes through these steps:
//
//  1. Clients write and read while random faults are injected. Every response is recorded in a history.
//  2. The faults end. Every client must make progress, and the nodes must not have leaked goroutines.
//  3. One sustained fault is injected alone, and clients must make progress while it lasts.
//  4. Every partition is read back, and package historytest checks the history.
//  5. The store must pass fsck.
//  6. Either every topic is deleted, and the stores and the log's tables must hold no garbage. Or the database is
//     destroyed while clients write, and a restore from the bucket must bring every acknowledged record back.
//
// Most clusters have a log with two lanes. Their inline budget is a few of the workload's batches a second, and some
// records are larger than it, so one connection's requests take different lanes. Each run's summary counts both lanes.
//
// There are three kinds of injected failure. A fault affects a single call, with a probability that the seed chooses.
// An outage affects one machine for a period. A trap crashes, pauses or otherwise disrupts a process when it reaches a
// named step, such as a PUT of a log entry, which finds windows too short to hit by timing.
package simulation
