// Package doccheck_test keeps the manual true to the code.
package doccheck_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var repo = os.DirFS("../..")

// files returns the repository's files with this extension, by path.
func files(t *testing.T, ext string) map[string]string {
	t.Helper()
	found := map[string]string{}
	require.NoError(t, fs.WalkDir(repo, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case name == ".git" && entry.IsDir():
			return fs.SkipDir
		case err != nil || path.Ext(name) != ext:
			return err
		}
		text, err := fs.ReadFile(repo, name)
		found[name] = string(text)
		return err
	}))
	require.NotEmpty(t, found)
	return found
}

// unindented makes whole lines comparable wherever they stand.
func unindented(text string) string {
	var lines []string
	for line := range strings.Lines(text) {
		lines = append(lines, strings.TrimSpace(line))
	}
	return "\n" + strings.Join(lines, "\n") + "\n"
}

func TestEveryGoBlockIsTakenFromCompiledCode(t *testing.T) {
	var sources []string
	for _, text := range files(t, ".go") {
		sources = append(sources, unindented(text))
	}
	goBlock, blocks := regexp.MustCompile("(?s)```go\n(.*?)```"), 0
	for name, text := range files(t, ".md") {
		for _, match := range goBlock.FindAllStringSubmatch(text, -1) {
			block := unindented(strings.TrimSpace(match[1]))
			blocks++
			assert.True(t, slices.ContainsFunc(sources, func(s string) bool { return strings.Contains(s, block) }),
				"no Go file has these lines of %s:\n%s", name, match[1])
		}
	}
	assert.Positive(t, blocks)
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	link, heading, punctuation := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w -]`)
	code := regexp.MustCompile("(?s)```.*?```")
	docs := files(t, ".md")
	for name, text := range docs {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(text, ""), -1) {
			target := name
			if match[1] != "" {
				target = path.Join(path.Dir(name), match[1])
			}
			_, err := fs.Stat(repo, target)
			assert.NoError(t, err, "in %s", name)
			anchors := []string{""}
			for _, h := range heading.FindAllStringSubmatch(docs[target], -1) {
				anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-"))
			}
			assert.Contains(t, anchors, match[2], "%s links to %s", name, target)
		}
	}
}
