package redo_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/redo"
	"github.com/fairlane/fairlane/retry"
)

func failWith(code int, errs ...error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(code)
		for _, err := range errs {
			redo.Fail(r.Context(), err)
		}
	}
}

func TestWhatIsKept(t *testing.T) {
	for name, c := range map[string]struct {
		method  string
		handler http.HandlerFunc
		want    int
	}{
		"PUT with a 500":                   {"PUT", status(500), 202},
		"POST with a 503":                  {"POST", status(503), 202},
		"DELETE that panics":               {"DELETE", func(http.ResponseWriter, *http.Request) { panic("boom") }, 202},
		"Fail after a 200":                 {"POST", failWith(200, errDown), 202},
		"Fail between two stale items":     {"POST", failWith(200, redo.ErrStale, errDown, redo.ErrStale), 202},
		"a failure joined with ErrStale":   {"POST", failWith(200, errors.Join(redo.ErrStale, errDown)), 202},
		"a batch with one busy item":       {"POST", failWith(200, redo.BatchError{"a": redo.ErrStale, "b": errDown}), 202},
		"GET with a 500":                   {"GET", status(500), 500},
		"PATCH with a 500":                 {"PATCH", status(500), 500},
		"a 429":                            {"PUT", status(429), 429},
		"no error":                         {"PUT", failWith(200, nil, redo.BatchError{}, redo.BatchError{"a": nil}), 200},
		"superseded":                       {"PUT", failWith(500, fmt.Errorf("put: %w", redo.ErrStale)), 500},
		"a batch of stale items":           {"POST", failWith(200, redo.BatchError{"a": redo.ErrStale, "b": nil}), 200},
		"a 400 for an error that is final": {"PUT", failWith(400, retry.Permanent(errDown)), 400},
	} {
		t.Run(name, func(t *testing.T) {
			log := newSpyLog()
			w := call(newCapture(t, redo.CaptureConfig{Log: log}).Wrap(c.handler), c.method, "/r?x=%2F", "body")
			require.Equal(t, c.want, w.Code)
			if c.want != 202 {
				require.Empty(t, log.records())
				return
			}
			require.Len(t, log.records(), 1)
			msg := log.records()[0].Message
			require.Equal(t, []string{"A", c.method, "/r?x=%2F", "body"}, []string{msg.Tenant, msg.Kind, msg.Key, string(msg.Body)})
			require.Equal(t, msg.ID, w.Header().Get(redo.IDHeader))
			require.JSONEq(t, `{"id":"`+msg.ID+`"}`, w.Body.String())
		})
	}
}

func TestTheWholeRequestIsKept(t *testing.T) {
	body := strings.Repeat("0123456789", 90<<10) // the limit
	for _, read := range []int64{0, int64(len(body) / 2), int64(len(body))} {
		for _, chunked := range []bool{false, true} {
			log := newSpyLog()
			server := httptest.NewServer(newCapture(t, redo.CaptureConfig{Log: log, Headers: []string{"x-many"}}).Wrap(
				http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					_, _ = io.CopyN(io.Discard, r.Body, read)
					assert.NoError(t, r.Body.Close())
					r.Header.Del("Content-Encoding") // as middleware that decompresses does
					r.URL.Path = "/elsewhere"
					w.Header().Set("Content-Length", "5")
					w.Header().Set("Access-Control-Allow-Origin", "*")
					if chunked {
						panic("boom")
					}
					w.WriteHeader(http.StatusBadGateway)
					w.(http.Flusher).Flush()
				})))
			req, _ := http.NewRequest(http.MethodPut, server.URL+"/r", strings.NewReader(body))
			req.Header = http.Header{"Content-Encoding": {"gzip"}, "X-Many": {"a, b", "c"}, "X-Other": {"x"}, "Expect": {"100-continue"}}
			if chunked {
				req.ContentLength = -1
			}
			resp, err := server.Client().Do(req)
			require.NoError(t, err)
			require.Equal(t, 202, resp.StatusCode)
			require.Contains(t, readAll(resp.Body), resp.Header.Get(redo.IDHeader))
			require.Equal(t, "*", resp.Header.Get("Access-Control-Allow-Origin"))
			require.NoError(t, resp.Body.Close())
			server.Close()
			msg := log.records()[0].Message
			require.Zero(t, strings.Compare(body, string(msg.Body)))
			require.Equal(t, "/r", msg.Key)
			require.Equal(t, map[string]string{"Content-Encoding": "gzip", "X-Many": "a, b\nc", "Host": req.Host}, msg.Header)
		}
	}
}

