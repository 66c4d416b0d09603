module github.com/fairlane/fairlane/internal/lab

go 1.26.0

require github.com/fairlane/fairlane v0.0.0

replace github.com/fairlane/fairlane => ../..
