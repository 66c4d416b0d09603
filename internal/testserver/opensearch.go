package testserver

import (
	"errors"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"
)

// nobody is the user and group that OpenSearch runs as when we are root, which it refuses to be.
const nobody = 65534

// OpenSearch is a one-node cluster that speaks plain HTTP and asks for no login.
type OpenSearch struct {
	*process
	Addr string // host:port
	URL  string // with no trailing slash
}

// StartOpenSearch starts OpenSearch.
func StartOpenSearch() (*OpenSearch, error) {
	home, err := openSearchBuilds.find()
	if err != nil {
		return nil, err
	}
	p, err := start(recipe{
		name:     "opensearch",
		numPorts: 2,
		prepare:  func(p *process) error { return configureOpenSearch(home, p) },
		commands: func(p *process) []*exec.Cmd {
			cmd := command([]string{
				"OPENSEARCH_JAVA_HOME=" + home.path("lib/jvm"),
				"OPENSEARCH_PATH_CONF=" + p.path("config"),
				"OPENSEARCH_TMPDIR=" + p.dir,
				"OPENSEARCH_JAVA_OPTS=-Xms256m -Xmx256m -XX:TieredStopAtLevel=1 -XX:-UsePerfData",
			}, home.path("libexec/opensearch/bin/opensearch"),
				"-Ediscovery.type=single-node", "-Enetwork.host=127.0.0.1",
				"-Ehttp.port="+p.ports[0].number, "-Etransport.port="+p.ports[1].number,
				"-Epath.data="+p.path("data"), "-Epath.logs="+p.path("logs"),
				"-Ecluster.routing.allocation.disk.threshold_enabled=false")
			if os.Geteuid() == 0 {
				cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
			}
			return []*exec.Cmd{cmd}
		},
		ready: openSearchReady,
	})
	if err != nil {
		return nil, err
	}
	addr := p.ports[0].addr()
	return &OpenSearch{process: p, Addr: addr, URL: "http://" + addr}, nil
}

// NewOpenSearch is [StartOpenSearch] for the length of a test.
func NewOpenSearch(tb testing.TB) *OpenSearch {
	tb.Helper()
	return own(tb, StartOpenSearch)
}

var sharedOpenSearch = share(StartOpenSearch)

// SharedOpenSearch returns the package's one OpenSearch. See [Main].
func SharedOpenSearch(tb testing.TB) *OpenSearch {
	tb.Helper()
	return sharedOpenSearch(tb)
}

func configureOpenSearch(home prefix, p *process) error {
	if err := os.CopyFS(p.path("config"), os.DirFS(home.path("libexec/opensearch/config"))); err != nil {
		return err
	}
	options, err := os.ReadFile(p.path("config/jvm.options"))
	if err != nil {
		return err
	}
	// The stock options write logs and heap dumps into the installation.
	options = regexp.MustCompile(`(?m)^.*(logs/|HeapDump).*$`).ReplaceAll(options, nil)
	if err := os.WriteFile(p.path("config/jvm.options"), options, 0o600); err != nil || os.Geteuid() != 0 {
		return err
	}
	return filepath.WalkDir(p.dir, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Lchown(path, nobody, nobody))
	})
}

// openSearchReady asks for yellow, since on one node an index with a replica is never green.
func openSearchReady(p *process) bool {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}
	resp, err := client.Get("http://" + p.ports[0].addr() + "/_cluster/health?wait_for_status=yellow&timeout=1s")
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

func installOpenSearch(home prefix) error {
	if err := conda("opensearch=3.5")(home); err != nil {
		return err
	}
	// The package lacks this directory, and the server does not start without it.
	return os.MkdirAll(home.path("libexec/opensearch/plugins"), 0o755)
}
