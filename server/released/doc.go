// Package released tests that Pico can still read what earlier releases stored. It has only tests. Each archive in
// testdata is what a node of one release had stored when it was killed. The text file beside it is what that release
// served after a restart. Neither file may ever change.
//
// The nodes run under testing/synctest, where the date is always the same, so nothing in an archive expires.
package released
