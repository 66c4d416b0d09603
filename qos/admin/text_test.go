package admin

import (
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func FuzzShow(f *testing.F) {
	for _, s := range []string{"", "A01", "北京", " a", `"a"`, "`a`", "'a'", "a\x00\xff\r\n", "\u00a0", "\ufffd"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		shown := show(s)
		require.True(t, utf8.ValidString(shown) && !strings.ContainsFunc(shown, unicode.IsControl))
		require.Equal(t, s, unshow(" "+shown+"\t"))
	})
}

func FuzzParseTime(f *testing.F) {
	for _, s := range []string{"", "15m", "-1h", "2026-01-31", "2026-01-31 22:00", "2026-01-31T22:00:00.5+08:00"} {
		f.Add(s)
	}
	now := time.Date(2026, 2, 1, 0, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, text string) {
		if parsed, err := parseTime("since", text, now); err == nil && !parsed.IsZero() {
			again, err := parseTime("since", parsed.UTC().Format(time.RFC3339Nano), now)
			require.NoError(t, err, "a confirmation could not carry it")
			require.True(t, again.Equal(parsed))
		}
	})
}

func TestFiguresAreWrittenForPeople(t *testing.T) {
	assert.Equal(t, "1,002,030 tenants", counted(1_002_030, "tenant"))
	for d, want := range map[time.Duration]string{
		0: "–", 1: "1 ms", 1500 * time.Millisecond: "1.5 s", 61 * time.Second: "1 min 1 s", 25 * time.Hour: "25 h 0 min", 72 * time.Hour: "3 days",
	} {
		assert.Equal(t, want, span(d))
	}
}
