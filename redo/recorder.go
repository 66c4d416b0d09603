package redo

import (
	"fmt"
	"net/http"
	"time"

	"github.com/fairlane/fairlane/retry"
)

// A recorder takes the response to a replay, which no client waits for.
type recorder struct {
	header  http.Header
	status  int
	excerpt []byte // of a failed response's body
}

func (w *recorder) Header() http.Header {
	if w.header == nil {
		w.header = http.Header{}
	}
	return w.header
}

func (w *recorder) WriteHeader(status int) {
	if w.status == 0 && status >= 200 {
		w.status = status
	}
}

func (w *recorder) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	if w.status >= 300 {
		w.excerpt = append(w.excerpt, p[:min(len(p), excerptLimit-len(w.excerpt))]...)
	}
	return len(p), nil
}

// These let a handler use http.ResponseController as it does for a live request.

func (w *recorder) Flush()                         { w.WriteHeader(http.StatusOK) }
func (*recorder) SetReadDeadline(time.Time) error  { return nil }
func (*recorder) SetWriteDeadline(time.Time) error { return nil }
func (*recorder) EnableFullDuplex() error          { return nil }

// serve runs a replay, whose context derives from a. It returns nil if the
// replay is done, and otherwise why not.
func (w *recorder) serve(h http.Handler, r *http.Request, a *attempt) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = panicError(v)
		}
	}()
	h.ServeHTTP(w, r)
	err = a.failure()
	switch {
	case err != nil:
	case w.status == 0 && a.Err() != nil:
		// Handlers give up in silence when their client has gone. That is no 200.
		return fmt.Errorf("the handler returned without an answer: %w", a.Err())
	case w.status < 300:
		return nil
	default:
		err = statusError(w.status, w.excerpt)
	}
	if clientsFault(w.status) {
		return retry.Permanent(err)
	}
	return withRetryAfter(err, w.header)
}
