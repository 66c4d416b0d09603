package redo

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

// A teeBody is a request's body that keeps a copy of what is read from it. It
// has a lock because a handler that proxies may leave a reader behind.
type teeBody struct {
	source io.Reader
	length int64 // as declared, or -1
	limit  int

	mu       sync.Mutex
	copied   []byte
	tooLarge bool
	ended    error // io.EOF, or what cut the upload short
	detached bool
}

// attach puts b in place of r's body.
func (b *teeBody) attach(r *http.Request, buffer []byte, limit int) {
	b.copied = buffer
	if r.Body == nil || r.Body == http.NoBody {
		b.ended = io.EOF
		return
	}
	b.source, b.length, b.limit = r.Body, r.ContentLength, limit
	b.tooLarge = r.ContentLength > int64(limit)
	r.Body = b
}

func (b *teeBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.detached {
		return 0, http.ErrBodyReadAfterClose
	}
	return b.read(p)
}

func (b *teeBody) read(p []byte) (int, error) {
	n, err := b.source.Read(p)
	if b.ended == nil {
		b.ended = err
	}
	size := len(b.copied) + n
	if b.tooLarge = b.tooLarge || size > b.limit; b.tooLarge {
		return n, err
	}
	if size > cap(b.copied) { // grown by hand, as append would overshoot the limit
		room := min(max(2*size, 4<<10), b.limit)
		if int64(size) <= b.length {
			room = int(b.length)
		}
		b.copied = append(make([]byte, 0, room), b.copied...)
	}
	b.copied = append(b.copied, p[:n]...)
	return n, err
}

// Close leaves the rest of the body for whole. The server closes the source.
func (b *teeBody) Close() error { return nil }

// whole reads what the handler left, and returns all of the body.
func (b *teeBody) whole(response *heldResponse, timeout time.Duration) ([]byte, error) {
	if !b.settled() {
		if response.sent && b.length < 0 {
			// An HTTP/1 server discards input when a response starts, and without a
			// length the gap would go unseen.
			return nil, errors.New("the response began before its body was read")
		}
		// Where deadlines are not supported, the server's own apply.
		_ = http.NewResponseController(response.w).SetReadDeadline(time.Now().Add(timeout))
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.detached = true
	for chunk := make([]byte, 8<<10); b.ended == nil && !b.tooLarge; {
		_, _ = b.read(chunk) // noted in b.ended
	}
	switch {
	case b.tooLarge:
		return nil, fmt.Errorf("its body is over %d bytes", b.limit)
	case !errors.Is(b.ended, io.EOF):
		return nil, fmt.Errorf("its body was cut short: %w", b.ended)
	case int64(len(b.copied)) < b.length:
		return nil, fmt.Errorf("its body was cut short at %d of %d bytes", len(b.copied), b.length)
	}
	return b.copied, nil
}

// settled reports whether there is nothing more to read.
func (b *teeBody) settled() bool {
	if !b.mu.TryLock() {
		return false
	}
	defer b.mu.Unlock()
	return b.ended != nil || b.tooLarge
}

// detach ends reading and gives back the buffer, unless a reader is using it.
func (b *teeBody) detach() []byte {
	if !b.mu.TryLock() {
		return nil
	}
	defer b.mu.Unlock()
	buffer := b.copied
	b.copied, b.detached = nil, true
	return buffer
}
