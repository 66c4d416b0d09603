package redo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fairlane/fairlane/internal/stamp"
	"github.com/fairlane/fairlane/store"
)

// IDHeader has the request's id in a 202 answer of a [Capture].
const IDHeader = "Fairlane-Request-Id"

// CaptureConfig configures a [Capture].
type CaptureConfig struct {
	// Log takes the failed requests. It is required.
	Log store.Log
	// Tenant says whose request this is, and is required. It is called after the
	// handler has failed. Return "" for a request that was not authenticated: it
	// is then not kept, for its replay would run with the tenant's rights.
	Tenant func(*http.Request) string
	// Headers names the headers to keep beside Host, Content-Type,
	// Content-Encoding, Idempotency-Key, If-Match, If-None-Match and
	// If-Unmodified-Since. A name that suggests a credential is refused.
	Headers []string
	// MaxBody is the largest body to keep, by default 900 KiB. A larger request
	// is served as usual.
	MaxBody int
	// Timeout bounds the wait for the log, and before that the wait for the part
	// of the body that the handler left unread. The default is 3 seconds.
	Timeout time.Duration
	// Secrets verify the replays of a [Forwarder]. Any one will do, so that a
	// secret can be replaced. A Forwarder's replay that none verifies gets 403.
	Secrets [][]byte

	// Tier names a tenant's tier in events.
	Tier   func(ctx context.Context, tenant string) string
	Hooks  Hooks
	Logger *slog.Logger // slog.Default() if nil
}

// A Capture is middleware that stamps requests and keeps the writes that fail.
// Use one for the whole process.
type Capture struct {
	cfg     CaptureConfig
	stamps  stamp.Source
	origin  uint64 // sets this Capture's request ids apart from others'
	scratch sync.Pool
}

// NewCapture returns a capture.
func NewCapture(cfg CaptureConfig) (*Capture, error) {
	switch {
	case cfg.Log == nil:
		return nil, errors.New("redo: CaptureConfig.Log is required")
	case cfg.Tenant == nil:
		return nil, errors.New("redo: CaptureConfig.Tenant is required")
	case cfg.MaxBody < 0:
		return nil, fmt.Errorf("redo: CaptureConfig.MaxBody is negative: %d", cfg.MaxBody)
	case cfg.Timeout < 0:
		return nil, fmt.Errorf("redo: CaptureConfig.Timeout is negative: %v", cfg.Timeout)
	case slices.ContainsFunc(cfg.Secrets, func(s []byte) bool { return len(s) < minSecret }):
		return nil, fmt.Errorf("redo: CaptureConfig.Secrets: each needs at least %d bytes", minSecret)
	}
	// Without these a replay would mean something else than its request.
	headers := []string{"Content-Type", "Content-Encoding", "Idempotency-Key", "If-Match", "If-None-Match", "If-Unmodified-Since"}
	for _, name := range cfg.Headers {
		name = http.CanonicalHeaderKey(strings.TrimSpace(name))
		if isCredential(name) || name == replayHeader {
			return nil, fmt.Errorf("redo: CaptureConfig.Headers: %s is a credential, and is never kept; restore identity in ReplayConfig.Prepare", name)
		}
		if !slices.Contains(headers, name) {
			headers = append(headers, name)
		}
	}
	cfg.Headers = headers
	cfg.MaxBody = cmp.Or(cfg.MaxBody, 900<<10)
	cfg.Timeout = cmp.Or(cfg.Timeout, 3*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	return &Capture{cfg: cfg, origin: rand.Uint64(), scratch: sync.Pool{New: func() any { return new(scratch) }}}, nil
}

// Wrap returns a handler that stamps every request and passes it to next.
//
// A PUT, POST or DELETE that ends in a 5xx, a panic or [Fail] is appended to
// the log. Once the log has it, the client gets 202 and the request's id, in
// [IDHeader] and as {"id":"..."}. Otherwise the client gets the real failure.
// Never kept are a replay, a request that was superseded, and one that is
// answered with a 4xx for a permanent error.
//
// A response that has not failed so far goes out when the handler flushes it or
// it passes 32 KiB. A failure after that is still kept, but without the 202.
func (c *Capture) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if attemptFrom(r.Context()) != nil { // a replay in this process, or Wrap inside Wrap
			next.ServeHTTP(w, r)
			return
		}
		if values := r.Header[replayHeader]; len(values) > 0 && isSealed(values[0]) {
			c.serveForwarded(w, r, next, values[0])
			return
		}
		switch r.Method {
		case http.MethodPut, http.MethodPost, http.MethodDelete:
			c.serveWrite(w, r, next)
		default:
			a := new(attempt)
			c.begin(r.Context(), a)
			next.ServeHTTP(w, r.WithContext(a))
		}
	})
}

func (c *Capture) begin(ctx context.Context, a *attempt) {
	a.Context, a.serial, a.origin = ctx, c.stamps.Next(1), c.origin
	a.stamp = cmp.Or(StampFrom(ctx), a.serial)
}
