package kafkastore

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/store"
)

var (
	fixtureMessage = store.Message{
		ID: "17979cfe362a0001c0ffee0000000001", Tenant: "租户 {1}", Kind: "PUT", Key: "/resources/r1?a=b", Stamp: 1700000000000000001, Attempt: 1,
		Header: map[string]string{"Accept": "a\nb", "Content-Type": "application/json"}, Body: []byte("{\"name\":\"name1\"}\x00\xff"),
	}
	fixtureRecord = store.Record{
		Message: fixtureMessage, Began: time.Unix(1700000000, 1), Due: time.Unix(1700000060, 2),
		Failure: &store.Failure{Reason: "http_503", Error: "503 Service Unavailable", Time: time.Unix(1700000000, 3), Wait: time.Minute, Postponed: true},
	}
	fixtureFinal = storedFinal{Final: store.Final{
		Message: fixtureMessage, Tier: "vip", Reason: "http_404", Error: "404 Not Found", Time: time.Unix(1700000120, 4),
	}}
)

// The fixtures are what version 1 of the formats wrote. They must never change.
func TestFormatsOfVersion1(t *testing.T) {
	stored, err := os.ReadFile("testdata/record-v1.bin")
	require.NoError(t, err)
	rec, err := parseRecord(stored)
	require.NoError(t, err)
	require.Equal(t, fixtureRecord, rec)
	require.Equal(t, stored, encodeRecord(rec))

	stored, err = os.ReadFile("testdata/final-v1.bin")
	require.NoError(t, err)
	final, err := parseFinal(stored)
	require.NoError(t, err)
	require.Equal(t, fixtureFinal, final)
	require.Equal(t, stored, encodeFinal(final))
}

func TestADamagedOrLaterRecordIsRefused(t *testing.T) {
	whole := encodeRecord(fixtureRecord)
	for n := range whole {
		_, err := parseRecord(whole[:n])
		require.Error(t, err, "cut at %d", n)
	}
	_, err := parseRecord(append(whole, 0))
	require.ErrorIs(t, err, errDamaged)
	whole[len(recordMagic)]++
	_, err = parseRecord(whole)
	require.ErrorIs(t, err, store.ErrVersion)
}

func FuzzRecord(f *testing.F) {
	f.Add(encodeRecord(fixtureRecord))
	f.Add(encodeRecord(store.Record{}))
	f.Fuzz(func(t *testing.T, b []byte) {
		if rec, err := parseRecord(b); err == nil {
			again, err := parseRecord(encodeRecord(rec))
			require.NoError(t, err)
			require.Equal(t, rec, again)
		}
	})
}

func FuzzFinal(f *testing.F) {
	f.Add(encodeFinal(fixtureFinal))
	f.Add(encodeFinal(storedFinal{raw: true}))
	f.Fuzz(func(t *testing.T, b []byte) {
		if final, err := parseFinal(b); err == nil {
			again, err := parseFinal(encodeFinal(final))
			require.NoError(t, err)
			require.Equal(t, final, again)
		}
	})
}
