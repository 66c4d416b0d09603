package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const callTimeout = 15 * time.Second

// layout creates the index. Its fields are fixed, since with dynamic ones the
// first tenant to use a name would decide its type for all.
const layout = `{
	"aliases": {%q: {}},
	"mappings": {"dynamic": false, "properties": {
		"tenant":   {"type": "keyword"},
		"id":       {"type": "keyword"},
		"deleted":  {"type": "date"},
		"resource": {"properties": {"name": {"type": "text"}, "description": {"type": "text"}}}
	}}
}`

// errDown says that OpenSearch as a whole takes no requests.
var errDown = errors.New("OpenSearch is unavailable")

// An index holds every tenant's resources.
type index struct {
	url    string // of the alias
	client *http.Client
}

// openIndex creates the index <name>-1 behind the alias <name>, unless there is such an alias.
func openIndex(ctx context.Context, server, name string) (*index, error) {
	if u, err := url.Parse(server); err != nil || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("not a URL such as http://127.0.0.1:9200")
	}
	server = strings.TrimRight(server, "/")
	x := &index{
		url:    server + "/" + name,
		client: &http.Client{Timeout: callTimeout, Transport: &http.Transport{MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute}},
	}
	_, err := call[struct{}](ctx, x, http.MethodGet, server+"/_alias/"+name, nil)
	if statusOf(err) == http.StatusNotFound {
		_, err = call[struct{}](ctx, x, http.MethodPut, x.url+"-1", fmt.Appendf(nil, layout, name))
		if statusOf(err) == http.StatusBadRequest && strings.Contains(err.Error(), "resource_already_exists") {
			err = nil // another process started at the same time
		}
	}
	if err != nil {
		x.close()
		return nil, err
	}
	return x, nil
}

func (x *index) close() { x.client.CloseIdleConnections() }

type hit struct {
	Source document `json:"_source"`
}

// get returns a resource as it is now, or nil if there is none.
func (x *index) get(ctx context.Context, tenant, id string) (json.RawMessage, error) {
	found, err := call[hit](ctx, x, http.MethodGet, x.url+"/_doc/"+documentID(tenant, id), nil)
	if statusOf(err) == http.StatusNotFound {
		return nil, nil
	}
	return found.Source.Resource, err
}

// search returns the tenant's best ten matches as of the last refresh, or any
// ten without words.
func (x *index) search(ctx context.Context, tenant, words string) ([]document, error) {
	quote := func(s string) []byte { text, _ := json.Marshal(s); return text }
	query := fmt.Appendf(nil, `{"query": {"bool": {
		"filter":   {"term": {"tenant": %s}},
		"must_not": {"exists": {"field": "deleted"}},
		"must":     {"multi_match": {"query": %s, "fields": ["resource.*"], "zero_terms_query": "all"}}
	}}}`, quote(tenant), quote(words))
	reply, err := call[struct{ Hits struct{ Hits []hit } }](ctx, x, http.MethodPost, x.url+"/_search", query)
	docs := []document{}
	for _, h := range reply.Hits.Hits {
		docs = append(docs, h.Source)
	}
	return docs, err
}

// call makes one request and decodes its answer.
func call[Reply any](ctx context.Context, x *index, method, url string, body []byte) (reply Reply, err error) {
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return reply, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := x.client.Do(req)
	if err == nil {
		defer resp.Body.Close()
		body, err = io.ReadAll(resp.Body)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return reply, err
	case err != nil:
		return reply, fmt.Errorf("%w: %w", errDown, err)
	}
	switch resp.StatusCode {
	case http.StatusOK:
		return reply, json.Unmarshal(body, &reply)
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout, http.StatusUnauthorized, http.StatusForbidden:
		return reply, fmt.Errorf("%w: %w", errDown, &statusError{resp.StatusCode, body})
	}
	return reply, &statusError{resp.StatusCode, body}
}

// A statusError is OpenSearch's refusal of a request, or of one item in it.
type statusError struct {
	status int
	detail []byte
}

func (e *statusError) Error() string {
	return fmt.Sprintf("OpenSearch answered %d: %.500s", e.status, e.detail)
}

func statusOf(err error) int {
	if e, ok := errors.AsType[*statusError](err); ok {
		return e.status
	}
	return 0
}
