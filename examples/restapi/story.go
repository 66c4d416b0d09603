package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/fairlane/fairlane/redo"
)

// A story is a client of the service that says what it sees.
type story struct {
	svc     *service
	replays <-chan redo.Report
	out     io.Writer
}

// A request is one write, and how to tell of it.
type request struct{ method, path, body, summary string }

func put(id, name string) request {
	return request{http.MethodPut, "/resources/" + id, fmt.Sprintf(`{"name":%q}`, name), "name=" + name}
}

func batch(n int, letter string) request {
	resources := make([]resource, n)
	for i := range resources {
		resources[i] = resource{fmt.Sprint("b", i), strings.Repeat(letter, 1024)}
	}
	body, _ := json.Marshal(resources) // strings cannot fail
	return request{http.MethodPost, "/resources", string(body), fmt.Sprintf("%d resources of 1 KB", n)}
}

func play(ctx context.Context, svc *service, replays <-chan redo.Report, out io.Writer) error {
	s := story{svc, replays, out}
	for _, scene := range []struct {
		title  string
		first  request
		second *request
		show   string
	}{
		{"A write fails, and a newer one succeeds", put("r1", "name1"), new(put("r1", "name2")), "r1"},
		{"A write fails, and the resource is deleted", put("r2", "name1"), &request{method: http.MethodDelete, path: "/resources/r2"}, "r2"},
		{"A write fails, and nothing newer comes", put("r3", "name1"), nil, "r3"},
		{"A batch fails, and 30 of its resources are written again", batch(100, "a"), new(batch(30, "b")), ""},
	} {
		fmt.Fprintln(out, scene.title)
		svc.backend.down.Store(true)
		id := s.send(ctx, scene.first).Header().Get(redo.IDHeader)
		if id == "" {
			return fmt.Errorf("%s %s was not kept", scene.first.method, scene.first.path)
		}
		svc.backend.down.Store(false)
		if scene.second != nil {
			s.send(ctx, *scene.second)
		}
		if err := s.await(ctx, id); err != nil {
			return err
		}
		if scene.show != "" {
			s.send(ctx, request{method: http.MethodGet, path: "/resources/" + scene.show})
		}
		fmt.Fprintln(out)
	}
	return nil
}

func (s story) send(ctx context.Context, req request) *httptest.ResponseRecorder {
	r, w := httptest.NewRequestWithContext(ctx, req.method, req.path, strings.NewReader(req.body)), httptest.NewRecorder()
	r.Header.Set("Authorization", "Bearer token-a01")
	s.svc.handler.ServeHTTP(w, r)
	note := ""
	switch {
	case w.Code == http.StatusAccepted:
		note = " (the backend is down; kept for a replay)"
	case w.Code == http.StatusOK && req.method == http.MethodGet:
		note = " " + strings.TrimSpace(w.Body.String())
	}
	fmt.Fprintf(s.out, "  %-42s %d%s\n", req.method+" "+req.path+" "+req.summary, w.Code, note)
	return w
}

// await tells of the replays of a request until it needs no more.
func (s story) await(ctx context.Context, id string) error {
	before := s.svc.backend.writes.Load()
	for {
		select {
		case e := <-s.replays:
			if e.ID != id {
				continue
			}
			fmt.Fprintf(s.out, "  %-42s %s, %d written\n", "replay of the first "+e.Method, e.Outcome, s.svc.backend.writes.Load()-before)
			if e.Outcome != redo.OutcomeRetried && e.Outcome != redo.OutcomeInterrupted {
				return nil
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