func TestWhatCannotBeKeptShowsTheRealFailure(t *testing.T) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, fmt.Sprint(len(readAll(r.Body))), http.StatusBadGateway)
	})
	for name, c := range map[string]struct {
		tenant, target string
		size           int
		unknownLength  bool
	}{
		"a body past the limit":         {"A", "/", 900<<10 + 1, false},
		"a chunked body past the limit": {"A", "/", 900<<10 + 1, true},
		"no tenant":                     {"", "/", 1, false},
		"a tenant past the limit":       {strings.Repeat("A", 257), "/", 1, false},
		"a path past the limit":         {"A", strings.Repeat("/", 65<<10), 1, false},
	} {
		t.Run(name, func(t *testing.T) {
			log, events := newSpyLog(), new(tally)
			r := httptest.NewRequest(http.MethodPut, c.target, bytes.NewReader(make([]byte, c.size)))
			r.Header.Set("Tenant", c.tenant)
			if c.unknownLength {
				r.ContentLength = -1
			}
			w := httptest.NewRecorder()
			newCapture(t, redo.CaptureConfig{Log: log, Tenant: tenantOf, Hooks: events.hooks()}).Wrap(handler).ServeHTTP(w, r)
			require.Equal(t, 502, w.Code)
			require.Equal(t, fmt.Sprintln(c.size), w.Body.String())
			require.Empty(t, log.records())
			require.Equal(t, 1, events.of(redo.OutcomeNotKept))
		})
	}
}

func TestALogThatHangsCostsOnlyFailuresAndOnlyTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := newSpyLog()
		log.refuse = func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
		capture, start := newCapture(t, redo.CaptureConfig{Log: log}), time.Now()
		require.Equal(t, 200, call(capture.Wrap(status(200)), "PUT", "/", "x").Code)
		require.Zero(t, time.Since(start))
		require.Equal(t, 503, call(capture.Wrap(status(503)), "PUT", "/", "x").Code)
		require.Equal(t, 3*time.Second, time.Since(start))
		require.PanicsWithValue(t, "boom", func() {
			call(capture.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("boom") })), "PUT", "/", "x")
		})
	})
}

func TestAClientThatGoesAway(t *testing.T) {
	for name, c := range map[string]struct {
		upload string
		stalls bool
		want   redo.Outcome
	}{
		"after the upload":   {"Content-Length: 4\r\n\r\nbody", false, redo.OutcomeKept},
		"during the upload":  {"Content-Length: 9\r\n\r\nbody", false, redo.OutcomeNotKept},
		"between two chunks": {"Transfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n", false, redo.OutcomeNotKept},
		"without hanging up": {"Content-Length: 9\r\n\r\nbody", true, redo.OutcomeNotKept},
	} {
		t.Run(name, func(t *testing.T) {
			outcome := make(chan redo.Outcome, 1)
			cfg := redo.CaptureConfig{Log: newSpyLog(), Hooks: redo.Hooks{Observe: func(_ context.Context, e redo.Report) { outcome <- e.Outcome }}}
			if c.stalls {
				cfg.Timeout = 50 * time.Millisecond
			}
			server := httptest.NewServer(newCapture(t, cfg).Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if !c.stalls {
					readAll(r.Body)
					<-r.Context().Done()
				}
				w.WriteHeader(http.StatusInternalServerError)
			})))
			defer server.Close()
			conn, err := net.Dial("tcp", server.Listener.Addr().String())
			require.NoError(t, err)
			defer conn.Close()
			fmt.Fprint(conn, "PUT / HTTP/1.1\r\nHost: x\r\n"+c.upload)
			if !c.stalls {
				require.NoError(t, conn.Close())
			}
			require.Equal(t, c.want, <-outcome)
		})
	}
}

