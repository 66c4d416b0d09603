// Command embedded is a caller that needs no server.
package main

import (
	"fmt"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/store/memstore"
)

func main() {
	fmt.Println(qos.NewDispatcher(qos.Config{Store: memstore.NewQueue()}))
}
