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

const (
	maxTenant = 256
	maxHead   = 64 << 10 // the path, query and kept headers together
)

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
	// secret can be replaced.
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
		if values := r.Header[replayHeader]; len(values) > 0 && looksSigned(values[0]) {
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

// An exchange is a live write on its way through the handler.
type exchange struct {
	attempt  attempt
	body     teeBody
	response heldResponse
	request  *http.Request // as the handler has it

	// These are noted first, since the handler may change them.
	method, target, host string
	header               []field
	encoding             []string // the response's, from middleware outside
}

// scratch is the memory that one exchange hands on to the next.
type scratch struct {
	requestBody, responseBody     []byte
	requestHeader, responseHeader []field
}

func (c *Capture) serveWrite(w http.ResponseWriter, r *http.Request, next http.Handler) {
	s := c.scratch.Get().(*scratch)
	x := &exchange{
		method: r.Method, target: requestTarget(r), host: r.Host,
		header: s.requestHeader, encoding: w.Header()["Content-Encoding"],
	}
	for _, name := range c.cfg.Headers {
		for _, value := range r.Header[name] {
			x.header = append(x.header, field{name, value})
		}
	}
	c.begin(r.Context(), &x.attempt)
	x.request = r.WithContext(&x.attempt)
	x.body.attach(x.request, s.requestBody, c.cfg.MaxBody)
	x.response = heldResponse{w: w, attempt: &x.attempt, failedLimit: c.cfg.MaxBody, body: s.responseBody, header: s.responseHeader}

	defer func() {
		// Panicking again from here keeps the handler's frames in the trace.
		if v := recover(); v != nil {
			err := panicError(v)
			if !c.keep(x, err) {
				panic(v)
			}
			c.cfg.Logger.ErrorContext(r.Context(), "redo: the handler panicked; the request is kept",
				"id", x.attempt.requestID(), "error", errorText(err, r.Header))
		}
	}()
	next.ServeHTTP(&x.response, x.request)
	if err := x.failure(); err == nil || !c.keep(x, err) {
		x.response.send()
	}

	*s = scratch{reuse(x.body.detach()), reuse(x.response.body), reuse(x.header), reuse(x.response.header)}
	x.response.body, x.response.header, x.response.sent = nil, nil, true
	c.scratch.Put(s)
}

// reuse empties s, or drops it if it is too large to keep around.
func reuse[T any](s []T) []T {
	if cap(s) > 256<<10 {
		return nil
	}
	return s[:0]
}

// requestTarget returns the path and query that the client sent, whatever
// middleware has made of r.URL since.
func requestTarget(r *http.Request) string {
	if strings.HasPrefix(r.RequestURI, "/") {
		return r.RequestURI
	}
	return r.URL.RequestURI()
}

// failure returns the error that the handler ended in, if it is one for the log
// or the hooks.
func (x *exchange) failure() error {
	err, status := x.attempt.failure(), x.response.status
	switch {
	case err == nil && status < 500:
		return nil
	case err == nil:
		err = statusError(status, x.response.body)
	case clientsFault(status) && weigh(err) == permanent:
		return nil
	}
	return withRetryAfter(err, x.response.Header())
}

// keep deals with a failed request, and reports whether it has answered 202.
func (c *Capture) keep(x *exchange, err error) (answered bool) {
	ctx := context.WithoutCancel(x.request.Context()) // the client may have hung up
	e := Event{ID: x.attempt.requestID(), Tenant: c.cfg.Tenant(x.request), Method: x.method, Attempt: 1, Err: err}
	if weigh(err) == superseded {
		e.Outcome = Superseded
	} else {
		failure := flatten(err, x.request.Header)
		e.Outcome, e.Reason = Kept, failure.Reason
		if why := c.append(ctx, x, e, failure); why != nil {
			e.Outcome, e.Err = NotKept, fmt.Errorf("%w; not kept: %w", err, why)
			c.cfg.Logger.WarnContext(ctx, "redo: a failed request is not kept", "id", e.ID, "reason", e.Reason, "error", why)
		}
	}
	if c.cfg.Tier != nil && c.cfg.Hooks.Observe != nil && e.Tenant != "" {
		e.Tier = c.cfg.Tier(ctx, e.Tenant)
	}
	c.cfg.Hooks.observe(ctx, e)
	if e.Outcome != Kept || x.response.sent {
		return false
	}
	x.accept(e.ID)
	return true
}

func (c *Capture) append(ctx context.Context, x *exchange, e Event, failure *store.Failure) error {
	if e.Tenant == "" {
		return errors.New("it has no tenant")
	}
	if len(e.Tenant) > maxTenant {
		return fmt.Errorf("its tenant is over %d bytes", maxTenant)
	}
	header := http.Header{}
	for _, f := range x.header {
		header.Add(f.name, f.value)
	}
	if x.host != "" {
		header.Set("Host", x.host)
	}
	if c.cfg.Hooks.Keep != nil {
		c.cfg.Hooks.Keep(ctx, header)
	}
	msg := store.Message{
		ID: e.ID, Tenant: e.Tenant, Kind: x.method, Key: x.target,
		Header: make(map[string]string, len(header)), Stamp: x.attempt.stamp, Attempt: 1,
	}
	size := len(msg.Key)
	for name, values := range header {
		msg.Header[name] = strings.Join(values, "\n")
		size += len(name) + len(msg.Header[name])
	}
	if size > maxHead {
		return fmt.Errorf("its path and headers are over %d bytes", maxHead)
	}
	var err error
	if msg.Body, err = x.body.whole(&x.response, c.cfg.Timeout); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Timeout)
	defer cancel()
	return c.cfg.Log.Append(ctx, store.Record{Message: msg, Failure: failure, Began: time.Unix(0, int64(x.attempt.serial))})
}

// accept answers 202 in place of the handler's response. Headers that do not
// describe that response, such as those of CORS, stay.
func (x *exchange) accept(id string) {
	w := x.response.w
	header := w.Header()
	for _, name := range []string{
		"Content-Length", "Content-Encoding", "Content-Disposition", "Content-Location", "Content-Range",
		"Etag", "Last-Modified", "Location", "Retry-After", "Trailer",
	} {
		delete(header, name)
	}
	if x.encoding != nil {
		header["Content-Encoding"] = x.encoding
	}
	header.Set("Content-Type", "application/json")
	header.Set(IDHeader, id)
	w.WriteHeader(http.StatusAccepted)
	_, _ = fmt.Fprintf(w, "{\"id\":%q}\n", id) // the request is kept whether or not the client hears
}
