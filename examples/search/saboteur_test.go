package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// A saboteur stands in front of OpenSearch and spoils some bulk requests.
type saboteur struct {
	url      string
	requests atomic.Int64 // refused, or applied with the reply lost
	items    atomic.Int64 // refused within a request that succeeded
}

func newSaboteur(t *testing.T, target string) *saboteur {
	t.Helper()
	s, transport := new(saboteur), &http.Transport{MaxIdleConnsPerHost: 64}
	to, err := url.Parse(target)
	require.NoError(t, err)
	proxy := &httputil.ReverseProxy{
		Transport:    transport,
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(to); r.Out.Header.Del("Accept-Encoding") },
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch n := rand.N(100); {
		case !strings.HasSuffix(r.URL.Path, "/_bulk"):
			proxy.ServeHTTP(w, r)
		case n < 3:
			s.requests.Add(1)
			w.WriteHeader([]int{429, 500, 503}[n])
		case n < 4:
			s.requests.Add(1)
			proxy.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		default:
			s.refuseItems(w, r, proxy)
		}
	}))
	t.Cleanup(func() { server.Close(); transport.CloseIdleConnections() })
	s.url = server.URL
	return s
}

// refuseItems keeps some items from OpenSearch, and answers for them itself.
func (s *saboteur) refuseItems(w http.ResponseWriter, r *http.Request, next http.Handler) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	var passed []byte
	var statuses []int
	for lines := range slices.Chunk(slices.Collect(bytes.Lines(body)), 2) {
		status := 0
		if n := rand.N(50); n < 3 {
			status = []int{429, 500, 503}[n]
			s.items.Add(1)
		} else {
			passed = append(passed, bytes.Join(lines, nil)...)
		}
		statuses = append(statuses, status)
	}
	var reply struct {
		Items []json.RawMessage `json:"items"`
	}
	if passed != nil {
		answer := httptest.NewRecorder()
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(passed)), int64(len(passed))
		next.ServeHTTP(answer, r)
		if answer.Code != http.StatusOK || json.Unmarshal(answer.Body.Bytes(), &reply) != nil {
			http.Error(w, answer.Body.String(), answer.Code)
			return
		}
	}
	for i, status := range statuses {
		if status != 0 {
			reply.Items = slices.Insert(reply.Items, i, fmt.Appendf(nil, `{"index":{"status":%d,"error":{"type":"injected"}}}`, status))
		}
	}
	_ = json.NewEncoder(w).Encode(reply)
}
