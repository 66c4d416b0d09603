package planfile_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/qos/planfile"
)

// The file has the tiers and the exceptions, and the host's database the rest.
func ExampleOpen_lookup() {
	ctx := context.Background()
	tierOf := func(_ context.Context, tenant string) (string, error) { return "vip", nil }

	file, err := planfile.Open(planfile.Config{
		Path: "testdata/plans.yaml",
		Lookup: func(ctx context.Context, tenant string) (qos.Tenant, error) {
			tier, err := tierOf(ctx, tenant) // "" if there is no such tenant
			return qos.Tenant{Tier: tier}, err
		},
		LookupTTL: 30 * time.Second,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(file.Plans().Tier(ctx, "B07"))
	// Output: vip
}
