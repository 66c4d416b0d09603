package redo

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/retry"
)

var (
	testSecrets = [][]byte{[]byte("0123456789abcdef")}
	testSigned  = signed{stamp: 1700000000000000001, id: "id", method: "PUT", target: "/r?a=b", body: []byte("body")}
)

// Replayers and servers are upgraded apart, so this may never change.
const testSignature = "v1.1700000000000000001.6964.604ecd7349aa6e816dc489373aa09f332d71dce3ff1af70cdfe7eab1f2d292af.9a7f7b9a"

func TestTheSignatureIsStable(t *testing.T) {
	require.Equal(t, testSignature, testSigned.header(testSecrets[0]))
}

func FuzzSignature(f *testing.F) {
	f.Add(testSignature, "PUT", "/r?a=b", "body")
	f.Add(testSignature, "DELETE", "/r?a=b", "body")
	f.Add(testSignature, "PUT", "/s?a=b", "body")
	f.Add(testSignature, "PUT", "/r?a=b", "other")
	f.Add("v1.9"+testSignature[4:], "PUT", "/r?a=b", "body")
	f.Add("v1.+"+testSignature[3:], "PUT", "/r?a=b", "body")
	f.Add("v2"+testSignature[2:], "PUT", "/r?a=b", "body")
	f.Fuzz(func(t *testing.T, header, method, target, body string) {
		s := signed{method: method, target: target, body: []byte(body)}
		got, err := s.verify(header, testSecrets)
		if header != testSignature || method != "PUT" || target != "/r?a=b" || body != "body" {
			require.Error(t, err)
		} else {
			require.NoError(t, err)
			require.Equal(t, testSigned, got)
		}

		s.id, s.stamp = header, Stamp(len(body)-2)
		own := s.header(testSecrets[0])
		require.True(t, isSealed(own))
		got, err = signed{method: method, target: target, body: s.body}.verify(own, testSecrets)
		require.NoError(t, err)
		require.Equal(t, s, got)
	})
}

func FuzzOutcome(f *testing.F) {
	f.Add("outcome=retried&wait=9999h&postponed=true", "busy", int64(time.Second))
	f.Add("%zz\r\n", "a&outcome=done", int64(-1))
	f.Fuzz(func(t *testing.T, text, reason string, wait int64) {
		if err := parseOutcome(text); err != nil {
			require.LessOrEqual(t, readMarkers(err).Wait, retry.MaxWait)
		}
		sent := retry.After(time.Duration(wait), retry.Because(reason, errors.New(text)))
		header := formatOutcome(sent, nil)
		require.NotContains(t, header, "\n")
		require.Equal(t, retriable, weigh(parseOutcome(header)))
		require.Equal(t, readMarkers(sent), readMarkers(parseOutcome(header)))
	})
}

func FuzzRetryAfter(f *testing.F) {
	f.Add("120")
	f.Add("Fri, 31 Dec 9999 23:59:59 GMT")
	f.Fuzz(func(t *testing.T, value string) {
		wait := parseRetryAfter(value, time.Unix(1_700_000_000, 0))
		require.True(t, wait >= 0 && wait <= retry.MaxWait, "%v", wait)
	})
}
