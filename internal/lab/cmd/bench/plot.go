package main

import (
	"context"
	"image/color"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// draw plots the medians of the drain rows, and runs those that have not run.
func (l *lab) draw(ctx context.Context, path string) error {
	ticks := plot.ConstantTicks{{Value: 10, Label: "10"}, {Value: 1000, Label: "1,000"}, {Value: 100_000, Label: "100,000"}}
	var ours, peer plotter.XYs
	for _, tick := range ticks {
		tenants := int(tick.Value)
		f, err := l.compare(l.ourDrain(tenants), l.asynqDrain(tenants), throughput)(ctx)
		if err != nil {
			return err
		}
		ours = append(ours, plotter.XY{X: tick.Value, Y: median(f.ours) / 1000})
		peer = append(peer, plotter.XY{X: tick.Value, Y: median(f.peer) / 1000})
	}

	p := plot.New()
	p.Title.Text = "Draining a backlog on Redis"
	p.X.Label.Text, p.Y.Label.Text = "tenants", "thousand messages a second"
	p.X.Scale, p.X.Tick.Marker = plot.LogScale{}, ticks
	p.Legend.Top = true
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = nil, color.Gray{Y: 230}
	p.Add(grid)
	if err := addSeries(p, "Fairlane", ours, color.RGBA{G: 114, B: 178, A: 255}); err != nil {
		return err
	}
	if err := addSeries(p, "asynq, one shared queue", peer, color.RGBA{R: 213, G: 94, A: 255}); err != nil {
		return err
	}
	p.X.Min, p.X.Max, p.Y.Min, p.Y.Max = 7, 200_000, 0, 1.2*p.Y.Max
	return p.Save(7*vg.Inch, 4*vg.Inch, path)
}

func addSeries(p *plot.Plot, name string, points plotter.XYs, c color.Color) error {
	line, dots, err := plotter.NewLinePoints(points)
	if err != nil {
		return err
	}
	line.Color, line.Width = c, vg.Points(1.5)
	dots.Color, dots.Shape = c, draw.CircleGlyph{}
	values := plotter.XYLabels{XYs: points}
	for _, point := range points {
		values.Labels = append(values.Labels, number(point.Y))
	}
	labels, err := plotter.NewLabels(values)
	if err != nil {
		return err
	}
	labels.Offset = vg.Point{X: vg.Points(3), Y: vg.Points(5)}
	p.Add(line, dots, labels)
	p.Legend.Add(name, line, dots)
	return nil
}
