package main

import (
	"context"
	_ "embed"
	"log/slog"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/qos/planfile"
	"github.com/fairlane/fairlane/retry"
)

//go:embed plans.yaml
var builtInPlans []byte

// rules are the tenants' plans and the retry policy, which both routes share.
type rules struct {
	*qos.Plans
	retry retry.Policy
}

// openPlans returns the rules, and a task that keeps them in step with their file.
func openPlans(path string, log *slog.Logger) (rules, task, error) {
	if path == "" {
		contents, err := planfile.Parse(builtInPlans)
		if err != nil {
			return rules{}, nil, err
		}
		plans, err := qos.NewPlans(contents.Plans)
		return rules{plans, contents.Retry}, func(context.Context) error { return nil }, err
	}
	file, err := planfile.Open(planfile.Config{Path: path, Logger: log})
	if err != nil {
		return rules{}, nil, err
	}
	return rules{file.Plans(), file.Retry()}, func(ctx context.Context) error {
		planfile.Watch(ctx, file)
		return nil
	}, nil
}
