package testserver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A Proxy forwards TCP connections to a server, and delays, cuts or refuses
// them on request. Its methods may be called at any time, from any goroutine.
type Proxy struct {
	Addr string // host:port, to dial in place of the server's

	target string
	port   port
	delay  atomic.Int64
	trap   atomic.Pointer[trap]
	wg     sync.WaitGroup

	mu       sync.Mutex
	listener net.Listener    // nil while refusing
	era      context.Context // ends at the next cut
	endEra   context.CancelFunc
	closed   bool
}

// A trap waits for a request, and then for the reply to it.
type trap struct {
	request []byte
	sprung  chan struct{}
}

// StartProxy starts a proxy in front of the server at target, a host:port.
func StartProxy(target string) (*Proxy, error) {
	port, err := reservePort()
	if err != nil {
		return nil, fmt.Errorf("testserver: proxy: %w", err)
	}
	p := &Proxy{Addr: port.addr(), target: target, port: port}
	p.era, p.endEra = context.WithCancel(context.Background())
	if err := p.Accept(); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// NewProxy is [StartProxy] for the length of a test.
func NewProxy(tb testing.TB, target string) *Proxy {
	tb.Helper()
	p, err := StartProxy(target)
	check(tb, err)
	closeAtCleanup(tb, p)
	return p
}

// SetDelay delays the bytes that arrive from now on by d each way, so a round
// trip takes 2d longer. As on a long wire, they do not wait for one another.
func (p *Proxy) SetDelay(d time.Duration) { p.delay.Store(int64(d)) }

// Cut closes every connection, losing the bytes in flight. New ones are accepted.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.endEra()
	p.era, p.endEra = context.WithCancel(context.Background())
}

// Refuse begins an outage: it cuts every connection and refuses new ones.
func (p *Proxy) Refuse() {
	p.mu.Lock()
	if p.listener != nil {
		_ = p.listener.Close() // fails only if already closed
		p.listener = nil
	}
	p.mu.Unlock()
	p.Cut()
}

// Accept ends an outage.
func (p *Proxy) Accept() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return fmt.Errorf("testserver: proxy: %w", net.ErrClosed)
	}
	if p.listener != nil {
		return nil
	}
	l, err := p.port.listen()
	if err != nil {
		return fmt.Errorf("testserver: proxy: %w", err)
	}
	p.listener = l
	p.wg.Go(func() { p.serve(l) })
	return nil
}

// DropNextReply lets the next request on any connection through, and closes
// that connection in place of the reply. It then closes the returned channel.
func (p *Proxy) DropNextReply() <-chan struct{} { return p.DropReplyTo("") }

// DropReplyTo is [Proxy.DropNextReply] for the next request that contains text
// within one read, so that a handshake or a poll is not hit in its place. It
// replaces an earlier call that has not yet met its request.
func (p *Proxy) DropReplyTo(text string) <-chan struct{} {
	t := &trap{request: []byte(text), sprung: make(chan struct{})}
	p.trap.Store(t)
	return t.sprung
}

// Close ends every connection and goroutine. Further calls do nothing.
func (p *Proxy) Close() error {
	p.mu.Lock()
	wasClosed := p.closed
	p.closed = true
	p.mu.Unlock()
	if wasClosed {
		return nil
	}
	p.Refuse()
	p.wg.Wait()
	return p.port.release()
}

func (p *Proxy) serve(l net.Listener) {
	for {
		client, err := l.Accept()
		if err != nil {
			return
		}
		p.mu.Lock()
		era, refusing := p.era, p.listener != l
		p.mu.Unlock()
		if refusing {
			_ = client.Close()
			return
		}
		p.wg.Go(func() { p.link(era, client) })
	}
}

// link joins client to the server until both have hung up or ctx ends.
func (p *Proxy) link(ctx context.Context, client net.Conn) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", p.target)
	if err != nil {
		return
	}
	defer server.Close()
	ctx, cut := context.WithCancel(ctx)
	defer cut()

	var armed atomic.Pointer[trap]
	request := func(data []byte) bool {
		if t := p.trap.Load(); t != nil && bytes.Contains(data, t.request) && p.trap.CompareAndSwap(t, nil) {
			armed.Store(t)
		}
		return true
	}
	reply := func([]byte) bool {
		t := armed.Swap(nil)
		if t != nil {
			close(t.sprung)
		}
		return t == nil
	}
	var open atomic.Int32
	open.Store(2)
	carry := func(from, to net.Conn, pass func([]byte) bool) {
		// The wire has room for far more reads than fit in any delay that a test uses.
		wire := make(chan *packet, 1<<14)
		p.wg.Go(func() { p.receive(ctx, from, wire) })
		p.wg.Go(func() {
			if !deliver(ctx, wire, to, pass) || open.Add(-1) == 0 {
				cut()
			}
		})
	}
	carry(client, server, request)
	carry(server, client, reply)
	<-ctx.Done()
}

// A packet is one read, or the end of the stream if it has no data.
type packet struct {
	data []byte
	due  time.Time
}

func (p *Proxy) receive(ctx context.Context, from net.Conn, wire chan<- *packet) {
	buf := make([]byte, 64<<10)
	for {
		n, _ := from.Read(buf) // a TCP read gives either bytes or an error
		select {
		case wire <- &packet{bytes.Clone(buf[:n]), time.Now().Add(time.Duration(p.delay.Load()))}:
		case <-ctx.Done():
			return
		}
		if n == 0 {
			return
		}
	}
}

// deliver writes each packet when it is due, until pass refuses one. It
// reports whether it reached the end of the stream.
func deliver(ctx context.Context, wire <-chan *packet, to net.Conn, pass func([]byte) bool) bool {
	for {
		var next *packet
		select {
		case next = <-wire:
		case <-ctx.Done():
			return false
		}
		if wait := time.Until(next.due); wait > 0 {
			select {
			case <-time.After(wait):
			case <-ctx.Done():
			}
		}
		if ctx.Err() != nil {
			return false
		}
		if len(next.data) == 0 {
			tcp, ok := to.(*net.TCPConn)
			return ok && tcp.CloseWrite() == nil
		}
		if !pass(next.data) {
			return false
		}
		if _, err := to.Write(next.data); err != nil {
			return false
		}
	}
}
