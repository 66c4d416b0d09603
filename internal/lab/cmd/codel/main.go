// Command codel measures package codel on a RabbitMQ of its own, behind proxies
// that delay 50 ms each way. All variants run at once, for half a minute.
//
//	go run ./cmd/codel -plot ../../docs/img/codel-wait.png
//
// It exits with status 1 if a goal is missed.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/fairlane/fairlane/internal/testserver"
)

func main() {
	plotPath := flag.String("plot", "", "draw the waits into this `file` (.png or .svg)")
	flag.Parse()
	if err := run(context.Background(), *plotPath); err != nil {
		fmt.Fprintln(os.Stderr, "codel:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, plotPath string) error {
	mq, err := testserver.StartRabbitMQ()
	if err != nil {
		return err
	}
	defer mq.Close()

	r, err := playAll(ctx, mq)
	if err != nil {
		return err
	}
	if plotPath != "" {
		if err := draw(r, plotPath); err != nil {
			return err
		}
	}
	rows := judge(r)
	if err := printRows(os.Stdout, rows); err != nil {
		return err
	}
	for _, row := range rows {
		if !row.met {
			return errors.New("a goal was missed")
		}
	}
	return nil
}
