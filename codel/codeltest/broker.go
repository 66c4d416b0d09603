// Package codeltest has an AMQP broker in memory, for testing consumers
// without RabbitMQ.
//
// It speaks the wire protocol to the real client, so the code under test gets
// an ordinary *amqp.Connection. It uses no sockets, so under [testing/synctest]
// its delays and the handler's take no real time:
//
//	broker := codeltest.NewBroker()
//	defer broker.Close()
//	broker.SetDelay(50 * time.Millisecond)
//	broker.Queue("jobs").Publish([]byte("one"), []byte("two"))
//	conn, err := broker.Dial(ctx)
//
// It follows RabbitMQ 4 in: prefetch for each consumer; acks, nacks and
// rejects, and the closing of a channel for an unknown tag; requeues to the
// original position; publisher confirms; direct and fanout exchanges;
// dead-lettering, without the x-death header; exclusive and single active
// consumers; auto-delete queues; and a quorum queue's x-delivery-count and
// delivery limit. Other queue arguments are ignored. Any other method or type
// of exchange closes the connection with NOT_IMPLEMENTED.
package codeltest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A Broker holds queues and serves connections. It is safe for concurrent use.
type Broker struct {
	serving sync.WaitGroup

	mu        sync.Mutex // guards all that belongs to the broker, its queues and its connections
	stopped   bool
	thawed    chan struct{} // nil unless frozen
	delay     time.Duration
	conns     map[*conn]bool
	queues    map[string]*Queue
	exchanges map[string]*exchange
	named     int // queues that the broker has named
}

type exchange struct {
	fanout   bool
	bindings map[binding]bool
}

type binding struct{ queue, key string }

// NewBroker returns a running broker with no queues and no delay. Under
// synctest, call it inside the bubble.
func NewBroker() *Broker {
	return &Broker{conns: map[*conn]bool{}, queues: map[string]*Queue{}, exchanges: map[string]*exchange{}}
}

// Dial opens a connection. It fits ConsumerConfig.Dial in package codel.
func (b *Broker) Dial(ctx context.Context) (*amqp.Connection, error) {
	client, err := b.DialNet("", "")
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = client.Close() })()
	conn, err := amqp.Open(client, amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{}}, Vhost: "/"})
	if err != nil {
		_ = client.Close()
		return nil, fmt.Errorf("codeltest: %w", errors.Join(ctx.Err(), err))
	}
	return conn, nil
}

// DialNet fits amqp.Config.Dial, for code that calls amqp.DialConfig itself. It
// ignores its arguments, and the broker accepts any credentials.
func (b *Broker) DialNet(_, _ string) (net.Conn, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopped {
		return nil, errors.New("codeltest: the broker is closed")
	}
	client, server := net.Pipe()
	b.serve(server)
	return client, nil
}

// SetDelay sets the time that a frame takes each way, from now on.
func (b *Broker) SetDelay(oneWay time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.delay = oneWay
}

// Freeze makes the broker stop acting on what clients send until thaw is
// called, as RabbitMQ does to publishing connections during a memory alarm.
func (b *Broker) Freeze() (thaw func()) {
	thawed := make(chan struct{})
	b.mu.Lock()
	defer b.mu.Unlock()
	b.thawed = thawed
	return sync.OnceFunc(func() { close(thawed) })
}

// Close drops every connection, which requeues what was unacked, and refuses
// new ones. The broker's goroutines have ended when it returns.
func (b *Broker) Close() {
	b.mu.Lock()
	b.stopped = true
	for c := range b.conns {
		c.drop()
	}
	b.mu.Unlock()
	b.serving.Wait()
}

// Reopen accepts connections again after Close. Queues have kept their messages.
func (b *Broker) Reopen() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopped = false
}

// Queue returns the named queue, and makes a classic one if there is none. For
// any other kind, declare it through a connection first.
func (b *Broker) Queue(name string) *Queue {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.queues[name] == nil {
		b.queues[name] = &Queue{broker: b, name: name}
	}
	return b.queues[name]
}

// route puts a copy of m in each queue that its exchange and key lead to.
func (b *Broker) route(m message) {
	targets := map[string]bool{}
	if m.exchange == "" {
		targets[m.key] = true
	} else if x := b.exchanges[m.exchange]; x != nil {
		for bound := range x.bindings {
			if x.fanout || bound.key == m.key {
				targets[bound.queue] = true
			}
		}
	}
	for name := range targets {
		if q := b.queues[name]; q != nil {
			q.add(m)
		}
	}
}
