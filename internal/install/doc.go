// Package install tests that a module outside this one can get the library and
// run its first program. It needs git, and no network once `go mod download`
// has run.
package install
