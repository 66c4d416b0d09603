package main

import (
	"fmt"
	"io"
	"math"
	"text/tabwriter"
	"time"

	scene "github.com/fairlane/fairlane/internal/codelscene"
)

const (
	ms = time.Millisecond

	// Indexes into scene.Changes.
	healthy, slowed = 1, 2
)

type row struct {
	name, measured, goal string
	met                  bool
}

func judge(r *results) []row {
	busy := r.fixed1.Phase(healthy, 0).Busy
	before, after := r.wrap.Phase(healthy, 0), r.wrap.Phase(slowed, 0)
	rows := []row{
		{"prefetch 1, healthy", percent(busy) + " busy", "about 3.8%", near(busy, 0.038)},
		standing("prefetch 26, slowed", r.fixed26, 880*ms),
		standing("prefetch 51, slowed", r.fixed51, 1880*ms),
		{"Wrap, healthy", fmt.Sprintf("%.3f nacks a message, %s busy", before.NacksEach(), percent(before.Busy)),
			"at most 0.1 nacks", before.NacksEach() <= 0.1},
		{"Wrap, slowed", fmt.Sprintf("p50 wait %s, p99 %s, %.1f nacks a message", millis(after.WaitP50), millis(after.WaitP99), after.NacksEach()),
			"p99 at most 300 ms", after.Handled > 0 && after.WaitP99 <= 300*ms},
	}
	for i := healthy; i < len(r.consumer.Phases); i++ {
		rows = append(rows, settled(r.consumer, i))
	}
	rows = append(rows, settled(r.compounded, slowed+1))

	uneven := r.uneven.Phase(1, 0)
	return append(rows,
		row{"Consumer, exponential", fmt.Sprintf("%s busy, p99 wait %s", percent(uneven.Busy), millis(uneven.WaitP99)),
			"90% busy", uneven.Busy >= 0.9},
		beside("slowed beside healthy, all 24 s", r.slowed, 0, 24*time.Second, 150*ms),
		beside("slowed beside healthy, after 1 s", r.slowed, scene.Settle, 24*time.Second, 150*ms),
		beside("hung beside healthy, first 2 s", r.hung, 0, 2*time.Second, 600*ms),
	)
}

// standing judges the wait once the messages that arrived before the slowdown have gone.
func standing(name string, t *scene.Trace, model time.Duration) row {
	wait := t.Phase(slowed, 3*time.Second).WaitP50
	return row{name, "wait " + millis(wait), "about " + millis(model), near(float64(wait), float64(model))}
}

func settled(t *scene.Trace, phase int) row {
	f, limit := t.Phase(phase, scene.Settle), 50*ms
	if t.Phases[phase].Delay > scene.Delay {
		limit = 80 * ms
	}
	return row{
		"Consumer, " + t.Phases[phase].Name,
		fmt.Sprintf("%s busy, p99 wait %s, %d nacks, settled in %s at window %d",
			percent(f.Busy), millis(f.WaitP99), f.Nacks, millis(f.Settled), f.Window),
		fmt.Sprintf("95%%, %s, 0, 1 s", millis(limit)),
		f.Busy >= 0.95 && f.WaitP99 <= limit && f.Nacks == 0 && f.Settled <= scene.Settle,
	}
}

func beside(name string, pair [2]*scene.Trace, from, to, limit time.Duration) row {
	turn := pair[0].Start(1)
	p99, worst := scene.Age(turn+from, turn+to, pair[:]...)
	return row{name, fmt.Sprintf("publish to start: p99 %s, worst %s", millis(p99), millis(worst)),
		"p99 at most " + millis(limit), p99 > 0 && p99 <= limit}
}

func near(got, model float64) bool  { return math.Abs(got/model-1) <= 0.05 }
func percent(share float64) string  { return fmt.Sprintf("%.1f%%", 100*share) }
func millis(d time.Duration) string { return fmt.Sprintf("%d ms", d.Round(ms)/ms) }

func printRows(w io.Writer, rows []row) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "case\tmeasured\tgoal\tmet")
	for _, r := range rows {
		fmt.Fprintf(table, "%s\t%s\t%s\t%t\n", r.name, r.measured, r.goal, r.met)
	}
	return table.Flush()
}
