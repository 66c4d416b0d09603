package main

import (
	"image/color"
	"strconv"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"

	scene "github.com/fairlane/fairlane/internal/codelscene"
)

const (
	bin = 200 * ms

	// The ends of the logarithmic axis, in milliseconds.
	floor, ceiling = 1, 5000
)

// draw plots the wait over time under a fixed prefetch, Wrap and Consumer.
func draw(r *results, path string) error {
	p := plot.New()
	p.Title.Text = "Wait in the consumer's buffer (the longest in each 200 ms)"
	p.X.Label.Text, p.Y.Label.Text = "seconds", "milliseconds"
	p.Legend.XOffs = -vg.Points(8)
	p.Y.Scale = plot.LogScale{}
	var ticks plot.ConstantTicks
	for _, v := range []int{1, 3, 10, 30, 100, 300, 1000, 3000} {
		ticks = append(ticks, plot.Tick{Value: float64(v), Label: strconv.Itoa(v)})
	}
	p.Y.Tick.Marker = ticks
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = nil, color.Gray{Y: 230}
	p.Add(grid)
	if err := markPhases(p, r.consumer); err != nil {
		return err
	}

	for _, series := range []struct {
		name  string
		trace *scene.Trace
		color color.RGBA
	}{
		{"fixed prefetch 51", r.fixed51, color.RGBA{R: 213, G: 94, A: 255}},
		{"Wrap, prefetch 51", r.wrap, color.RGBA{G: 114, B: 178, A: 255}},
		{"Consumer", r.consumer, color.RGBA{G: 158, B: 115, A: 255}},
	} {
		line, err := plotter.NewLine(longestWaits(series.trace))
		if err != nil {
			return err
		}
		line.Color, line.Width = series.color, vg.Points(1.5)
		p.Add(line)
		p.Legend.Add(series.name, line)
	}
	return p.Save(9*vg.Inch, 4*vg.Inch, path)
}

func markPhases(p *plot.Plot, t *scene.Trace) error {
	var names plotter.XYLabels
	for i := healthy; i < len(t.Phases); i++ {
		x := (t.Start(i) - t.Start(healthy)).Seconds()
		border, err := plotter.NewLine(plotter.XYs{{X: x, Y: floor}, {X: x, Y: ceiling}})
		if err != nil {
			return err
		}
		border.Color = color.Gray{Y: 190}
		p.Add(border)
		names.XYs = append(names.XYs, plotter.XY{X: x + 0.2, Y: 0.7 * ceiling})
		names.Labels = append(names.Labels, t.Phases[i].Name)
	}
	labels, err := plotter.NewLabels(names)
	if err != nil {
		return err
	}
	p.Add(labels)
	return nil
}

func longestWaits(t *scene.Trace) (points plotter.XYs) {
	from, to := t.Start(healthy), t.Start(len(t.Phases))
	for _, w := range t.Waits {
		if w.At < from || w.At >= to {
			continue
		}
		x := (w.At - from).Truncate(bin).Seconds()
		if len(points) == 0 || points[len(points)-1].X != x {
			points = append(points, plotter.XY{X: x, Y: floor})
		}
		last := &points[len(points)-1]
		last.Y = max(last.Y, float64(w.Value)/float64(time.Millisecond))
	}
	return points
}
