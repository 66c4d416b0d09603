package planfile_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fairlane/fairlane/qos/planfile"
	"github.com/fairlane/fairlane/retry"
)

const oneTier = "default_tier: trial\ntiers: {trial: {}}\n"

func TestASlipIsRefusedWithWhatToWrite(t *testing.T) {
	for line, advice := range map[string]string{
		`retry: [{reason: "*", retries: 2}]`:              "leave reason out to match anything",
		`retry: [{reason: "timeout, panic", retries: 2}]`: "write a rule for each",
		`retry: [{kind: update|delete, retries: 2}]`:      "write a rule for each",
		`retry: [{reason: Timeout, retries: 2}]`:          `write "timeout"`,
		`tenants: {A01: {rate:1/s}}`:                      "put a space after the colon",
		`tenants: {A01: {max_backlog: 10,000}}`:           "a comma ends a value",
	} {
		_, err := planfile.Parse([]byte(oneTier + line))
		assert.ErrorContains(t, err, "line 3: ", line)
		assert.ErrorContains(t, err, advice, line)
	}
}

func TestAWaitMayBeInDays(t *testing.T) {
	for _, text := range []string{"2d", "2 days", "2 Days"} {
		c := parse(t, oneTier+"retry: [{reason: Quota, retries: 9, initial: 1 day, max: "+text+"}]")
		wait, _ := c.Retry.Next(retry.Failure{Reason: "Quota", Attempt: 5})
		assert.Equal(t, 48*time.Hour, wait, text)
	}
}

func TestAnErrorWithinAJSONTenantHasItsLine(t *testing.T) {
	const start = "{\"default_tier\": \"trial\", \"tiers\": {\"trial\": null},\n\"tenants\": {\"A01\": {\n},\n\"A02\" :\n"
	for end, want := range map[string]string{
		"  {\n\"weight\": 2,\n\"rate\": \"fast\"}}}": "line 7: rate",
		"\n  7\n}}": "line 6: a tenant must be a mapping",
	} {
		_, err := planfile.Parse([]byte(start + end))
		assert.ErrorContains(t, err, want)
	}
}
