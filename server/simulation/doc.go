// Package simulation has only tests. They run whole nodes in one process, under testing/synctest,
// on a store, disks, a database and a network that fail as docs/reference/durability.md says. A seed draws
// the layout, the workload and the faults, and package historytest judges what the clients were told.
package simulation
