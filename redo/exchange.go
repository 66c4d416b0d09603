package redo

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/fairlane/fairlane/store"
)

const (
	maxTenant = 256
	maxHead   = 64 << 10 // the path, query and kept headers together
)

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
	e := Report{ID: x.attempt.requestID(), Tenant: c.cfg.Tenant(x.request), Method: x.method, Attempt: 1, Err: err}
	if weigh(err) == superseded {
		e.Outcome = OutcomeSuperseded
	} else {
		failure := flatten(err, x.request.Header)
		e.Outcome, e.Reason = OutcomeKept, failure.Reason
		if why := c.append(ctx, x, e, failure); why != nil {
			e.Outcome, e.Err = OutcomeNotKept, fmt.Errorf("%w; not kept: %w", err, why)
			c.cfg.Logger.WarnContext(ctx, "redo: a failed request is not kept", "id", e.ID, "reason", e.Reason, "error", why)
		}
	}
	if c.cfg.Tier != nil && c.cfg.Hooks.Observe != nil && e.Tenant != "" {
		e.Tier = c.cfg.Tier(ctx, e.Tenant)
	}
	c.cfg.Hooks.observe(ctx, e)
	if e.Outcome != OutcomeKept || x.response.sent {
		return false
	}
	x.accept(e.ID)
	return true
}

func (c *Capture) append(ctx context.Context, x *exchange, e Report, failure *store.Failure) error {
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
