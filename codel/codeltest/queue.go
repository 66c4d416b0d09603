package codeltest

import (
	"bytes"
	"cmp"
	"slices"
)

// A Queue is a test's direct view of one of the broker's queues.
type Queue struct {
	broker *Broker
	name   string

	autoDelete, singleActive, quorum bool
	deliveryLimit                    int64   // of a quorum queue; negative for none
	deadExchange, deadKey            *string // nil if not set

	fresh     []*message
	returned  []*message // in their original order; all are older than fresh
	consumers []*consumer
	turn      int // the index of the consumer to try first
	counts    Counts
}

// Counts says where a queue's messages are and what has become of the others.
type Counts struct {
	Ready     int // waiting in the queue
	Unacked   int // delivered and not yet settled
	Consumers int

	Published int
	Acked     int
	Requeued  int // times that a message came back, by a nack or a closed channel
	Dropped   int // rejected or past the delivery limit: dead-lettered if possible, otherwise deleted
}

type message struct {
	exchange, key string
	properties    []byte // as on the wire, from the flags on
	body          []byte
	position      int
	returns       int64
}

type consumer struct {
	tag                string
	ch                 *channel
	queue              *Queue
	prefetch, unacked  int
	autoAck, exclusive bool
}

// Publish adds a message for each body, with no delay and no properties.
func (q *Queue) Publish(bodies ...[]byte) {
	q.broker.mu.Lock()
	defer q.broker.mu.Unlock()
	for _, body := range bodies {
		q.add(message{key: q.name, properties: []byte{0, 0}, body: bytes.Clone(body)})
	}
}

// Counts returns the current figures.
func (q *Queue) Counts() Counts {
	q.broker.mu.Lock()
	defer q.broker.mu.Unlock()
	c := q.counts
	c.Ready, c.Consumers = q.ready(), len(q.consumers)
	return c
}

func (q *Queue) ready() int { return len(q.fresh) + len(q.returned) }

func (q *Queue) add(m message) {
	m.position, m.returns = q.counts.Published, 0
	q.counts.Published++
	q.fresh = append(q.fresh, &m)
	q.dispatch()
}

// take removes the first ready message.
func (q *Queue) take() *message {
	from := &q.fresh
	if len(q.returned) > 0 {
		from = &q.returned
	}
	m := (*from)[0]
	(*from)[0], *from = nil, (*from)[1:]
	return m
}

// dispatch deals ready messages in turn to the consumers that have room.
func (q *Queue) dispatch() {
	for full := 0; q.ready() > 0 && full < len(q.consumers); {
		if q.turn >= len(q.consumers) || q.singleActive {
			q.turn = 0
		}
		c := q.consumers[q.turn]
		q.turn++
		if c.prefetch > 0 && c.unacked >= c.prefetch {
			full++
			continue
		}
		full = 0
		c.ch.deliver(c, q.take())
	}
}

// requeue takes m back. The caller dispatches.
func (q *Queue) requeue(m *message) {
	m.returns++
	if q.quorum && q.deliveryLimit >= 0 && m.returns > q.deliveryLimit {
		q.discard(m)
		return
	}
	q.counts.Requeued++
	i, _ := slices.BinarySearchFunc(q.returned, m, func(a, b *message) int { return cmp.Compare(a.position, b.position) })
	q.returned = slices.Insert(q.returned, i, m)
}

func (q *Queue) discard(m *message) {
	q.counts.Dropped++
	if q.deadExchange != nil {
		dead := *m
		dead.exchange, dead.key = *q.deadExchange, *cmp.Or(q.deadKey, &m.key)
		q.broker.route(dead)
	}
}

func (q *Queue) unsubscribe(c *consumer) {
	delete(c.ch.consumers, c.tag)
	q.consumers = slices.DeleteFunc(q.consumers, func(other *consumer) bool { return other == c })
	if q.autoDelete && len(q.consumers) == 0 {
		q.delete()
	}
}

// delete removes the queue and tells its consumers.
func (q *Queue) delete() {
	for _, c := range q.consumers {
		delete(c.ch.consumers, c.tag)
		c.ch.send(method(basicCancel).shortString(c.tag).octet(1))
	}
	q.consumers, q.fresh, q.returned = nil, nil, nil
	if q.broker.queues[q.name] == q {
		delete(q.broker.queues, q.name)
	}
}
