// Package released has only tests. Each archive in testdata is what a node of one release had stored when it was
// killed, and the text beside it what that release would have gone on to serve. Neither may ever change.
//
// The nodes run under testing/synctest, where it is always the same day, so nothing in an archive expires.
package released
