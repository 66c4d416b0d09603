package codeltest

import (
	"encoding/binary"
	"errors"
	"io"
)

// The framing of AMQP 0-9-1, as far as the broker needs it.

const (
	frameMethod = 1
	frameHeader = 2
	frameBody   = 3
	frameEnd    = 0xCE

	maxFrame   = 128 << 10
	maxPayload = maxFrame - 8
	maxBody    = 16 << 20 // as on RabbitMQ 4
)

// A methodID is a class id and a method id. The "ok" reply to each of these is
// the next number.
type methodID uint32

const (
	connectionStart methodID = 10<<16 | 10
	connectionTune  methodID = 10<<16 | 30
	connectionOpen  methodID = 10<<16 | 40
	connectionClose methodID = 10<<16 | 50
	channelOpen     methodID = 20<<16 | 10
	channelClose    methodID = 20<<16 | 40
	exchangeDeclare methodID = 40<<16 | 10
	queueDeclare    methodID = 50<<16 | 10
	queueBind       methodID = 50<<16 | 20
	queueDelete     methodID = 50<<16 | 40
	basicQos        methodID = 60<<16 | 10
	basicConsume    methodID = 60<<16 | 20
	basicCancel     methodID = 60<<16 | 30
	basicPublish    methodID = 60<<16 | 40
	basicDeliver    methodID = 60<<16 | 60
	basicAck        methodID = 60<<16 | 80
	basicReject     methodID = 60<<16 | 90
	basicNack       methodID = 60<<16 | 120
	confirmSelect   methodID = 85<<16 | 10
)

func (id methodID) ok() methodID { return id + 1 }

type frame struct {
	kind    byte
	channel uint16
	payload []byte
}

var errFrame = errors.New("codeltest: malformed frame")

func readFrame(r io.Reader) (frame, error) {
	head := make([]byte, 7)
	if _, err := io.ReadFull(r, head); err != nil {
		return frame{}, err
	}
	size := binary.BigEndian.Uint32(head[3:])
	if size > maxPayload {
		return frame{}, errFrame
	}
	rest := make([]byte, size+1)
	if _, err := io.ReadFull(r, rest); err != nil {
		return frame{}, err
	}
	if rest[size] != frameEnd {
		return frame{}, errFrame
	}
	return frame{kind: head[0], channel: binary.BigEndian.Uint16(head[1:]), payload: rest[:size]}, nil
}

func (f frame) encode() []byte {
	return encoder{f.kind}.number(2, uint64(f.channel)).longString(f.payload).octet(frameEnd)
}

// encoder builds a payload, field by field.
type encoder []byte

func method(id methodID) encoder { return encoder{}.number(4, uint64(id)) }

func (e encoder) octet(b byte) encoder { return append(e, b) }

func (e encoder) number(size int, n uint64) encoder {
	return append(e, binary.BigEndian.AppendUint64(nil, n)[8-size:]...)
}

func (e encoder) count(size, n int) encoder { return e.number(size, uint64(n)) }

func (e encoder) shortString(s string) encoder {
	s = s[:min(len(s), 255)]
	return append(e.count(1, len(s)), s...)
}

func (e encoder) longString(b []byte) encoder { return append(e.count(4, len(b)), b...) }

// decoder reads a payload, field by field. Past its end it yields zeros and sets short.
type decoder struct {
	rest  []byte
	short bool
}

func (d *decoder) bytes(n uint64) []byte {
	if n > uint64(len(d.rest)) {
		d.rest, d.short = nil, true
		return nil
	}
	b := d.rest[:n]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) number(size uint64) (n uint64) {
	for _, b := range d.bytes(size) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (d *decoder) shortString() string { return string(d.bytes(d.number(1))) }
func (d *decoder) longString() []byte  { return d.bytes(d.number(4)) }

// flags reads up to eight booleans that share an octet.
func (d *decoder) flags() (set [8]bool) {
	bits := d.number(1)
	for i := range set {
		set[i] = bits>>i&1 == 1
	}
	return set
}

// table holds the strings, integers and booleans of a field table.
type table struct {
	strings map[string]*string
	numbers map[string]int64 // true is 1
}

func (d *decoder) table() table {
	t := table{strings: map[string]*string{}, numbers: map[string]int64{}}
	fields := decoder{rest: d.longString()}
	integer := func(name string, size uint64) {
		shift := 64 - 8*size
		t.numbers[name] = int64(fields.number(size)<<shift) >> shift // extends the sign
	}
	for len(fields.rest) > 0 {
		switch name := fields.shortString(); fields.number(1) {
		case 'S':
			t.strings[name] = new(string(fields.longString()))
		case 't', 'b', 'B':
			integer(name, 1)
		case 's', 'u':
			integer(name, 2)
		case 'I', 'i':
			integer(name, 4)
		case 'l':
			integer(name, 8)
		case 'f':
			fields.bytes(4)
		case 'D':
			fields.bytes(5)
		case 'd', 'T':
			fields.bytes(8)
		case 'A', 'F', 'x':
			fields.longString()
		case 'V':
		default:
			fields = decoder{short: true}
		}
	}
	d.short = d.short || fields.short
	return t
}

// withHeader returns a message's properties with an integer header added. The
// client keeps the last of two headers with one name.
func withHeader(properties []byte, name string, value int64) []byte {
	const contentType, contentEncoding, headers = 1 << 15, 1 << 14, 1 << 13
	d := decoder{rest: properties}
	present := d.number(2)
	out := encoder{}.number(2, present|headers)
	for _, property := range []uint64{contentType, contentEncoding} {
		if present&property != 0 {
			out = out.shortString(d.shortString())
		}
	}
	var fields encoder
	if present&headers != 0 {
		fields = append(fields, d.longString()...)
	}
	fields = fields.shortString(name).octet('l').number(8, uint64(value))
	return append(out.longString(fields), d.rest...)
}
