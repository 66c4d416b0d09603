package testserver

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// patience bounds every wait. It is long because test machines are busy.
const patience = 2 * time.Minute

// A recipe says how to run one kind of server.
type recipe struct {
	name     string
	numPorts int
	// prepare, if set, fills the server's directory before the first start.
	prepare func(*process) error
	// commands returns the server's helpers, if any, and then the server.
	commands func(*process) []*exec.Cmd
	ready    func(*process) bool
}

// A process is a server with its directory and ports, running or not.
type process struct {
	recipe
	dir   string
	ports []port

	watchdog *exec.Cmd
	lifeline io.WriteCloser // the watchdog's input

	mu   sync.Mutex
	pids []int // one process group, leader first and server last; empty while down
}

// watchdogScript reads the id of the server's process group after each start,
// and an empty line after each stop. Its input ends when our process does, in
// whatever way. Unlike Linux's parent-death signal, this is portable, reaches
// grandchildren and cleans the disk.
const watchdogScript = `
while read -r line; do group=$line; done
if [ -n "$group" ]; then kill -s KILL -- "-$group"; sleep 1; fi
rm -rf "$1"`

var errPortTaken = errors.New("another program took the port")

// start runs a server until it is ready, on other ports if it loses a race for one.
func start(r recipe) (*process, error) {
	for try := 1; ; try++ {
		p := &process{recipe: r}
		err := p.create()
		if err == nil {
			err = p.launch()
		}
		if err == nil {
			return p, nil
		}
		err = errors.Join(err, p.Close())
		if !errors.Is(err, errPortTaken) || try == 3 {
			return nil, p.wrap(err)
		}
	}
}

func (p *process) create() (err error) {
	if p.dir, err = os.MkdirTemp("", "fairlane-"+p.name+"-"); err != nil {
		return err
	}
	watchdog := exec.Command("sh", "-c", watchdogScript, "watchdog", p.dir)
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of Ctrl-C's reach
	if p.lifeline, err = watchdog.StdinPipe(); err != nil {
		return err
	}
	if err := watchdog.Start(); err != nil {
		return err
	}
	p.watchdog = watchdog
	for range p.numPorts {
		port, err := reservePort()
		if err != nil {
			return err
		}
		p.ports = append(p.ports, port)
	}
	if p.prepare == nil {
		return nil
	}
	return p.prepare(p)
}

func (p *process) launch() error {
	out, err := os.Create(p.path("output"))
	if err != nil {
		return err
	}
	defer out.Close()
	for _, cmd := range p.commands(p) {
		if err := p.spawn(cmd, out); err != nil {
			return err
		}
	}
	var died bool
	err = poll(func() bool {
		died = died || p.anyExited()
		return died || p.ready(p)
	})
	if err == nil && !died {
		return nil
	}
	output := p.output()
	switch {
	case strings.Contains(strings.ToLower(output), "already in use"), strings.Contains(output, "eaddrinuse"):
		err = errPortTaken
	case died:
		err = errors.New("exited")
	}
	return fmt.Errorf("starting: %w; its output ends:\n%s", err, output[max(0, len(output)-4096):])
}

func (p *process) spawn(cmd *exec.Cmd, out *os.File) error {
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.dir, out, out
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Setpgid = true
	if len(p.pids) > 0 {
		cmd.SysProcAttr.Pgid = p.pids[0]
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	p.pids = append(p.pids, cmd.Process.Pid)
	_, err := fmt.Fprintln(p.lifeline, p.pids[0])
	return errors.Join(err, cmd.Process.Release())
}

// exited reaps a child that has ended. Polling it spares us a goroutine in Wait.
func exited(pid int) bool {
	got, err := syscall.Wait4(pid, nil, syscall.WNOHANG, nil)
	return got == pid || errors.Is(err, syscall.ECHILD)
}

func (p *process) anyExited() bool { return slices.ContainsFunc(p.pids, exited) }

// halt sends sig to the server, waits for it to end and kills what it leaves.
func (p *process) halt(sig syscall.Signal) error {
	if len(p.pids) == 0 {
		return nil
	}
	var errs []error
	if server := p.pids[len(p.pids)-1]; !exited(server) {
		errs = append(errs, syscall.Kill(server, sig), poll(func() bool { return exited(server) }))
	}
	_ = syscall.Kill(-p.pids[0], syscall.SIGKILL) // fails when the group is already empty
	for _, pid := range p.pids {
		errs = append(errs, poll(func() bool { return exited(pid) }))
	}
	p.pids = nil
	_, err := fmt.Fprintln(p.lifeline)
	return errors.Join(append(errs, err)...)
}

// Pid returns the server's process id, or 0 after Stop or Kill.
func (p *process) Pid() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.pids) == 0 {
		return 0
	}
	return p.pids[len(p.pids)-1]
}

// Stop shuts the server down gracefully and waits until it has gone.
func (p *process) Stop() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.wrap(p.halt(syscall.SIGTERM))
}

// Kill ends the server with SIGKILL and waits until it has gone.
func (p *process) Kill() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.wrap(p.halt(syscall.SIGKILL))
}

// Restart starts the server again on the same ports and data, and waits until
// it is ready. A server that is still running is first stopped gracefully.
func (p *process) Restart() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.halt(syscall.SIGTERM); err != nil {
		return p.wrap(err)
	}
	return p.wrap(p.launch())
}

// Close kills the server and deletes its data. Further calls do nothing.
func (p *process) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.watchdog == nil {
		return nil
	}
	err := errors.Join(p.halt(syscall.SIGKILL), p.lifeline.Close(), p.watchdog.Wait(), each(p.ports, port.release))
	p.watchdog = nil
	return p.wrap(err)
}

func (p *process) path(name string) string { return filepath.Join(p.dir, name) }

// output returns what the server has printed since it was last started.
func (p *process) output() string {
	b, err := os.ReadFile(p.path("output"))
	if err != nil {
		return err.Error()
	}
	return string(b)
}

func (p *process) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("testserver: %s: %w", p.name, err)
}

// printed returns a readiness check that looks for text in the server's output.
func printed(text string) func(*process) bool {
	return func(p *process) bool { return strings.Contains(p.output(), text) }
}

func poll(done func() bool) error {
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("still waiting after %v", patience)
		}
		time.Sleep(pause)
	}
	return nil
}

// command is exec.Command with additions to the environment.
func command(env []string, name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Env = append(os.Environ(), env...)
	return cmd
}

// run runs cmd to its end, and puts its output in the error if it fails.
func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}