// wire returns the bytes that a server sends for one PUT.
func wire(t *testing.T, h http.Handler) string {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Date"] = nil
		h.ServeHTTP(w, r)
	}))
	server.Start()
	defer server.Close()
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "PUT / HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: 4\r\n\r\nbody")
	return readAll(conn)
}

func TestTheClientSeesWhatItWouldWithoutUs(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"nothing":        func(http.ResponseWriter, *http.Request) {},
		"no WriteHeader": func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "<html>", readAll(r.Body)) },
		"100 and 103 first": func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusContinue)
			w.Header().Set("Link", "</a>")
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusCreated)
		},
		"flushes": func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "a")
			w.(http.Flusher).Flush()
			fmt.Fprint(w, "b")
		},
		"a controller": func(w http.ResponseWriter, _ *http.Request) {
			c := http.NewResponseController(w)
			fmt.Fprint(w, c.EnableFullDuplex(), c.SetWriteDeadline(time.Time{}), c.SetReadDeadline(time.Time{}), c.Flush())
		},
		"late headers and trailers": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "Sum")
			w.Header().Set("Early", "1")
			fmt.Fprint(w, "a")
			w.Header().Set("Early", "2")
			w.Header().Set("Sum", "3")
			w.WriteHeader(http.StatusInternalServerError)
		},
		"a body with a 204": func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusNoContent)
			_, err := fmt.Fprint(w, "a")
			assert.ErrorIs(t, err, http.ErrBodyNotAllowed)
		},
		"a long body": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat("a", 1<<20)) },
		"hijacks": func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := w.(http.Hijacker).Hijack(); assert.NoError(t, err) {
				fmt.Fprint(conn, "raw")
				assert.NoError(t, conn.Close())
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			log := newSpyLog()
			require.Equal(t, wire(t, handler), wire(t, newCapture(t, redo.CaptureConfig{Log: log}).Wrap(handler)))
			require.Empty(t, log.records())
		})
	}
}

func TestAFlushReachesTheClientAndALaterFailureIsStillKept(t *testing.T) {
	log, heard := newSpyLog(), make(chan struct{})
	server := httptest.NewServer(newCapture(t, redo.CaptureConfig{Log: log}).Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		readAll(r.Body)
		fmt.Fprintln(w, "first")
		w.(http.Flusher).Flush()
		<-heard
		redo.Fail(r.Context(), errDown)
	})))
	defer server.Close()
	resp, err := server.Client().Post(server.URL, "text/plain", strings.NewReader("body"))
	require.NoError(t, err)
	defer resp.Body.Close()
	body := bufio.NewReader(resp.Body)
	line, _ := body.ReadString('\n')
	close(heard)
	require.Equal(t, "first\n", line+readAll(body))
	require.Equal(t, 200, resp.StatusCode)
	require.Equal(t, "body", string(log.records()[0].Message.Body))
}

func TestCredentialsAreNeverKeptOrLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged, sunk bytes.Buffer
		log, logger := newSpyLog(), slog.New(slog.NewTextHandler(&logged, nil))
		api := newCapture(t, redo.CaptureConfig{Log: log, Logger: logger}).Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPut {
				panic(fmt.Sprint(r.Header))
			}
			http.Error(w, fmt.Sprint(r.Header), http.StatusInternalServerError)
		}))
		for _, method := range []string{"PUT", "POST"} {
			call(api, method, "/", "", "Authorization", "Bearer SECRET-token", "Cookie", "a=b; session=SECRET-cookie", "X-Api-Key", "SECRET-key")
		}
		stop := startReplayer(t, redo.ReplayConfig{
			Log: log, Handler: api, Logger: logger, Workers: 1,
			Sink: retry.SinkFunc(func(ctx context.Context, f retry.Final) error {
				return errors.Join(retry.JSONLines(&sunk).Put(ctx, f), errDown)
			}),
			Prepare: func(r *http.Request, _ string) (*http.Request, error) {
				r.Header.Set("Authorization", "Bearer SECRET-service")
				return r, nil
			},
		})
		time.Sleep(time.Hour)
		stop()
		require.Len(t, log.finals(t), 2)
		everything := fmt.Sprint(log.records(), log.records()[0].Failure, log.records()[1].Failure, log.finals(t), logged.String(), sunk.String())
		require.Contains(t, everything, "Bearer [hidden]")
		require.NotContains(t, everything, "SECRET")
	})
}

func TestStampsRiseAndClientsCannotSetThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // the clock stands still
		log, ids := newSpyLog(), map[string]bool{}
		last := redo.Stamp(time.Now().UnixNano() - 1)
		api := newCapture(t, redo.CaptureConfig{Log: log, Secrets: [][]byte{secret}}).Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, last+1, redo.StampFrom(r.Context()))
			last, ids[redo.IDFrom(r.Context())] = last+1, true
			w.WriteHeader(http.StatusInternalServerError)
		}))
		madeUp := "v1.1.00." + strings.Repeat("0", 64)
		for _, forged := range []string{"", "1", "v1.9000000000000000000.00", madeUp, madeUp + ".00000000"} {
			require.Equal(t, 202, call(api, "PUT", "/", "", "Fairlane-Replay", forged, "Fairlane-Outcome", "outcome=done", redo.IDHeader, "mine").Code)
			require.Equal(t, 500, call(api, "GET", "/", "", "Fairlane-Replay", forged).Code)
		}
		require.Len(t, ids, 10)
	})
}

func TestConstructorsNameTheWrongField(t *testing.T) {
	log := newSpyLog()
	refused := func(_ any, err error) error { return err }
	for want, err := range map[string]error{
		"CaptureConfig.Log":     refused(redo.NewCapture(redo.CaptureConfig{Tenant: tenantOf})),
		"CaptureConfig.Tenant":  refused(redo.NewCapture(redo.CaptureConfig{Log: log})),
		"CaptureConfig.MaxBody": refused(redo.NewCapture(redo.CaptureConfig{Log: log, Tenant: tenantOf, MaxBody: -1})),
		"CaptureConfig.Secrets": refused(redo.NewCapture(redo.CaptureConfig{Log: log, Tenant: tenantOf, Secrets: [][]byte{nil}})),
		"Headers: Cookie":       refused(redo.NewCapture(redo.CaptureConfig{Log: log, Tenant: tenantOf, Headers: []string{"cookie"}})),
		"Headers: Authorizatio": refused(redo.NewCapture(redo.CaptureConfig{Log: log, Tenant: tenantOf, Headers: []string{" AUTHORIZATION"}})),
		"ReplayConfig.Log":      refused(redo.NewReplayer(redo.ReplayConfig{Handler: status(200)})),
		"ReplayConfig.Handler":  refused(redo.NewReplayer(redo.ReplayConfig{Log: log})),
		"ReplayConfig.Retry":    refused(redo.NewReplayer(redo.ReplayConfig{Log: log, Handler: status(200), Retry: retry.Backoff{Retries: -1}})),
		"GuardConfig.Ledger":    refused(redo.NewGuard(redo.GuardConfig{})),
		"ForwardConfig.URL":     refused(redo.NewForwarder(redo.ForwardConfig{URL: "127.0.0.1:80", Secret: secret})),
		"ForwardConfig.Secret":  refused(redo.NewForwarder(redo.ForwardConfig{URL: "http://127.0.0.1"})),
	} {
		assert.ErrorContains(t, err, want)
	}
}
