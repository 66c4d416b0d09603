package listener

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/fairlane/fairlane/store"
)

// A field is one of [Fields], compiled. The zero field reads as nothing.
type field struct {
	what     string
	parts    []part // joined by "+"
	optional bool
}

// A part is its paths in order of preference.
type part []path

// A path is the names that lead down to a value.
type path []string

// compile reads a field's syntax. name is the field's in its Config.
func compile(name, what, source string) (field, error) {
	f := field{what: what}
	if source == "" {
		return f, nil
	}
	var (
		choices part
		steps   path
		step    strings.Builder
	)
	// The final "+" ends the last part as any other is ended.
	for i, text := 0, source+"+"; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && i < len(source)-1:
			i++
			step.WriteByte(text[i])
		case c == '?' && i == len(source)-1:
			f.optional = true
		case c == '.', c == '|', c == '+':
			trimmed := strings.TrimSpace(step.String())
			if trimmed == "" {
				return f, fmt.Errorf("listener: %s: %q has an empty name in it", name, source)
			}
			steps = append(steps, trimmed)
			step.Reset()
			if c != '.' {
				choices, steps = append(choices, steps), nil
			}
			if c == '+' {
				f.parts, choices = append(f.parts, choices), nil
			}
		default:
			step.WriteByte(c)
		}
	}
	return f, nil
}

// compileRequired is compile for a field that no message can do without.
func compileRequired(name, what, source string) (field, error) {
	f, err := compile(name, what, source)
	if err == nil && (source == "" || f.optional) {
		err = fmt.Errorf("listener: %s is required", name)
	}
	return f, err
}

// escapePart keeps a/b + c apart from a + b/c.
var escapePart = strings.NewReplacer("%", "%25", "/", "%2F")

// A scope is where paths begin.
type scope struct {
	object value
	base   value // has the members that object lacks
	root   value // "$"
}

// read returns the field's text.
func (f field) read(s scope) (string, error) {
	var texts []string
	for _, p := range f.parts {
		text, err := p.read(s)
		switch {
		case err != nil && f.optional && isAbsence(err):
			return "", nil
		case err != nil:
			return "", fmt.Errorf("no %s: %w", f.what, err)
		case len(f.parts) == 1:
			return text, nil
		}
		texts = append(texts, escapePart.Replace(text))
	}
	return strings.Join(texts, "/"), nil
}

func isAbsence(err error) bool {
	return errors.Is(err, errMissing) || errors.Is(err, errNull) || errors.Is(err, errEmpty)
}

func (p part) read(s scope) (string, error) {
	text, err := p[0].find(s).text()
	if err == nil {
		return text, nil
	}
	if len(p) > 1 && isAbsence(err) {
		text, next := p[1:].read(s)
		if next == nil {
			return text, nil
		}
		return "", fmt.Errorf("%q %s, and %w", strings.Join(p[0], "."), err.Error(), next)
	}
	return "", fmt.Errorf("%q %w", strings.Join(p[0], "."), err)
}

func (p path) find(s scope) (v value) {
	if p[0] == "$" {
		v = s.root
	} else if v = s.object.get(p[0]); v == nil {
		v = s.base.get(p[0])
	}
	for _, name := range p[1:] {
		if v.is('[') {
			v = element(v, name)
		} else {
			v = v.get(name)
		}
	}
	return v
}

func element(array value, index string) value {
	n, err := strconv.Atoi(index)
	if err != nil {
		return nil
	}
	for item := range array.items() {
		if n--; n == -1 {
			return item
		}
	}
	return nil
}

// stamp reads the field as a time. It is zero if the field reads as nothing.
func (f field) stamp(s scope) (store.Stamp, error) {
	text, err := f.read(s)
	if text == "" {
		return 0, err
	}
	return parseStamp(text)
}

var (
	epochText = regexp.MustCompile(`^([1-9]\d*)(?:\.(\d+))?$`)
	// Java often writes a zone as +0100, and PostgreSQL as +01.
	timeLayouts = []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07"}
)

// parseStamp reads a time in RFC 3339, or as a count since 1970. From 2001 to
// 2262 a count has 10 digits in seconds, 13 in milliseconds, 16 in microseconds
// and 19 in nanoseconds, so its length gives its unit.
func parseStamp(text string) (store.Stamp, error) {
	if m := epochText.FindStringSubmatch(text); m != nil {
		if digits := len(m[1]); digits >= 10 && digits <= 19 && digits%3 == 1 {
			if n, err := strconv.ParseInt((m[1] + m[2] + "000000000")[:19], 10, 64); err == nil {
				return store.Stamp(n), nil
			}
		}
	}
	for _, layout := range timeLayouts {
		t, err := time.Parse(layout, strings.Replace(strings.ToUpper(text), " ", "T", 1))
		if err == nil && t.Unix() > 0 && t.Year() < 2262 {
			return store.Stamp(t.UnixNano()), nil
		}
	}
	return 0, fmt.Errorf("bad time %.40q: it must be RFC 3339 with a zone, or seconds, ms, µs or ns since 1970, and of this era", text)
}
