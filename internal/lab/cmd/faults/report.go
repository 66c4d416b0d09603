package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fairlane/fairlane/internal/lab/history"
)

// A result is how a trial went.
type result struct {
	history.Verdict
	name               string
	messages, requests int
	dealt              map[string]int // faults, by kind
	took               time.Duration
	notes, problems    []string
}

func (r result) passed() bool { return r.Clean() && len(r.problems) == 0 }

// A line is what -json prints for a scenario.
type line struct {
	Name            string `json:"name"`
	Faults          int    `json:"faults"`
	Accepted        int    `json:"accepted"`
	Lost            int    `json:"lost"`
	Duplicates      int    `json:"duplicates"`
	OutOfOrder      int    `json:"out_of_order"`
	StaleOverwrites int    `json:"stale_overwrites"`
	OverRate        int    `json:"over_rate"`
}

func (r result) printJSON(w io.Writer) error {
	return json.NewEncoder(w).Encode(line{
		r.name, r.Faults, r.Accepted, r.Lost, r.Duplicates, r.OutOfOrder, r.StaleOverwrites, r.OverRate,
	})
}

func (r result) printText(w io.Writer) error {
	var dealt []string
	for _, what := range slices.Sorted(maps.Keys(r.dealt)) {
		dealt = append(dealt, fmt.Sprintf("%s ×%d", what, r.dealt[what]))
	}
	verdict := "ok"
	if !r.passed() {
		verdict = "FAILED"
	}
	_, err := fmt.Fprintln(w, strings.Join(slices.Concat([]string{
		fmt.Sprintf("%s: %s in %v", r.name, verdict, r.took.Round(time.Second)),
		fmt.Sprintf("%d accepted, in %d messages and %d requests", r.Accepted, r.messages, r.requests),
		fmt.Sprintf("%d lost, %d out of order, %d stale overwrites, %d over rate; %d duplicates",
			r.Lost, r.OutOfOrder, r.StaleOverwrites, r.OverRate, r.Duplicates),
		fmt.Sprintf("%d faults: %s", r.Faults, strings.Join(dealt, ", ")),
		fmt.Sprintf("%d frozen runs were overtaken; the rates needed a slack of %d", r.Overtaken, r.SlackUsed),
	}, r.notes, r.Examples, r.problems), "\n    "))
	return err
}
