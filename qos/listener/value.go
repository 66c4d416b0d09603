package listener

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"unicode/utf8"
)

// A value is the text of one valid JSON value, or nil for one that is missing.
// Reading in place keeps numbers exact, and costs a fraction of unmarshalling
// a body for the sake of three fields.
type value []byte

// Each of these completes a sentence that begins with a field's name.
var (
	errMissing = errors.New("is missing")
	errNull    = errors.New("is null")
	errEmpty   = errors.New("is empty")
)

func trimBody(body []byte) []byte {
	return bytes.Trim(bytes.TrimPrefix(body, []byte("\ufeff")), " \t\r\n")
}

func parseJSON(body []byte) (value, error) {
	switch body = trimBody(body); {
	case json.Valid(body):
		return body, nil
	case len(body) == 0:
		return nil, errors.New("the body is empty")
	case !utf8.Valid(body) || bytes.IndexByte(body, 0) >= 0:
		return nil, errors.New("the body is not JSON in UTF-8")
	}
	return nil, fmt.Errorf("the body is not JSON: %w", json.Unmarshal(body, new(json.RawMessage)))
}

func (v value) is(first byte) bool { return len(v) > 0 && v[0] == first }
func (v value) absent() bool       { return len(v) == 0 || v[0] == 'n' }

// items yields an array's elements, or an object's names and values by turns.
func (v value) items() iter.Seq[value] {
	return func(yield func(value) bool) {
		for i := 1; i < len(v)-1; {
			if c := v[i]; c <= ' ' || c == ',' || c == ':' {
				i++
				continue
			}
			end := v.end(i)
			if !yield(v[i:end:end]) {
				return
			}
			i = end
		}
	}
}

// end returns the offset just past the value that begins at i.
func (v value) end(i int) int {
	for depth := 0; ; {
		switch v[i] {
		case '"':
			for i++; v[i] != '"'; i++ {
				if v[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		default:
			for depth == 0 && v[i+1] > ' ' && v[i+1] != ',' && v[i+1] != '}' && v[i+1] != ']' {
				i++
			}
		}
		if i++; depth == 0 {
			return i
		}
	}
}

// members yields an object's names, still quoted, with their values.
func (v value) members() iter.Seq2[value, value] {
	return func(yield func(name, member value) bool) {
		if !v.is('{') {
			return
		}
		var name value
		for item := range v.items() {
			if name == nil {
				name = item
				continue
			}
			if !yield(name, item) {
				return
			}
			name = nil
		}
	}
}

// get returns an object's member. Of two with one name it takes the last, as
// the handler's encoding/json will.
func (v value) get(name string) (found value) {
	for quoted, member := range v.members() {
		if inner := quoted[1 : len(quoted)-1]; bytes.IndexByte(inner, '\\') < 0 {
			if string(inner) == name {
				found = member
			}
		} else if quoted.String() == name {
			found = member
		}
	}
	return found
}

// text returns a string, number or boolean as text, so that 42, 42.0 and "42"
// are one id.
func (v value) text() (string, error) {
	switch {
	case len(v) == 0:
		return "", errMissing
	case v[0] == 'n':
		return "", errNull
	case v[0] == '{':
		return "", errors.New("is an object, not text or a number")
	case v[0] == '[':
		return "", errors.New("is an array, not text or a number")
	case v[0] != '"':
		if whole, fraction, ok := bytes.Cut(v, []byte(".")); ok && len(bytes.Trim(fraction, "0")) == 0 {
			return string(whole), nil
		}
		return string(v), nil
	case len(v) == 2:
		return "", errEmpty
	case !utf8.Valid(v):
		return "", errors.New("is not UTF-8")
	case bytes.IndexByte(v, '\\') < 0:
		return string(v[1 : len(v)-1]), nil
	}
	var s string
	err := json.Unmarshal(v, &s)
	return s, err
}

// String returns v's text, or nothing if it has none.
func (v value) String() string {
	s, _ := v.text()
	return s
}

// without returns a copy of an object that lacks the named members.
func (v value) without(names ...string) value {
	rest := value("{")
	for name, member := range v.members() {
		if !slices.Contains(names, name.String()) {
			if len(rest) > 1 {
				rest = append(rest, ',')
			}
			rest = append(append(append(rest, name...), ':'), member...)
		}
	}
	return append(rest, '}')
}

// describe names v's type, for an error.
func describe(v value) string {
	switch {
	case len(v) == 0:
		return "missing"
	case v.is('n'):
		return "null"
	case v.is('"'):
		return "a string"
	case v.is('['):
		return "an array"
	case v.is('{'):
		return "an object"
	}
	return "a number or a boolean"
}
