package listener

import (
	"cmp"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/fairlane/fairlane/qos"
)

// Fields says where a decoder finds the parts of a message. Only Tenant is
// required. In JSON each is a path:
//
//	adminId             a member of the body
//	items.0.id          a member further down, or an array's element
//	after.id|before.id  the first that is not missing, null or empty
//	type+id             both, joined by "/"
//	id?                 nothing if it is absent; without "?" that is an error
//
// A backslash makes the next character part of a name. A number reads as its
// digits, however many there are, so 42 and "42" are the same.
type Fields struct {
	Tenant, Kind, Key string
	// Time gives the message's Stamp. It is in RFC 3339, or counts seconds,
	// milliseconds, microseconds or nanoseconds since 1970.
	Time string
}

// JSON returns a decoder for a body that is a JSON object, or an array with an
// object for each message. A message's Body is its object.
func JSON(f Fields) (Decoder, error) {
	e, err := newExtractor(f)
	if err != nil {
		return nil, err
	}
	return jsonDecoder(func(v value) ([]qos.Message, error) {
		m, err := e.message(v)
		if err != nil {
			return nil, err
		}
		return []qos.Message{m}, nil
	}), nil
}

// jsonDecoder applies read to a body's one object, or to each in its array.
func jsonDecoder(read func(object value) ([]qos.Message, error)) Decoder {
	object := func(_ int, v value) ([]qos.Message, error) {
		if !v.is('{') {
			return nil, fmt.Errorf("found %s where a JSON object belongs", describe(v))
		}
		return read(v)
	}
	return func(d amqp.Delivery) (msgs []qos.Message, err error) {
		v, err := parseJSON(d.Body)
		switch {
		case err != nil:
		case v.is('['):
			msgs, err = readEach(v, "element", object)
		default:
			msgs, err = object(0, v)
		}
		if err != nil {
			err = fmt.Errorf("listener: %w", err)
		}
		return msgs, err
	}
}

// readEach reads an array's elements. A bad one does not cost the others, which
// may be other tenants', their place in line.
func readEach(array value, noun string, read func(int, value) ([]qos.Message, error)) (msgs []qos.Message, first error) {
	n, bad := 0, 0
	for item := range array.items() {
		more, err := read(n, item)
		msgs = append(msgs, more...)
		if n++; err != nil {
			if bad++; bad == 1 {
				first = fmt.Errorf("%s %d: %w", noun, n, err)
			}
		}
	}
	if bad > 1 {
		first = fmt.Errorf("%w (and %d more)", first, bad-1)
	}
	if bad > 0 && len(msgs) > 0 {
		first = fmt.Errorf("%w: %w", ErrPartlyRead, first)
	}
	return msgs, first
}

// An extractor is Fields, compiled.
type extractor struct{ tenant, kind, key, time field }

func newExtractor(f Fields) (e extractor, err error) {
	var errs [4]error
	e.tenant, errs[0] = compileRequired("Fields.Tenant", "tenant", f.Tenant)
	e.kind, errs[1] = compile("Fields.Kind", "kind", f.Kind)
	e.key, errs[2] = compile("Fields.Key", "key", f.Key)
	e.time, errs[3] = compile("Fields.Time", "time", f.Time)
	return e, cmp.Or(errs[:]...)
}

func (e *extractor) message(v value) (qos.Message, error) {
	var errs [4]error
	m, s := qos.Message{Body: v}, scope{object: v, root: v}
	m.Tenant, errs[0] = e.tenant.read(s)
	m.Kind, errs[1] = e.kind.read(s)
	m.Key, errs[2] = e.key.read(s)
	m.Stamp, errs[3] = e.time.stamp(s)
	return m, cmp.Or(errs[:]...)
}
