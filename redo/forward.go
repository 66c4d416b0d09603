package redo

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/fairlane/fairlane/retry"
)

// ForwardConfig configures a [Forwarder].
type ForwardConfig struct {
	// URL is the web server, such as "http://api.internal:8080". It is required.
	URL string
	// Secret signs the replays, and is required. It has at least 16 bytes, and is
	// one of the server's [CaptureConfig.Secrets].
	Secret []byte
	// Transport is [http.DefaultTransport] if nil.
	Transport http.RoundTripper
}

// A Forwarder is the [ReplayConfig.Handler] of a replayer that runs in a process
// of its own. It sends each replay to the web server with a signature over its
// stamp, id, method, path and body. There [Capture.Wrap] restores the stamp and
// reports the outcome in a header.
//
// The signature is no identity: the replay passes the server's authentication
// with what [ReplayConfig.Prepare] gave it.
type Forwarder struct{ cfg ForwardConfig }

// NewForwarder returns a forwarder.
func NewForwarder(cfg ForwardConfig) (*Forwarder, error) {
	u, err := url.Parse(cfg.URL)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || strings.ContainsAny(cfg.URL, "?#") {
		return nil, errors.New("redo: ForwardConfig.URL must be like http://host:port, with no user or query")
	}
	if len(cfg.Secret) < minSecret {
		return nil, fmt.Errorf("redo: ForwardConfig.Secret needs at least %d bytes", minSecret)
	}
	cfg.URL = strings.TrimSuffix(cfg.URL, "/")
	if cfg.Transport == nil {
		cfg.Transport = http.DefaultTransport
	}
	return &Forwarder{cfg}, nil
}

// ServeHTTP forwards a replay. It signs nothing else.
func (f *Forwarder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	if a := attemptFrom(ctx); a == nil || a.serial != 0 {
		http.Error(w, "redo: a Forwarder serves only a Replayer", http.StatusInternalServerError)
		return
	}
	resp, err := f.send(r)
	if err != nil {
		Fail(ctx, fmt.Errorf("forward: %w", err))
		return
	}
	defer resp.Body.Close()
	excerpt, _ := io.ReadAll(io.LimitReader(resp.Body, 8*excerptLimit)) // the head has the outcome

	switch outcome := resp.Header.Get(outcomeHeader); {
	case outcome != "":
		Fail(ctx, parseOutcome(outcome))
		w.WriteHeader(http.StatusOK)
	case resp.StatusCode < 300:
		// Trying again would only write it again.
		Fail(ctx, retry.Permanent(fmt.Errorf(
			"forward: the server answered %d without %s, so it may have written this without its stamp: the route must pass Capture.Wrap, and proxies must pass Fairlane's headers",
			resp.StatusCode, outcomeHeader)))
	default: // from a proxy, or from middleware outside the Capture
		w.Header()["Retry-After"] = resp.Header["Retry-After"]
		w.WriteHeader(resp.StatusCode)
		_, _ = w.Write(excerpt)
	}
}

func (f *Forwarder) send(r *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	ctx := r.Context()
	s := signed{stamp: StampFrom(ctx), id: IDFrom(ctx), method: r.Method, target: r.URL.RequestURI(), body: body}
	out, err := http.NewRequestWithContext(ctx, s.method, f.cfg.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	// Set in parts, so that no path can name another host or be cut at a "#".
	out.URL.RawPath = out.URL.EscapedPath() + r.URL.EscapedPath()
	out.URL.Path += r.URL.Path
	out.URL.RawQuery, out.URL.ForceQuery = r.URL.RawQuery, r.URL.ForceQuery
	out.Host = cmp.Or(r.Host, out.Host)
	out.Header = r.Header.Clone()
	out.Header.Set(replayHeader, s.header(f.cfg.Secret))
	return f.cfg.Transport.RoundTrip(out) // unlike a Client, it follows no redirect
}

// serveForwarded serves a request that says it is from a Forwarder.
func (c *Capture) serveForwarded(w http.ResponseWriter, r *http.Request, next http.Handler, signature string) {
	s := signed{method: r.Method, target: requestTarget(r)}
	var err error
	if r.Body != nil {
		s.body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, int64(c.cfg.MaxBody)))
	}
	if err == nil {
		s, err = s.verify(signature, c.cfg.Secrets)
	}
	if err != nil {
		// Served as a new request, the replay of a Forwarder with the wrong secret
		// would get a new stamp and overwrite newer writes.
		c.cfg.Logger.WarnContext(r.Context(), "redo: refused a replay", "error", err)
		w.Header().Set(outcomeHeader, formatOutcome(err, nil))
		http.Error(w, "redo: the replay's signature is not valid", http.StatusForbidden)
		return
	}
	x := &replay{attempt: attempt{Context: r.Context(), stamp: s.stamp, id: s.id}}
	x.body.Reset(s.body)
	r = r.WithContext(&x.attempt)
	r.Body = &x.body
	err = x.response.serve(next, r, &x.attempt)
	w.Header().Set(outcomeHeader, formatOutcome(err, r.Header))
	if x.response.status == 0 && weigh(err) > superseded {
		x.response.status = http.StatusInternalServerError
	}
	w.WriteHeader(cmp.Or(x.response.status, http.StatusOK))
}
