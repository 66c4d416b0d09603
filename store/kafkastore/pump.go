package kafkastore

import (
	"context"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

const (
	maxRecords = 1024            // unfinished, of one partition
	idleAfter  = 5 * time.Second // without a record, after which a partition's workers go
)

// A pump works on the records of each partition concurrently, and marks an
// offset once all before it are finished.
type pump struct {
	maxBytes int // of one partition's unfinished records
	// before, if set, is called for each record in turn, and may wait.
	before func(context.Context, *sarama.ConsumerMessage)
	// work finishes a record, or returns an error to be called again.
	work func(context.Context, *sarama.ConsumerMessage) error
}

func (pump) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (pump) Cleanup(sarama.ConsumerGroupSession) error { return nil }

// A job is a record and its place in a window.
type job struct {
	msg   *sarama.ConsumerMessage
	place int
}

// ConsumeClaim implements [sarama.ConsumerGroupHandler]. A rebalance waits for
// it, so all its waits end with the session.
func (p pump) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	ctx, cancel := context.WithCancel(session.Context())
	w := newWindow(p.maxBytes, func(next int64) { session.MarkOffset(claim.Topic(), claim.Partition(), next, "") })
	// Workers are reused, as growing a new goroutine's stack costs more than a replay.
	var workers sync.WaitGroup
	idle := make(chan job)
	defer func() { cancel(); close(idle); workers.Wait() }()
	quiet := time.NewTimer(idleAfter)
	for {
		var msg *sarama.ConsumerMessage
		select {
		case msg = <-claim.Messages():
		default:
			quiet.Reset(idleAfter)
			select {
			case msg = <-claim.Messages():
			case <-ctx.Done():
			case <-quiet.C:
				close(idle)
				idle = make(chan job)
				continue
			}
		}
		if msg == nil {
			return nil
		}
		if p.before != nil {
			p.before(ctx, msg)
		}
		place, ok := w.add(ctx, msg)
		if !ok {
			return nil
		}
		select {
		case idle <- job{msg, place}:
		default:
			first, more := job{msg, place}, idle
			workers.Go(func() {
				p.finish(ctx, w, first)
				for j := range more {
					p.finish(ctx, w, j)
				}
			})
		}
	}
}

func (p pump) finish(ctx context.Context, w *window, j job) {
	for ; ctx.Err() == nil; sleep(ctx, pause) {
		if p.work(ctx, j.msg) == nil {
			w.finish(j.place, j.msg)
			return
		}
	}
}

// A window is the records of a partition from its first unfinished one on. It
// goes by the order of arrival, as offsets have gaps.
type window struct {
	maxBytes int
	mark     func(next int64)
	room     chan struct{} // signalled when a record finishes

	mu             sync.Mutex
	first          int     // the place of next[0]
	next           []int64 // the offset after each finished record, or 0
	records, bytes int     // unfinished
	full           bool
}

func newWindow(maxBytes int, mark func(next int64)) *window {
	return &window{maxBytes: maxBytes, mark: mark, room: make(chan struct{}, 1)}
}

// add waits for room and returns msg's place, unless ctx ends.
func (w *window) add(ctx context.Context, msg *sarama.ConsumerMessage) (place int, ok bool) {
	for ctx.Err() == nil {
		w.mu.Lock()
		if w.full = w.records >= maxRecords || w.bytes >= w.maxBytes; !w.full {
			w.records, w.bytes = w.records+1, w.bytes+len(msg.Value)
			place = w.first + len(w.next)
			w.next = append(w.next, 0)
			w.mu.Unlock()
			return place, true
		}
		w.mu.Unlock()
		select {
		case <-w.room:
		case <-ctx.Done():
		}
	}
	return 0, false
}

func (w *window) finish(place int, msg *sarama.ConsumerMessage) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.records, w.bytes = w.records-1, w.bytes-len(msg.Value)
	w.next[place-w.first] = msg.Offset + 1
	n := 0
	for n < len(w.next) && w.next[n] != 0 {
		n++
	}
	if n > 0 {
		w.mark(w.next[n-1])
		w.first, w.next = w.first+n, w.next[n:]
	}
	if w.full {
		select {
		case w.room <- struct{}{}:
		default:
		}
	}
}
