package codeltest

import (
	"bufio"
	"fmt"
	"net"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// conn is the broker's end of a connection.
type conn struct {
	broker   *Broker
	pipe     net.Conn
	dropped  chan struct{}
	in, out  line
	closing  bool // the broker has sent connection.close or its reply
	channels map[uint16]*channel
}

// line is one direction of the network: frames in order, each with its time of arrival.
type line struct {
	frames []timedFrame
	added  chan struct{}
}

type timedFrame struct {
	frame
	due time.Time
}

// endOfStream is the kind of frame that follows the client's last.
const endOfStream = 0

func (b *Broker) serve(pipe net.Conn) {
	c := &conn{
		broker:   b,
		pipe:     pipe,
		dropped:  make(chan struct{}),
		in:       line{added: make(chan struct{}, 1)},
		out:      line{added: make(chan struct{}, 1)},
		channels: map[uint16]*channel{},
	}
	b.conns[c] = true
	c.send(0, method(connectionStart).octet(0).octet(9).longString(nil).
		longString([]byte("PLAIN AMQPLAIN EXTERNAL")).longString([]byte("en_US")))

	b.serving.Go(c.read)
	b.serving.Go(func() { c.carry(&c.in, c.receive) })
	b.serving.Go(func() {
		// A write fails only when the client has gone, and read sees that too.
		c.carry(&c.out, func(f frame) { _, _ = pipe.Write(f.encode()) })
	})
}

// read takes frames as fast as the client writes them. The client holds a mutex
// while it writes, and waiting for a mutex would stop synctest's clock.
func (c *conn) read() {
	r := bufio.NewReader(c.pipe)
	_, err := r.Discard(len("AMQP\x00\x00\x09\x01"))
	for more := true; more; {
		var f frame
		if err == nil {
			f, err = readFrame(r)
		}
		more = f.kind != endOfStream
		c.broker.mu.Lock()
		c.put(&c.in, f)
		c.broker.mu.Unlock()
	}
}

func (c *conn) put(l *line, f frame) {
	l.frames = append(l.frames, timedFrame{f, time.Now().Add(c.broker.delay)})
	select {
	case l.added <- struct{}{}:
	default:
	}
}

// carry hands each frame on l to arrive when it is due, until the connection drops.
func (c *conn) carry(l *line, arrive func(frame)) {
	for {
		select {
		case <-l.added:
		case <-c.dropped:
			return
		}
		c.broker.mu.Lock()
		frames := l.frames
		l.frames = nil
		c.broker.mu.Unlock()
		for _, f := range frames {
			if wait := time.Until(f.due); wait > 0 {
				select {
				case <-time.After(wait):
				case <-c.dropped:
					return
				}
			}
			arrive(f.frame)
		}
	}
}

func (c *conn) send(channel uint16, payload encoder) {
	c.put(&c.out, frame{frameMethod, channel, payload})
}

func (c *conn) receive(f frame) {
	b := c.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	if thawed := b.thawed; thawed != nil {
		b.mu.Unlock()
		select {
		case <-thawed:
		case <-c.dropped:
		}
		b.mu.Lock()
	}
	if !b.conns[c] {
		return
	}

	var err *amqp.Error
	d := &decoder{rest: f.payload}
	ch := c.channels[f.channel]
	switch f.kind {
	case endOfStream:
		c.drop()
	case frameMethod:
		err = c.call(f.channel, methodID(d.number(4)), d)
	case frameHeader, frameBody:
		if ch != nil && !ch.closing {
			err = ch.content(f.kind, d)
		}
	default: // a heartbeat, which the client expects to be matched
		c.put(&c.out, f)
	}
	if d.short {
		err = failure(amqp.SyntaxError, "SYNTAX_ERROR - malformed frame")
	}

	switch {
	case err == nil:
	case err.Code < 500 && ch != nil:
		ch.release()
		ch.closing = true
		ch.send(closeFrame(channelClose, err))
	default:
		c.release()
		c.send(0, closeFrame(connectionClose, err))
	}
}

func (c *conn) call(id uint16, m methodID, d *decoder) *amqp.Error {
	ch := c.channels[id]
	switch {
	case m == connectionClose:
		c.release()
		c.send(0, method(m.ok()))
	case c.closing, m == connectionTune.ok():
	case m == connectionStart.ok():
		c.send(0, method(connectionTune).number(2, 2047).number(4, maxFrame).number(2, 0))
	case m == connectionOpen:
		c.send(0, method(m.ok()).shortString(""))
	case m == channelOpen && ch == nil:
		c.channels[id] = &channel{conn: c, id: id, consumers: map[string]*consumer{}}
		c.send(id, method(m.ok()).longString(nil))
	case m == channelClose.ok():
		if ch != nil && ch.closing {
			delete(c.channels, id)
		}
	case ch == nil:
		// As after a close that crossed ours.
	case m == channelClose:
		ch.release()
		delete(c.channels, id)
		c.send(id, method(m.ok()))
	case !ch.closing:
		return ch.call(m, d)
	}
	return nil
}

// release closes every channel.
func (c *conn) release() {
	c.closing = true
	// Consumers go first, or one channel's messages would be dealt to the next.
	for _, ch := range c.channels {
		ch.unsubscribe()
	}
	for _, ch := range c.channels {
		ch.release()
	}
	clear(c.channels)
}

func (c *conn) drop() {
	c.release()
	delete(c.broker.conns, c)
	close(c.dropped)
	_ = c.pipe.Close() // a pipe's Close cannot fail
}

func failure(code int, format string, args ...any) *amqp.Error {
	return &amqp.Error{Code: code, Reason: fmt.Sprintf(format, args...)}
}

func closeFrame(m methodID, err *amqp.Error) encoder {
	return method(m).count(2, err.Code).shortString(err.Reason).number(4, 0)
}
