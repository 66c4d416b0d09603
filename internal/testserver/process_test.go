package testserver

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// self returns a command that runs only the calling test, in a child process.
func self(t *testing.T, env ...string) *exec.Cmd {
	t.Helper()
	return command(append(env, "TESTSERVER_CHILD=1"), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
}

func isChild() bool { return os.Getenv("TESTSERVER_CHILD") != "" }

func TestAServerDiesWithItsParent(t *testing.T) {
	t.Parallel()
	server := NewRedis(t)
	if isChild() {
		fmt.Println("started", server.Addr, server.dir)
		_, _ = io.Copy(io.Discard, os.Stdin) // until killed
		return
	}
	child := self(t)
	_, err := child.StdinPipe()
	require.NoError(t, err)
	out, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	var fields []string
	for lines := bufio.NewScanner(out); fields == nil && lines.Scan(); {
		if rest, ok := strings.CutPrefix(lines.Text(), "started "); ok {
			fields = strings.SplitN(rest, " ", 2)
		}
	}
	require.Len(t, fields, 2)
	addr, dir := fields[0], fields[1]
	require.DirExists(t, dir)

	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())

	require.NoError(t, poll(func() bool {
		_, err := os.Stat(dir)
		return os.IsNotExist(err)
	}))
	l, err := net.Listen("tcp", addr)
	require.NoError(t, err, "the server still holds its port")
	require.NoError(t, l.Close())
}

func TestAMissingServerSkipsExceptInCI(t *testing.T) {
	t.Parallel()
	if isChild() {
		NewKafka(t)
		return
	}
	for ci, verdict := range map[string]string{"": "--- SKIP", "true": "--- FAIL"} {
		out, _ := self(t, "FAIRLANE_CACHE="+t.TempDir(), "CI="+ci).CombinedOutput()
		require.Contains(t, string(out), verdict)
		require.Contains(t, string(out), "go run ./internal/testserver/cmd/install kafka")
	}
}

func TestAnUnknownVersionIsRefused(t *testing.T) {
	t.Setenv("FAIRLANE_REDIS", "6")
	_, err := StartRedis()
	require.ErrorContains(t, err, `FAIRLANE_REDIS="6": want one of 7.0, 8, valkey`)
}

func TestStartTriesAgainOnlyAfterALostPort(t *testing.T) {
	t.Parallel()
	startAfter := func(complaint string) (*process, error) {
		scripts := []string{`echo "$0"; exit 1`, "echo ready; exec sleep 600"}
		return start(recipe{
			name: "fake",
			commands: func(*process) []*exec.Cmd {
				cmd := exec.Command("sh", "-c", scripts[0], complaint)
				scripts = scripts[1:]
				return []*exec.Cmd{cmd}
			},
			ready: printed("ready\n"),
		})
	}
	p, err := startAfter("bind: Address already in use")
	require.NoError(t, err)
	require.NoError(t, p.Close())

	_, err = startAfter("bad option")
	require.ErrorContains(t, err, "bad option")
}
