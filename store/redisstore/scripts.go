package redisstore

import (
	"context"
	"embed"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/fairlane/fairlane/store"
)

//go:embed lua/*.lua
var luaFiles embed.FS

type scripts struct {
	enqueue, claim, settle, setPlans, pause, tiers, redrive *redis.Script
}

func readLua(name string) string {
	text, err := luaFiles.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err) // the names are constants
	}
	return string(text)
}

// newScripts joins each script's pieces. At maxmemory Redis refuses an enqueue
// before it starts; the others must go on, or nothing would drain.
func newScripts(read func(name string) string) scripts {
	const refuseOOM, allowOOM = "#!lua\n", "#!lua flags=allow-oom\n"
	join := func(shebang, pieces string) *redis.Script {
		text := []string{shebang}
		for name := range strings.FieldsSeq("layout " + pieces) {
			text = append(text, read(name))
		}
		return redis.NewScript(strings.Join(text, ""))
	}
	return scripts{
		enqueue:  join(refuseOOM, "repeat lanes schedule accept enqueue"),
		claim:    join(allowOOM, "lanes schedule leases take reclaim claim"),
		settle:   join(allowOOM, "repeat lanes schedule leases settle"),
		setPlans: join(allowOOM, "lanes schedule setplans"),
		pause:    join(allowOOM, "lanes schedule pause"),
		tiers:    join(allowOOM, "tiers"),
		redrive:  join(allowOOM, "repeat lanes schedule accept redrive"),
	}
}

// change runs a script that may give the shard new work, and returns its reply.
// args is what the client takes: args[0] is left free for the shard's header.
func (q *Queue) change(ctx context.Context, s *shard, script *redis.Script, args ...any) (string, error) {
	if err := s.outage(); err != nil {
		return "", err
	}
	args[0] = s.header
	var cmd *redis.Cmd
	if script == q.scripts.settle {
		cmd = q.impatiently(ctx, s, script, args...)
	} else { // to give up on an enqueue would only make a duplicate
		cmd = script.Run(ctx, q.client, s.keys, args...)
	}
	reply, err := cmd.Text()
	s.woken.Store(true)
	return reply, q.note(ctx, s, err)
}

// The kinds of call of which lua/repeat.lua keeps each caller's last.
const (
	callEnqueue = 'e'
	callSettle  = 's'
	callRenew   = 'n'
	callRedrive = 'r'
)

// newCall numbers a call.
func (q *Queue) newCall(kind byte) []byte {
	b := append(make([]byte, 0, 18), byte(len(q.id)+1), kind)
	return appendFloat(append(b, q.id[:]...), float64(q.serial.Add(1)))
}

// explain adds the package to an error of Redis, and what it means if we know.
func explain(err error) error {
	switch {
	case err == nil:
		return nil
	case redis.HasErrorPrefix(err, "FAIRLANEVERSION"):
		return fmt.Errorf("redisstore: %w: %w", store.ErrVersion, err)
	case redis.HasErrorPrefix(err, "OOM"):
		return fmt.Errorf("redisstore: Redis is at maxmemory, and takes no messages until some have drained: %w", err)
	}
	return fmt.Errorf("redisstore: %w", err)
}
