package codeltest

import (
	"cmp"
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// channel is the broker's end of an AMQP channel.
type channel struct {
	conn    *conn
	id      uint16
	closing bool // the broker has sent channel.close

	prefetch  int // for consumers yet to come
	consumers map[string]*consumer
	lastTag   uint64
	unacked   []delivery // by tag

	confirming bool
	confirmed  uint64
	incoming   *message // a publish whose content is still arriving
	bodySize   uint64
}

type delivery struct {
	tag      uint64
	message  *message
	consumer *consumer
}

func (ch *channel) send(payload encoder) { ch.conn.send(ch.id, payload) }

func (ch *channel) reply(noWait bool, payload encoder) {
	if !noWait {
		ch.send(payload)
	}
}

// call carries out a method, whose arguments are in d.
func (ch *channel) call(m methodID, d *decoder) *amqp.Error {
	switch m {
	case exchangeDeclare:
		return ch.declareExchange(d)
	case queueDeclare:
		return ch.declareQueue(d)
	case queueBind:
		return ch.bind(d)
	case queueDelete:
		ch.deleteQueue(d)
	case basicQos:
		_, count, flags := d.number(4), d.number(2), d.flags()
		if global := flags[0]; global {
			return failure(amqp.NotImplemented, "NOT_IMPLEMENTED - global prefetch")
		}
		ch.prefetch = int(count)
		ch.send(method(m.ok()))
	case basicConsume:
		return ch.consume(d)
	case basicCancel:
		tag, flags := d.shortString(), d.flags()
		ch.reply(flags[0], method(m.ok()).shortString(tag))
		if c := ch.consumers[tag]; c != nil {
			c.queue.unsubscribe(c)
			c.queue.dispatch()
		}
	case basicPublish:
		_, exchange, key := d.number(2), d.shortString(), d.shortString()
		if exchange != "" && ch.conn.broker.exchanges[exchange] == nil {
			return notFound("exchange", exchange)
		}
		ch.incoming = &message{exchange: exchange, key: key}
	case basicAck:
		tag, flags := d.number(8), d.flags()
		return ch.settle(tag, flags[0], func(q *Queue, _ *message) { q.counts.Acked++ })
	case basicReject:
		tag, flags := d.number(8), d.flags()
		return ch.settle(tag, false, rejection(flags[0]))
	case basicNack:
		tag, flags := d.number(8), d.flags()
		return ch.settle(tag, flags[0], rejection(flags[1]))
	case confirmSelect:
		ch.confirming = true
		ch.reply(d.flags()[0], method(m.ok()))
	default:
		return failure(amqp.NotImplemented, "NOT_IMPLEMENTED - codeltest has no method %d of class %d", m&0xFFFF, m>>16)
	}
	return nil
}

func notFound(kind, name string) *amqp.Error {
	return failure(amqp.NotFound, "NOT_FOUND - no %s '%s'", kind, name)
}

func (ch *channel) declareExchange(d *decoder) *amqp.Error {
	_, name, kind, flags := d.number(2), d.shortString(), d.shortString(), d.flags()
	passive, noWait := flags[0], flags[4]
	switch exchanges := ch.conn.broker.exchanges; {
	case exchanges[name] != nil:
	case passive:
		return notFound("exchange", name)
	case kind == amqp.ExchangeDirect, kind == amqp.ExchangeFanout:
		exchanges[name] = &exchange{fanout: kind == amqp.ExchangeFanout, bindings: map[binding]bool{}}
	default:
		return failure(amqp.NotImplemented, "NOT_IMPLEMENTED - codeltest has no %s exchanges", kind)
	}
	ch.reply(noWait, method(exchangeDeclare.ok()))
	return nil
}

func (ch *channel) declareQueue(d *decoder) *amqp.Error {
	_, name, flags, args := d.number(2), d.shortString(), d.flags(), d.table()
	passive, autoDelete, noWait := flags[0], flags[3], flags[4]
	b := ch.conn.broker
	if name == "" {
		b.named++
		name = fmt.Sprintf("amq.gen-%d", b.named)
	}
	q := b.queues[name]
	if q == nil {
		if passive {
			return notFound("queue", name)
		}
		kind := *cmp.Or(args.strings[amqp.QueueTypeArg], new(amqp.QueueTypeClassic))
		if kind != amqp.QueueTypeClassic && kind != amqp.QueueTypeQuorum {
			return failure(amqp.NotImplemented, "NOT_IMPLEMENTED - codeltest has no %s queues", kind)
		}
		q = &Queue{
			broker:        b,
			name:          name,
			autoDelete:    autoDelete,
			singleActive:  args.numbers[amqp.SingleActiveConsumerArg] != 0,
			quorum:        kind == amqp.QueueTypeQuorum,
			deliveryLimit: 20,
			deadExchange:  args.strings["x-dead-letter-exchange"],
			deadKey:       args.strings["x-dead-letter-routing-key"],
		}
		if limit, ok := args.numbers["x-delivery-limit"]; ok {
			q.deliveryLimit = limit
		}
		b.queues[name] = q
	}
	ch.reply(noWait, method(queueDeclare.ok()).shortString(name).count(4, q.ready()).count(4, len(q.consumers)))
	return nil
}

func (ch *channel) bind(d *decoder) *amqp.Error {
	_, queue, name, key, flags := d.number(2), d.shortString(), d.shortString(), d.shortString(), d.flags()
	x := ch.conn.broker.exchanges[name]
	switch {
	case x == nil:
		return notFound("exchange", name)
	case ch.conn.broker.queues[queue] == nil:
		return notFound("queue", queue)
	}
	x.bindings[binding{queue, key}] = true
	ch.reply(flags[0], method(queueBind.ok()))
	return nil
}

func (ch *channel) deleteQueue(d *decoder) {
	_, name, flags := d.number(2), d.shortString(), d.flags()
	var deleted int
	if q := ch.conn.broker.queues[name]; q != nil {
		deleted = q.ready()
		q.delete()
	}
	ch.reply(flags[2], method(queueDelete.ok()).count(4, deleted))
}

func (ch *channel) consume(d *decoder) *amqp.Error {
	_, name, tag, flags, args := d.number(2), d.shortString(), d.shortString(), d.flags(), d.table()
	autoAck, exclusive, noWait := flags[1], flags[2], flags[3]
	q := ch.conn.broker.queues[name]
	switch {
	case q == nil:
		return notFound("queue", name)
	case ch.consumers[tag] != nil:
		return failure(amqp.NotAllowed, "NOT_ALLOWED - consumer tag '%s' is in use", tag)
	case len(q.consumers) > 0 && (exclusive || q.consumers[0].exclusive):
		return failure(amqp.AccessRefused, "ACCESS_REFUSED - queue '%s' in exclusive use", name)
	case args.strings["x-stream-offset"] != nil:
		return failure(amqp.PreconditionFailed, "PRECONDITION_FAILED - queue '%s' is not a stream", name)
	}
	c := &consumer{tag: tag, ch: ch, queue: q, prefetch: ch.prefetch, autoAck: autoAck, exclusive: exclusive}
	ch.consumers[tag] = c
	q.consumers = append(q.consumers, c)
	ch.reply(noWait, method(basicConsume.ok()).shortString(tag))
	q.dispatch()
	return nil
}

// content takes the header or a piece of the body of a published message.
func (ch *channel) content(kind byte, d *decoder) *amqp.Error {
	m := ch.incoming
	if m == nil || (kind == frameHeader) != (m.properties == nil) {
		return failure(amqp.UnexpectedFrame, "UNEXPECTED_FRAME - content out of place")
	}
	if kind == frameHeader {
		_, ch.bodySize, m.properties = d.number(4), d.number(8), append([]byte{}, d.rest...)
	} else {
		m.body = append(m.body, d.rest...)
	}
	if ch.bodySize > maxBody {
		return failure(amqp.PreconditionFailed, "PRECONDITION_FAILED - message size %d is larger than %d", ch.bodySize, maxBody)
	}
	if uint64(len(m.body)) >= ch.bodySize {
		ch.incoming = nil
		ch.conn.broker.route(*m)
		if ch.confirming {
			ch.confirmed++
			ch.send(method(basicAck).number(8, ch.confirmed).octet(0))
		}
	}
	return nil
}

func (ch *channel) deliver(c *consumer, m *message) {
	ch.lastTag++
	if c.autoAck {
		c.queue.counts.Acked++
	} else {
		c.unacked++
		c.queue.counts.Unacked++
		ch.unacked = append(ch.unacked, delivery{ch.lastTag, m, c})
	}

	var redelivered byte
	properties := m.properties
	if m.returns > 0 {
		redelivered = 1
		if c.queue.quorum {
			properties = withHeader(properties, "x-delivery-count", m.returns)
		}
	}
	ch.send(method(basicDeliver).shortString(c.tag).number(8, ch.lastTag).octet(redelivered).
		shortString(m.exchange).shortString(m.key))
	header := encoder{}.number(2, uint64(basicDeliver>>16)).number(2, 0).count(8, len(m.body))
	ch.conn.put(&ch.conn.out, frame{frameHeader, ch.id, append(header, properties...)})
	for piece := range slices.Chunk(m.body, maxPayload) {
		ch.conn.put(&ch.conn.out, frame{frameBody, ch.id, piece})
	}
}

func rejection(requeue bool) func(*Queue, *message) {
	if requeue {
		return (*Queue).requeue
	}
	return (*Queue).discard
}

// settle gives a fate to one delivery or, if multiple, to all up to it.
func (ch *channel) settle(tag uint64, multiple bool, fate func(*Queue, *message)) *amqp.Error {
	from, to := 0, len(ch.unacked)
	if tag != 0 || !multiple {
		i, found := slices.BinarySearchFunc(ch.unacked, tag, func(d delivery, tag uint64) int { return cmp.Compare(d.tag, tag) })
		if !found {
			return failure(amqp.PreconditionFailed, "PRECONDITION_FAILED - unknown delivery tag %d", tag)
		}
		if to = i + 1; !multiple {
			from = i
		}
	}
	settled := slices.Clone(ch.unacked[from:to])
	// Close the gap from the front, which is short when acks come roughly in order.
	copy(ch.unacked[to-from:], ch.unacked[:from])
	ch.unacked = ch.unacked[to-from:]

	for _, d := range settled {
		d.consumer.unacked--
		d.consumer.queue.counts.Unacked--
		fate(d.consumer.queue, d.message)
	}
	for _, d := range settled {
		d.consumer.queue.dispatch()
	}
	return nil
}

// release cancels the channel's consumers and requeues what they left unacked.
func (ch *channel) release() {
	ch.unsubscribe()
	_ = ch.settle(0, true, (*Queue).requeue) // "all" is never unknown
	for _, q := range ch.conn.broker.queues {
		q.dispatch() // to the next single active consumer
	}
}

func (ch *channel) unsubscribe() {
	for _, c := range ch.consumers {
		c.queue.unsubscribe(c)
	}
}
