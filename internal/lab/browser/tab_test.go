package browser

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var screenshots = flag.String("screenshots", "", "write screenshots into this `directory`")

// A tab is a browser tab whose failures end the test.
type tab struct {
	*testing.T
	ctx context.Context
}

const noChromium = "no Chromium on PATH; on Debian, as root: make browser"

func findChromium(t *testing.T) string {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a browser")
	}
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("CI") == "true" {
		t.Fatal(noChromium)
	}
	t.Skip(noChromium)
	return ""
}

func TestAMissingBrowserFailsOnlyInCI(t *testing.T) {
	if os.Getenv("FAIRLANE_FIND_CHROMIUM") != "" {
		findChromium(t)
		return
	}
	self, err := os.Executable()
	require.NoError(t, err)
	for ci, verdict := range map[string]string{"true": "--- FAIL", "": "--- SKIP"} {
		again := exec.CommandContext(t.Context(), self, "-test.v", "-test.run", t.Name())
		again.Env = []string{"FAIRLANE_FIND_CHROMIUM=1", "CI=" + ci, "PATH=" + t.TempDir()}
		out, _ := again.CombinedOutput()
		assert.Contains(t, string(out), verdict)
		assert.Contains(t, string(out), noChromium)
	}
}

func newTab(t *testing.T) tab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(findChromium(t)),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // Chromium will not start as root with its sandbox
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-proxy-server", true),
		chromedp.WSURLReadTimeout(time.Minute),
	)
	ctx, timeout := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(timeout)
	ctx, quit := chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(quit)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	b := tab{t, ctx}
	b.do(chromedp.EmulateViewport(1360, 500))
	b.prefer("dark")
	return b
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	require.NoError(b, chromedp.Do(b.ctx, steps...))
}

func get[T any](b tab, action chromedp.Action[T]) T {
	b.Helper()
	v, err := chromedp.Run(b.ctx, action)
	require.NoError(b, err)
	return v
}

func (b tab) prefer(scheme string) {
	b.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	require.NoError(b, err)
}

// click clicks the link or button with the label inside the element at the
// XPath, and waits for the next page.
func (b tab) click(inside, label string) {
	b.Helper()
	res, err := chromedp.RunResponse(b.ctx, chromedp.Click(inside+`//*[self::a or self::button][normalize-space()="`+label+`"]`))
	require.NoError(b, err, label)
	require.EqualValues(b, 200, res.Status, label)
}

func (b tab) fill(name, text string) {
	b.Helper()
	b.do(chromedp.SendKeys(`//input[@name="`+name+`"]`, text))
}

func (b tab) text(xpath string) string {
	b.Helper()
	return get(b, chromedp.Text(xpath))
}

// look checks the page on a phone and on a desktop, and keeps a picture of each.
func (b tab) look(name string) {
	b.Helper()
	for _, screen := range []struct {
		name  string
		width int64
	}{{"narrow", 380}, {"medium", 1130}, {"wide", 1360}} {
		b.do(chromedp.EmulateViewport(screen.width, 500))
		assert.LessOrEqual(b, get(b, chromedp.Evaluate[int64]("document.documentElement.scrollWidth")), screen.width, "%s scrolls sideways", name)
		if *screenshots != "" {
			require.NoError(b, os.MkdirAll(*screenshots, 0o755))
			require.NoError(b, os.WriteFile(filepath.Join(*screenshots, name+"-"+screen.name+".png"), get(b, chromedp.FullScreenshot(100)), 0o644))
		}
	}
	assert.Zero(b, get(b, chromedp.Evaluate[int]("document.scripts.length")), "%s has a script", name)
	assert.Equal(b, "0px", get(b, chromedp.Evaluate[string]("getComputedStyle(document.body).margin")), "%s lacks its style", name)
}
