// Package imports tests that each package imports only what it may, so that a
// caller links only what it uses.
package imports
