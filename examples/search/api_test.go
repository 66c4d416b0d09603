package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/internal/testserver"
)

func TestBothRoutes(t *testing.T) {
	opt := defaults(t)
	opt.plans = filepath.Join(t.TempDir(), "plans.yaml")
	require.NoError(t, os.WriteFile(opt.plans, []byte("default_tier: all\ntiers: {all: {share: 1}}\ntenants: {barred: {rate: 0/s}}\n"), 0o600))
	s := start(t, opt)
	expect := func(status int, method, tenant, id, body string) string {
		t.Helper()
		got, reply := s.resource(method, tenant, id, body)
		assert.Equal(t, status, got, "%s %.40q %.40q: %s", method, tenant, id, reply)
		return reply
	}

	odd := []key{
		{"a", "bc"}, {"ab", "c"}, {"a/b", "c"}, {"a", "b/c"}, {"1:a", "b"}, {"A", "bc"}, {"..", ".."}, {"租户", "a b?#%2F+"},
		{"\"}}\n{\"delete\":{", "\x00\r\n"}, {strings.Repeat("t", maxTenant), strings.Repeat("i", maxID-1)},
	}
	body := func(n int) string {
		return fmt.Sprintf("{\r\n\"name\": \"lamp\\n<%d>\",\n\"n\": 9007199254740993\n}\n", n)
	}
	for n, k := range odd {
		expect(http.StatusNoContent, http.MethodPut, k.tenant, k.id, body(n))
		s.publish(change(k.tenant, "create", k.id+"2", time.Now(), body(-n)))
	}

	now := time.Now()
	s.publish(change("a", "update", "tie", now, `{"name":"first"}`))
	s.publish(change("a", "update", "newer", now.Add(30*time.Second), `{"name":"newer"}`))
	expect(http.StatusNoContent, http.MethodDelete, "a", "gone", "")
	s.publish(change("a", "update", "gone", now, `{"name":"lamp"}`))
	s.publish(change("a", "update", "rejected", now, `{"name":{"not":"text"}}`))
	s.publish("[" + change("a", "update", "good", now, `{}`) + "," + change("a", "upsert", "good", now.Add(1), `{}`) + "]")
	s.drain()
	s.publish(change("a", "update", "tie", now, `{"name":"second"}`))
	s.drain()

	for n, k := range odd {
		assert.JSONEq(t, body(n), expect(http.StatusOK, http.MethodGet, k.tenant, k.id, ""))
		assert.JSONEq(t, body(-n), expect(http.StatusOK, http.MethodGet, k.tenant, k.id+"2", ""))
	}
	assert.Contains(t, expect(http.StatusOK, http.MethodGet, "a", "bc", ""), "9007199254740993")
	assert.Contains(t, expect(http.StatusOK, http.MethodGet, "a", "tie", ""), "second")
	expect(http.StatusNotFound, http.MethodGet, "a", "gone", "")
	expect(http.StatusOK, http.MethodGet, "a", "good", "")
	expect(http.StatusConflict, http.MethodPut, "a", "newer", `{}`)
	expect(http.StatusTooManyRequests, http.MethodPut, "barred", "1", `{}`)
	expect(http.StatusBadRequest, http.MethodPut, "\xff", "1", `{}`)
	for _, bad := range []string{"", "[]", "{}\n{}", "{\"name\":\"\xff\"}", `{"name":{"not":"text"}}`, "{}" + strings.Repeat(" ", maxResource)} {
		expect(http.StatusBadRequest, http.MethodPut, "a", "bad", bad)
	}
	assert.Equal(t, 1, s.finals("messages"), "the change that OpenSearch rejected")
	assert.Zero(t, s.finals("requests"))
	await(t, "the unknown op to be parked", func() bool {
		parked, ok, err := s.broker.Get(s.name+".changes.parked", true)
		require.NoError(t, err)
		return ok && assert.Contains(t, parked.Headers["fairlane-error"], `the op is "upsert"`)
	})

	s.direct(http.MethodPost, "/"+s.name+"/_refresh", "")
	for query, want := range map[string]int{"": 7, "?q=lamp": 4, "?q=%22%7D": 7, "?q=chair": 0} {
		_, reply := s.send(http.MethodGet, s.url+"/tenants/a/resources"+query, "")
		var docs []document
		require.NoError(t, json.Unmarshal([]byte(reply), &docs), reply)
		assert.Len(t, docs, want, query)
	}
	_, reply := s.direct(http.MethodPost, "/"+s.name+"/_delete_by_query?conflicts=proceed", `{"query": {"range": {"deleted": {"lt": "now"}}}}`)
	assert.Contains(t, reply, `"deleted":1,`)
}

func TestAnUnreachableServerIsNamed(t *testing.T) {
	good := defaults(t)
	down := testserver.NewProxy(t, testserver.SharedRedis(t).Addr)
	down.Refuse()
	for flag, spoil := range map[string]func(*options){
		"-amqp: ":       func(o *options) { o.amqp = testserver.AMQPURL(down.Addr) },
		"-redis: ":      func(o *options) { o.redis = "redis://" + down.Addr },
		"-kafka: ":      func(o *options) { o.kafka = down.Addr },
		"-opensearch: ": func(o *options) { o.opensearch = "http://" + down.Addr },
	} {
		opt := good
		spoil(&opt)
		err := run(t.Context(), opt, slog.New(slog.DiscardHandler))
		assert.ErrorContains(t, err, flag)
		t.Log(err)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	const servers = "-amqp a -redis r -kafka k -opensearch o "
	for args, want := range map[string]string{
		"-amqp a -redis r -opensearch o": "-kafka ",
		servers + "-listen :8080":        "loopback",
		servers + "-name a/b":            "-name",
		servers + "-workers 0":           "-workers",
		servers + "serve":                "not a flag",
	} {
		_, err := parseFlags(strings.Fields(args))
		assert.ErrorContains(t, err, want)
	}
}

func TestABadChangeIsUnreadable(t *testing.T) {
	decode, err := newDecoder()
	require.NoError(t, err)
	for body, want := range map[string]string{
		change("a", "update", "1", time.Now(), ""):                  "not a JSON object",
		change("a", "update", "1", time.Now(), "null"):              "not a JSON object",
		change("a", "update", "1", time.Now().Add(time.Hour), "{}"): "in the future",
		`{"tenant": "a", "op": "delete", "id": 1}`:                  "time",
	} {
		msgs, err := decode(amqp.Delivery{Body: []byte(body)})
		assert.ErrorContains(t, err, want)
		assert.Empty(t, msgs)
	}
}

func FuzzAChangeIsTwoBulkLines(f *testing.F) {
	f.Add([]byte(change("a\n", "update", "\"\n", time.Unix(1e9, 0), "{\n\"name\": \"x\\n\"}")))
	f.Add([]byte(`[{"tenant": 1, "op": "delete", "id": 2, "time": 1700000000}]`))
	decode, err := newDecoder()
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, body []byte) {
		msgs, _ := decode(amqp.Delivery{Body: body})
		for _, m := range msgs {
			text, err := appendWrite(nil, writeOf(m))
			require.NoError(t, err)
			lines := bytes.Split(text, []byte("\n"))
			require.Len(t, lines, 3)
			require.True(t, json.Valid(lines[0]))
			var doc document
			require.NoError(t, json.Unmarshal(lines[1], &doc))
			require.Equal(t, key{m.Tenant, m.Key}, key{doc.Tenant, doc.ID})
		}
	})
}
