// Package errtext makes the text of an error fit to be stored.
package errtext

import "strings"

// Limit is the most bytes of an error's text that are stored.
const Limit = 4 << 10

// Of returns err's text as valid UTF-8 of at most Limit bytes.
func Of(err error) string {
	if err == nil {
		return ""
	}
	return Cut(err.Error())
}

// Cut returns text as valid UTF-8 of at most Limit bytes.
func Cut(text string) string {
	text = strings.ToValidUTF8(text[:min(len(text), Limit)], "\uFFFD")
	// A replacement can be longer than what it replaces. The clone lets go of
	// the rest of a huge text.
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), Limit)], ""))
}
